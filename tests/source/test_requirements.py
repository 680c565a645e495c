import pytest
from packaging.specifiers import SpecifierSet

from gpulint.source.requirements import declared

POETRY = "[tool.poetry.dependencies]\npytorch-lightning = "


@pytest.mark.parametrize(
    ("name", "text", "specifier"),
    [
        ("requirements.txt", "-r a.txt\nPyTorch_Lightning[extra] >= 1.4, <2 ; os_name == 'nt' # old", ">=1.4,<2"),
        ("requirements.txt", "# pytorch-lightning==1.0\npytorch-lightning\n", ""),
        ("pyproject.toml", '[project]\ndependencies = ["pytorch-lightning~=1.5"]', "~=1.5"),
        ("pyproject.toml", '[project.optional-dependencies]\ntrain = ["pytorch-lightning (<2)"]', "<2"),
        ("pyproject.toml", '[dependency-groups]\ndev = [{include-group = "a"}, "pytorch-lightning<2"]', "<2"),
        ("pyproject.toml", POETRY + '"^1.5.2"', ">=1.5.2,<2"),
        ("pyproject.toml", POETRY + '"^0.9"', ">=0.9,<0.10"),
        ("pyproject.toml", POETRY + '{version = "~1.5.2", extras = ["a"]}', ">=1.5.2,<1.6"),
        ("pyproject.toml", POETRY + '"1.5.2"', "==1.5.2"),
        ("Pipfile", '[packages]\npytorch-lightning = "==1.5"', "==1.5"),
        ("setup.cfg", "[options]\ninstall_requires =\n  torch\n  pytorch-lightning<1.7", "<1.7"),
        ("setup.py", "# 'pytorch-lightning<1'\nsetup(install_requires=['a>1', 'pytorch-lightning>=1,<2'])", ">=1,<2"),
        ("environment.yml", "dependencies:\n  - conda-forge::pytorch-lightning=1.5.0=pyhd8_0", "==1.5.0.*"),
        ("environment.yml", "dependencies:\n  - pip:\n    - pytorch-lightning==1.4.2", "==1.4.2"),
    ],
)
def test_reads_each_format(name, text, specifier):
    assert [found for package, found in declared(name, text) if package == "pytorch-lightning"] == [specifier]
    assert SpecifierSet(specifier) is not None


@pytest.mark.parametrize("name", ["pyproject.toml", "setup.cfg"])
def test_a_broken_file_declares_nothing(name):
    assert declared(name, "= [") == []


@pytest.mark.parametrize(
    ("item", "requirement"),
    [
        ("pytorch=1.12.1", ("torch", "==1.12.1.*")),
        ("pytorch::pytorch=1.12.1=py3.9_cuda11.3_0", ("torch", "==1.12.1.*")),
        ("pytorch-gpu<2", ("torch", "<2")),
        ("pytorch", ("torch", "")),
        ("pytorch-cuda=11.8", ("pytorch-cuda", "==11.8.*")),
        ("pytorch3d=0.7", ("pytorch3d", "==0.7.*")),
    ],
)
def test_conda_calls_torch_pytorch(item, requirement):
    assert declared("environment.yml", f"channels:\n  - pytorch\ndependencies:\n  - {item}\n") == [requirement]


def test_a_manual_declares_the_pins_of_its_install_commands():
    text = "On torch 1.3:\n```\nconda install pytorch=1.4.0 torchvision -c pytorch\npip install 'timm==0.4' six\n```\n"
    assert declared("INSTALL.md", text) == [("torch", "==1.4.0.*"), ("timm", "==0.4.*")]

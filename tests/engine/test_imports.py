import pytest

from gpulint.engine.imports import Resolver


def resolve(name, importer, files, root=("work",), declared=()):
    return Resolver({path: path for path in [importer, *files.split()]}, root, declared).resolve(name, importer)


@pytest.mark.parametrize(
    ("name", "importer", "files"),
    [
        (".net", "pkg/a.py", "pkg/net.py net.py"),
        (".", "pkg/a.py", "pkg/__init__.py"),
        (".net", "pkg/__init__.py", "pkg/net.py"),
        ("..ops.conv", "pkg/sub/a.py", "pkg/ops/conv.py"),
        ("..", "sub/a.py", "__init__.py"),
        ("..work.net", "a.py", "net.py"),
        ("net", "a.py", "net/__init__.py net.py"),
        ("utils", "examples/gan/train.py", "examples/gan/utils.py utils.py"),
        ("utils", "examples/gan/train.py", "utils.py examples/vae/utils.py"),
        ("utils", "pkg/a.py", "utils.py pkg/utils.py pkg/__init__.py"),
        ("utils", "pkg/a.py", "pkg/utils.py pkg/__init__.py other/utils.py"),
        ("pkg.net", "tests/test_a.py", "src/pkg/net.py old/pkg/net.py"),
        ("models.layers", "models/net.py", "models/layers.py models/models.py"),
        ("model", "tools/model.py", "model/__init__.py"),
        ("work.net", "sub/a.py", "net.py __init__.py"),
        ("work", "sub/a.py", "__init__.py"),
        ("core.net", "tools/a.py", "third_party/x/core/net.py other/net.py"),
        ("datasets", "a.py", "datasets.py"),
        ("code.net", "a.py", "code/net.py"),
        ("timm", "train.py", "timm/__init__.py"),
        ("lightning.system", "train.py", "lightning/system.py"),
        ("accelerate", "src/accelerate/a.py", "src/accelerate/__init__.py"),
    ],
)
def test_means_the_first_file(name, importer, files):
    assert resolve(name, importer, files) == files.split()[0]


@pytest.mark.parametrize(("scripts", "meant"), [(["pkg/a.py"], "pkg/utils.py"), ([], "utils.py")])
def test_a_script_in_a_package_looks_beside_itself_first(scripts, meant):
    files = {each: each for each in ("utils.py", "pkg/utils.py", "pkg/__init__.py", "pkg/a.py")}
    assert Resolver(files, (), (), scripts).resolve("utils", "pkg/a.py") == meant


@pytest.mark.parametrize(
    ("name", "importer", "files"),
    [
        ("torch", "a.py", "torch.py"),
        ("torch.nn", "a.py", "torch/__init__.py torch/nn.py"),
        ("logging", "a.py", "logging.py"),
        ("os.path", "a.py", "compat/os/path.py"),
        ("deepspeed", "pkg/integrations/a.py", "pkg/integrations/deepspeed.py pkg/integrations/__init__.py"),
        ("accelerate", "examples/a.py", "examples/accelerate.py"),
        ("mlflow", "pkg/a.py", "pkg/__init__.py pkg/loggers/__init__.py pkg/loggers/mlflow.py"),
        ("utils", "tools/a.py", "x/utils.py y/utils.py"),
        ("comet", "loggers/comet.py", ""),
        ("models", "a.py", "models/net.py"),
        (".net", "pkg/a.py", "net.py"),
        ("...net", "pkg/a.py", "net.py"),
        ("", "a.py", "__init__.py"),
    ],
)
def test_means_nothing_in_the_project(name, importer, files):
    assert resolve(name, importer, files) is None


def test_a_guess_never_shadows_a_declared_package():
    assert resolve("einops", "tools/a.py", "compat/einops.py") == "compat/einops.py"
    assert resolve("einops", "tools/a.py", "compat/einops.py", declared=["einops"]) is None

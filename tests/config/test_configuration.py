import pytest

from gpulint.config.layer import EXPECTED, Layer
from tests.cli.harness import BUILD, CHECKOUT, MASKED, MODEL, SCRIPT, TRAIN

BOTH = {"masked.py": MASKED, "src/model.py": MODEL}
ERROR, WARNING = "masked.py GPU301", "src/model.py GPU101"


@pytest.mark.parametrize(
    ("keys", "flags", "left"),
    [
        ('select = ["GPU1"]', ["--select", "GPU1"], [WARNING]),
        ('ignore = ["hardcoded-cuda"]', ["--ignore", "hardcoded-cuda"], [ERROR]),
        ('select = ["GPU2"]\nextend-select = ["GPU301"]', ["--select=GPU2", "--extend-select=GPU301"], [ERROR]),
        ('exclude = ["src"]', ["--exclude", "src"], [ERROR]),
        ('extend-exclude = ["./{masked,other}.py"]', ["--extend-exclude", "./{masked,other}.py"], [WARNING]),
        ('per-file-ignores = {"src/*" = ["GPU3", "GPU1"]}', ["--per-file-ignores", "src/*:GPU3,GPU1"], [ERROR]),
    ],
)
def test_a_key_works_in_both_files_and_as_a_flag(project, keys, flags, left):
    project.write(BOTH)
    assert project.found(*flags) == left
    project.write({"pyproject.toml": f"[tool.gpulint]\n{keys}\n"})
    assert project.found() == left
    project.write({"pyproject.toml": '[tool.gpulint]\nignore = ["ALL"]\n', "gpulint.toml": keys})
    assert project.found() == left


def test_flags_outrank_the_file(project):
    project.write({**BOTH, "gpulint.toml": 'exclude = ["src"]'})
    assert project.found("--exclude", "masked.py") == [WARNING]
    assert project.found("--extend-exclude", "masked.py") == []
    assert project.found("--isolated") == [ERROR, WARNING]


def test_a_named_configuration_replaces_the_nearest(project):
    project.write({**BOTH, "gpulint.toml": 'ignore = ["GPU3"]', "ci/strict.toml": 'exclude = ["src/model.py"]'})
    assert project.found("--config", "ci/strict.toml") == [ERROR]


@pytest.mark.parametrize(("level", "statuses"), [("error", [1, 0, 0]), ("warning", [1, 1, 0]), ("note", [1, 1, 1])])
def test_fail_on(project, level, statuses):
    files = {"error.py": MASKED, "warning.py": MODEL, "note.py": SCRIPT}
    project.write(files)
    assert [project.run("check", "--fail-on", level, name).status for name in files] == statuses
    project.write({"gpulint.toml": f'fail-on = "{level}"'})
    assert [project.run("check", name).status for name in files] == statuses


def test_patterns_count_from_the_configuration_and_flags_from_the_working_directory(project, monkeypatch):
    project.write(dict.fromkeys(("src/a/m.py", "src/b/m.py", "src/c/m.py", "src/d/m.py"), MODEL))
    project.write({"gpulint.toml": 'exclude = ["src/a"]'})
    monkeypatch.chdir("src")
    flags = ["--extend-exclude", f"b/m.py,{project.root}/src/c/"]
    assert project.found(*flags) == ["d/m.py GPU101"]
    assert project.found(*flags, "--per-file-ignores", "d/*:GPU101") == []


def test_an_exclude_holds_for_a_named_file(project):
    project.write({**BOTH, "gpulint.toml": 'exclude = ["src"]'})
    run = project.run("check", "src/model.py")
    assert run.status == 0
    assert "excluded" in run.err


def test_an_excluded_folder_cannot_bring_itself_back(project, monkeypatch):
    project.write({"gpulint.toml": 'exclude = ["vendor"]', "vendor/gpulint.toml": "", "vendor/model.py": MODEL})
    assert project.found() == project.found("vendor/model.py") == []
    monkeypatch.chdir("vendor")
    assert project.found() == ["model.py GPU101"]


@pytest.mark.parametrize("pattern", ["src", "model.py", "../project/src", "{root}/src/model.py"])
def test_flags_reach_a_project_outside_the_working_directory(project, monkeypatch, pattern):
    project.write({**BOTH, "../elsewhere/keep": ""})
    monkeypatch.chdir("../elsewhere")
    pattern = pattern.format(root=project.root)
    assert project.found("../project", "--exclude", pattern) == [f"../project/{ERROR}"]
    assert project.found("../project", "--per-file-ignores", f"{pattern}:GPU1") == [f"../project/{ERROR}"]


def test_a_file_takes_its_nearest_configuration_however_it_is_named(project):
    project.write({"gpulint.toml": 'ignore = ["GPU101"]', "model.py": MODEL})
    project.write({"sub/pyproject.toml": '[tool.gpulint]\nexclude = ["old.py"]', "sub/model.py": MODEL})
    project.write({"sub/old.py": MODEL, "plain/pyproject.toml": "[project]", "plain/model.py": MODEL})
    expected = ["sub/model.py GPU101"]
    assert project.found() == expected
    assert project.found("model.py", "sub/model.py", "sub/old.py", "plain/model.py") == expected
    assert project.found(".", "sub", "sub/model.py") == expected


def test_ignored_files_and_environments_are_skipped(project):
    project.write({".gitignore": "runs/\n", "runs/copy.py": MODEL, "py/pyvenv.cfg": "", "py/lib/m.py": MODEL})
    assert project.found() == []
    assert project.found("--no-respect-gitignore") == ["runs/copy.py GPU101"]


def test_a_tracked_file_counts_despite_gitignore_so_batches_agree(project):
    project.write({"lib/build.py": BUILD, "lib/model.py": MODEL, "train.py": TRAIN})
    project.git("init", "-q")
    project.git("add", ".")
    project.write({".gitignore": "lib/\n", "lib/scratch.py": MODEL, "lib/.gitignore": "!scratch.py\n"})
    together = project.found("lib/build.py", "lib/model.py", "train.py")
    assert together == project.found("lib/model.py") + project.found("train.py") == project.found()
    assert together == ["lib/model.py GPU101", "train.py GPU201"]


def test_own_wrapper_classes(project):
    build = BUILD.replace("nn.DataParallel", "Spread").replace("\n\n\n", "\nfrom cluster import Spread\n\n")
    project.write({"build.py": build, "train.py": f"{TRAIN}output.sum().backward()\n"})
    assert project.found() == []
    assert project.found("--wrapper-classes", "cluster.Spread") == ["train.py GPU201"]
    project.write({"gpulint.toml": 'wrapper-classes = ["Spread"]'})
    assert project.found() == ["train.py GPU201"]


def test_own_main_process_tests(project):
    source = "import torch.distributed as dist\nfrom cluster import in_charge\n\nif in_charge():\n    dist.barrier()\n"
    project.write({"train.py": source})
    assert project.found() == []
    assert project.found("--main-process-tests", "in_charge") == ["train.py GPU401"]
    project.write({"gpulint.toml": 'main-process-tests = ["cluster.in_charge"]'})
    assert project.found() == ["train.py GPU401"]


def test_the_cache_can_be_moved_or_turned_off(project):
    project.write(BOTH)
    project.run("check", "--no-cache")
    project.run("check", "--cache-dir", "elsewhere")
    assert not (project.root / ".gpulint_cache").exists()
    assert any((project.root / "elsewhere").iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("selct = []", "gpulint.toml: unknown key `selct`. Did you mean `select`?"),
        ("per_file_ignores = {}", "Did you mean `per-file-ignores`?"),
        ("extend-ignore = []", "Did you mean `ignore`?"),
        ("[lint]\nselect = []", "at the top of gpulint.toml"),
        ("[tool.gpulint]\nselect = []", "at the top of gpulint.toml"),
        ("zzz = 1", "The keys are select, "),
        ('ignore = ["GPU110"]', "`ignore`: unknown rule `GPU110`. Did you mean `GPU109` (script-cuda)?"),
        ('per-file-ignores = {"a" = ["hardcoded"]}', "Did you mean `hardcoded-cuda`?"),
        ('select = "GPU101"', "`select` must be a list of codes"),
        ("select = []", "gpulint.toml: `select` names no rule"),
        ('fail-on = "fatal"', '`fail-on` must be "error", "warning" or "note"'),
        ('exclude = ["^docs/"]', "`^docs/` is a regular expression"),
        ('wrapper-classes = ["My DDP"]', "`My DDP` is not a name"),
        ('baseline = ""', "`baseline` must be a file's path"),
        ("select = [", "gpulint.toml is not valid TOML"),
        ("select = []".encode("utf-16"), "gpulint.toml is not saved as UTF-8"),
    ],
)
def test_a_bad_configuration_is_an_error_that_names_the_cause(project, content, message):
    project.write({"gpulint.toml": content})
    run = project.run("check")
    assert (run.status, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize("rules", ["", " , "])
def test_an_empty_selection_is_an_error_unless_it_is_extended(project, rules):
    project.write(BOTH)
    run = project.run("check", "--select", rules)
    assert (run.status, run.out) == (2, "")
    assert "--select names no rule" in run.err
    assert project.found("--select", rules, "--extend-select", "GPU1") == [WARNING]


def test_a_configuration_saved_on_windows_is_read(project):
    project.write({**BOTH, "pyproject.toml": '\ufeff[tool.gpulint]\r\nignore = ["GPU3"]\r\n'})
    assert project.found() == [WARNING]


def test_a_broken_pyproject_that_does_not_mention_gpulint_is_passed_over(project):
    project.write({"template/pyproject.toml": "name = {{ name }}", "template/model.py": MODEL})
    assert project.found() == ["template/model.py GPU101"]


def test_every_key_has_a_flag_and_is_documented(project):
    assert tuple(EXPECTED) == Layer.__struct_encode_fields__
    usage, manual = project.run("check", "--help").out, (CHECKOUT / "docs/configuration.md").read_text()
    for key in EXPECTED:
        assert f"--{key}" in usage
        assert f"| `{key}` |" in manual

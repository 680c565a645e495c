"""One workspace over many checks."""

import pytest

from gpulint.engine import Options, Workspace
from gpulint.engine.reading import trees
from gpulint.semantic.scopes import scope_of

FILES = {"train.py": "import net\n", "test.py": "import net\n", "net.py": "TAINTED\n", "other.py": "BAD\n"}


@pytest.fixture
def workspace():
    return Workspace()


def test_an_edit_redoes_only_its_readers_without_any_cache(project, workspace):
    project.write(FILES).check(workspace=workspace, cache=False)
    found = project.found(workspace=workspace, cache=False, overlay={"net.py": b"x = 1\n"})
    assert (found, project.inspected) == (["other.py:1:1 GPU101"], 3)


def test_a_hurry_does_what_is_shown_and_leaves_the_rest_for_the_next_check(project, workspace):
    project.write(FILES).check(workspace=workspace)
    edit = {"workspace": workspace, "overlay": {"net.py": b"x = 1\n"}}
    quick = project.check("net.py", "train.py", hurry=True, **edit)
    assert (quick.findings, quick.is_provisional, project.inspected) == ([], True, 2)
    full = project.check("net.py", "train.py", **edit)
    assert (full.is_provisional, project.inspected) == (False, 1)
    assert (project.found(**edit), project.inspected) == (["other.py:1:1 GPU101"], 0)


def test_a_hurry_skips_no_module_that_was_never_checked(project, workspace):
    assert not project.write(FILES).check("net.py", hurry=True, workspace=workspace).is_provisional
    assert project.inspected == len(FILES)


def test_an_interrupted_check_keeps_its_work(project, workspace):
    def interrupt(stage, done, total):
        if (stage, done) == ("Checking", 3):
            raise InterruptedError

    project.write(FILES)
    with pytest.raises(InterruptedError):
        workspace.check(["."], Options(progress=interrupt))
    assert (len(project.found(workspace=workspace)), project.inspected) == (3, 1)


def test_unsaved_edits_leave_the_shared_cache_alone_and_do_not_pile_up(project, workspace):
    project.write(FILES).check(workspace=workspace)
    (folder,) = project.root.glob(".gpulint_cache/version-*")
    ledger, files = (folder / "ledger").read_bytes(), len(list(folder.iterdir()))
    for number in range(5):
        project.check(workspace=workspace, overlay={"net.py": b"x = %d\n" % number})
    assert ((folder / "ledger").read_bytes(), len(list(folder.iterdir()))) == (ledger, files)
    assert (len(project.found()), project.inspected) == (3, 0)


def test_replaced_trees_are_let_go(real_project, workspace, monkeypatch):
    monkeypatch.setattr(trees, "_MOST_REPLACED_BYTES", 0)
    for number in range(5):
        real_project.write({"a.py": f"import torch\ntorch.ones({number}).cuda()\n"}).check(workspace=workspace)
    assert scope_of.cache_info().currsize == 1

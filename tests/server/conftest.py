import shutil
from pathlib import Path

import pytest

from tests.server.editor import Editor

DEMO = Path(__file__).parents[2] / "fixtures" / "demo"


@pytest.fixture(scope="session")
def shared_editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("editor"), "--ignore", "GPU109")
    yield editor
    assert editor.quit() == (0, "")


@pytest.fixture
def demo(tmp_path):
    root = shutil.copytree(DEMO, tmp_path / "d\u00e9mo #1", ignore=shutil.ignore_patterns(".gpulint_cache"))
    (root / ".git").mkdir()
    return root


@pytest.fixture
def editor(shared_editor, demo):
    """One server for all tests, each with a copy of the demo as its project."""
    shared_editor.root = demo
    yield shared_editor
    for uri in list(shared_editor.texts):
        shared_editor.close(uri)
    assert shared_editor.messages == []

"""Tracing rests while a large library is imported, and misses no watched line for that."""

import os

import pytest

from gpulint.verify.launching.supervisor import Launch, supervise
from gpulint.verify.runtime.settings import CPU, Settings
from tests.verify.running import PYTHON

LIBRARY = "import sys\nprint('traced' if sys.gettrace() else 'untraced')\n"
SCRIPT = "try:\n    import datasets\nexcept ImportError:\n    pass\nprint('end')\n"


@pytest.mark.parametrize(
    ("folder", "ending", "is_watched", "state"),
    [
        ("site-packages", "", False, "untraced"),
        ("site-packages", "raise ImportError\n", False, "untraced"),
        ("site-packages", "", True, "traced"),
        ("src", "", False, "traced"),
    ],
    ids=["installed", "broken", "watched", "the user's own"],
)
def test_only_an_unwatched_library_is_imported_untraced(project, folder, ending, is_watched, state):
    library = f"{folder}/datasets/__init__.py"
    project.write({library: LIBRARY + ending, "train.py": SCRIPT})
    sites = {(os.path.realpath("train.py"), 5), *[(os.path.realpath(library), 2)] * is_watched}
    settings = Settings(CPU, gpus=2, watched_lines={path: [line] for path, line in sites})
    record = supervise([f"PYTHONPATH={folder}", PYTHON, "train.py"], Launch(settings, timeout=300))
    assert (record.output.split(), record.lines) == ([state, "end"], sites)

import os
import signal
import subprocess
import time
from functools import partial

from tests.pytest_plugin.running import PLUGIN, PYTEST

WAITS = """\
import os, pathlib, subprocess, sys, time
import pytest

@pytest.mark.gpulint(ranks=2)
def test_waits(gpulint_rank):
    child = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"], start_new_session=True)
    pathlib.Path(f"{gpulint_rank}.new").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
    os.rename(f"{gpulint_rank}.new", f"{gpulint_rank}.pids")
    time.sleep(600)
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_ctrl_c_leaves_no_process_and_no_file(project):
    project.write({"test_waits.py": WAITS})
    temporary = project.root.parent / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        [*PYTEST, *PLUGIN, "--gpulint-backend=cpu"],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as run:
        while len(files := list(project.root.glob("*.pids"))) < 2:
            assert run.poll() is None, run.stdout.read()
            time.sleep(0.1)
        pids = [pid for file in files for pid in file.read_text().split()]
        assert all(map(is_running, pids))
        run.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in run.stdout.read()
    assert run.returncode == 2
    assert list(filter(is_running, pids)) == []
    assert list(temporary.glob("gpulint-*")) == []

"""Terminals, pipes and signals, with real processes."""

import io
import os
import pty
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest

from gpulint.cli import main
from tests.cli.harness import FIXED_MODEL, MODEL

GPULINT = [sys.executable, "-m", "gpulint"]


def on_terminal(*command, **environment):
    reader, writer = pty.openpty()
    process = subprocess.Popen(command, stdout=writer, stderr=writer, env=os.environ | {"TERM": "xterm"} | environment)
    os.close(writer)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while chunk := os.read(reader, 65536):
            shown += chunk
    os.close(reader)
    process.wait()
    return shown.decode()


def test_a_terminal_gets_colour_unless_refused(project):
    project.write({"model.py": MODEL})
    assert "\x1b[1;33mwarning[GPU101]" in on_terminal(*GPULINT, "check")
    assert "m" + "warning[GPU101]" not in on_terminal(*GPULINT, "check", NO_COLOR="1")


def test_a_slow_run_shows_progress_and_wipes_it(project):
    project.write({"model.py": MODEL})
    slow = "import time; from gpulint.cli import main, console; time.sleep(console._PATIENCE_SECONDS); main(['check'])"
    progress, report = on_terminal(sys.executable, "-c", slow, NO_COLOR="1").rsplit("\r\x1b[K", 1)
    assert " of 1" in progress
    assert report.startswith("warning[GPU101]")


@pytest.mark.parametrize(("command", "status", "content"), [("check", 1, MODEL), ("fix", 0, FIXED_MODEL)])
def test_a_closed_pipe_changes_neither_the_work_nor_the_status(project, command, status, content):
    project.write({"model.py": MODEL})
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*GPULINT, command], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, project.read("model.py")) == (status, b"", content)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_saved_is_an_error(project):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*GPULINT, "rules"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: No space left on device\n")


def test_output_that_is_cut_short_is_an_error(project):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    command = [sys.executable, "-uBc", f"{limit}; from gpulint.cli import main; exit(main(['rules']))"]
    with open("rules.txt", "w") as file:
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: File too large\n")


@pytest.mark.parametrize("arguments", [["check"], ["fix", "--diff"], ["check", "missing.py"]])
def test_streams_that_take_only_text(project, arguments):
    project.write({"model.py": MODEL.replace("pad", "模型")})
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(arguments)
    assert (status, out.getvalue(), err.getvalue()) == project.run(*arguments)


def test_an_ascii_locale_and_a_name_that_is_not_utf8(project):
    project.write({os.fsdecode(b"caf\xe9.py"): "", "é.py": MODEL.replace("pad", "模型")})
    run = project.gpulint("check", PYTHONIOENCODING="ascii")
    assert (run.status, run.err) == (1, "")
    assert "caf\\udce9.py:1:1" in run.out
    assert "\\xe9.py:7:14" in run.out


def test_ctrl_c_while_writing_leaves_whole_files(project):
    project.write({"a.py": MODEL, "b.py": MODEL})
    interrupt_second_write = f"""
import os, sys
from gpulint.cli import main
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("b.py"):
        os.kill(os.getpid(), {signal.SIGINT.value})
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(hook)
sys.exit(main(["fix", "--no-cache"]))
"""
    assert project.spawn(sys.executable, "-c", interrupt_second_write) == (130, "", "\nInterrupted.\n")
    assert (project.read("a.py"), project.read("b.py")) == (FIXED_MODEL, MODEL)
    assert sorted(os.listdir()) == [".git", "a.py", "b.py"]

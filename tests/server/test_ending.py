"""The server's process ends without a word, however the editor goes."""

import json
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.server.editor import PATIENCE_SECONDS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="signals and pipes differ there")


def send(server, **message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    server.stdin.flush()


@pytest.fixture
def server(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    command = [sys.executable, "-m", "gpulint", "server"]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed_ctrl_c, **pipes) as server:
        send(server, id=1, method="initialize", params={"capabilities": {}})
        server.stdout.readline()
        yield server


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_while_its_input_is_open(server, number):
    server.send_signal(number)
    assert (server.wait(PATIENCE_SECONDS), server.stderr.read()) == (-number, b"")


def test_an_editor_that_stops_reading_causes_no_traceback(server):
    server.stdout.close()
    send(server, id=2, method="shutdown")
    send(server, method="exit")
    assert (server.wait(PATIENCE_SECONDS), server.stderr.read()) == (0, b"")

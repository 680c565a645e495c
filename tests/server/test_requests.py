import asyncio
import time
from contextlib import nullcontext

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.workspace import PositionCodec

from gpulint.server.lane import Lane, Outdated
from gpulint.server.suppressing import suppression
from gpulint.server.texts import Text
from tests.server.editor import offset_of

FIX_ALL = "gpulint: apply all safe fixes"
RANKS = """\
import os
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
for epoch in range(3):
    torch.save({"epoch": epoch}, "last.pt")
    if dist.get_rank() == 0:
        print(epoch)
"""


def test_a_safe_fix_is_preferred_and_a_suppression_hides_the_finding(editor):
    uri = editor.uri("train.py")
    editor.open("train.py")
    offered = editor.actions("train.py", "net.module(x)")
    assert list(offered) == ["GPU201: call the wrapper", "GPU201: ignore in this statement", FIX_ALL]
    assert [each.is_preferred for each in offered.values()] == [True, None, None]
    editor.type("train.py", editor.texts[uri], editor.applied(offered["GPU201: ignore in this statement"])[uri])
    assert "net.module(x)  # gpulint: ignore[GPU201]\n" in editor.texts[uri]
    editor.diagnostics("train.py", ["GPU301"])


def test_of_two_like_findings_on_a_line_the_one_under_the_cursor_is_fixed(editor):
    uri = editor.uri("train.py")
    editor.open("train.py")
    editor.type("train.py", "net.module(x)", "net.module(x) + net.module(x * 2)")
    for flagged in ("net.module(x)", "net.module(x * 2)"):
        fixed = editor.applied(editor.actions("train.py", flagged)["GPU201: call the wrapper"])
        assert fixed == {uri: editor.texts[uri].replace(flagged, flagged.replace(".module", ""))}


def test_an_unsafe_fix_says_so_and_is_not_part_of_fix_all(editor):
    editor.open("ranks.py", RANKS)
    offered = editor.actions("ranks.py", "torch.save")
    (unsafe,) = (each for title, each in offered.items() if title.endswith("(unsafe)"))
    assert (unsafe.is_preferred, FIX_ALL in offered) == (False, False)
    editor.type("ranks.py", RANKS, editor.applied(unsafe)[editor.uri("ranks.py")])
    editor.diagnostics("ranks.py", [])


def test_fix_all_on_save_edits_that_file_alone(editor):
    editor.open("model.py")
    editor.open("train.py")
    offered = editor.actions("train.py", "import copy", only=["source.fixAll"])
    assert list(offered) == [FIX_ALL]
    ((uri, fixed),) = editor.applied(offered[FIX_ALL]).items()
    editor.type("train.py", editor.texts[uri], fixed)
    editor.diagnostics("train.py", [])
    editor.diagnostics("model.py", ["GPU101"])
    assert editor.actions("train.py", "import copy", only=["source.organizeImports"]) == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("f(x)  # why", "f(x)  # why  # gpulint: ignore[GPU201]"),
        ("f(x)  # gpulint: ignore[GPU101]\n", "f(x)  # gpulint: ignore[GPU101, GPU201]\n"),
        ("f(x) + \\\n  1\n", "f(x) + \\\n  1  # gpulint: ignore[GPU201]\n"),
        ("f(x, '''\n''')\n", "f(x, '''\n''')  # gpulint: ignore[GPU201]\n"),
        ("f(x)  # C:\\\ny\n", "f(x)  # C:\\  # gpulint: ignore[GPU201]\ny\n"),
    ],
)
def test_a_suppression_goes_where_a_comment_can_stand(source, expected):
    edit = suppression(Text("", 1, source, PositionCodec()), 1, "GPU201")
    at = offset_of(source, edit.range.start)
    assert source[:at] + edit.new_text + source[at:] == expected


def test_hover_shows_devices_wrappers_and_ranks(editor):
    editor.open("train.py")
    editor.open("ranks.py", RANKS)
    assert "**x**: tensor, device: GPU 0" in editor.hover("train.py", "x[:, :2])")
    wrapper = editor.hover("train.py", "net.module(x)")
    assert "wrapper: DataParallel" in wrapper
    assert f"[train.py:14](<{editor.uri('train.py')}#L14>): wrapped here" in wrapper
    assert "**Reached by**: the main process" in editor.hover("ranks.py", "print(epoch)")
    assert editor.hover("train.py", "import copy") is None
    editor.type("train.py", '"cuda:0"', '"cuda:1"')
    assert "device: GPU 1" in editor.hover("train.py", "x[:, :2])")


def test_code_in_a_hover_is_not_read_as_markdown(editor):
    editor.open("new.py", "import torch\n__x__ = torch.ones(1).cuda()\n")
    assert editor.hover("new.py", "__x__").startswith(r"**\_\_x\_\_**: tensor")


@pytest.mark.parametrize("overtaken_by", ["cancellation", "an edit"])
def test_a_request_that_is_no_longer_wanted_ends_with_the_protocol_s_error(editor, overtaken_by):
    editor.open("train.py")
    client = editor.client

    async def overtake(params):
        asked = client.protocol.send_request_async(types.TEXT_DOCUMENT_HOVER, params, msg_id=overtaken_by)
        if overtaken_by == "cancellation":
            client.cancel_request(types.CancelParams(overtaken_by))
        else:
            client.text_document_did_change(types.DidChangeTextDocumentParams(*editor.change("train.py", "3)", "4)")))
        await asked

    with pytest.raises(JsonRpcException) as refusal:
        editor.ask(overtake, editor.hover_params("train.py", "net.module(x)"))
    assert refusal.value.code == (-32800 if overtaken_by == "cancellation" else -32801)
    assert "DataParallel" in editor.hover("train.py", "net.module(x)")


def test_cancelling_a_job_frees_the_engine_s_thread():
    ends = []

    def endless(progress):
        try:
            while True:
                progress("Checking", 1, 2)
                time.sleep(0.001)
        except Outdated:
            ends.append(True)

    async def cancel_and_go_on():
        has_begun = asyncio.Event()
        lane = Lane(lambda: nullcontext(lambda *_: has_begun.set()))
        first = asyncio.create_task(lane.run(endless))
        await has_begun.wait()
        first.cancel()
        return await lane.run(lambda progress: "next")

    assert (asyncio.run(cancel_and_go_on()), ends) == ("next", [True])

import pytest
from lsprotocol import types

CELLS = {
    "cell:words": "# A *title* (",
    "cell:setup": "%load_ext autoreload\nimport torch\nfrom torch import nn\nfrom model import Net",
    "cell:wrap": "!nvidia-smi\nnet = nn.DataParallel(Net().cuda())",
    "cell:train": "x = torch.ones(4, 10).cuda()\nnet.module(x).sum().backward()",
}


@pytest.fixture
def change(editor):
    """Opens the notebook, and gives a function that changes its cells."""
    uri = editor.uri("train.ipynb")
    items = [editor.item(name, text, "markdown" if "words" in name else "python") for name, text in CELLS.items()]
    kinds = {"markdown": types.NotebookCellKind.Markup, "python": types.NotebookCellKind.Code}
    notebook = types.NotebookDocument(
        uri, "jupyter-notebook", 1, [types.NotebookCell(kinds[each.language_id], each.uri) for each in items]
    )
    editor.tell(editor.client.notebook_document_did_open, types.DidOpenNotebookDocumentParams(notebook, items))

    def change(**parts):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**parts))
        params = types.DidChangeNotebookDocumentParams(types.VersionedNotebookDocumentIdentifier(2, uri), event)
        editor.tell(editor.client.notebook_document_did_change, params)

    yield change
    cells = [types.TextDocumentIdentifier(each) for each in CELLS if editor.texts.pop(each, None)]
    closing = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(uri), cells)
    editor.tell(editor.client.notebook_document_did_close, closing)


def typed(editor, cell, old, new):
    return [types.NotebookDocumentCellContentChanges(*editor.change(cell, old, new))]


def test_findings_fixes_and_hovers_are_placed_in_cells(editor, change):
    (bypass,) = editor.diagnostics("cell:train", ["GPU201"])
    assert editor.under("cell:train", bypass.range) == "net.module(x)"
    cause = bypass.related_information[0].location
    assert (cause.uri, editor.under(cause.uri, cause.range)) == ("cell:wrap", "nn.DataParallel(Net().cuda())")
    assert editor.diagnostics("cell:words") == []
    assert "wrapper: DataParallel" in editor.hover("cell:train", "net.module")
    assert "train.ipynb:code cell 2:2: wrapped here" in editor.hover("cell:train", "net.module")
    fixed = {"cell:train": CELLS["cell:train"].replace("net.module(x)", "net(x)")}
    assert editor.applied(editor.actions("cell:train", "net.module")["GPU201: call the wrapper"]) == fixed
    (on_save,) = editor.actions("cell:setup", "import", only=["notebook.source.fixAll"]).values()
    assert editor.applied(on_save) == fixed


def test_a_broken_cell_keeps_the_findings_of_the_others(editor, change):
    editor.diagnostics("cell:train", ["GPU201"])
    change(text_content=typed(editor, "cell:setup", "import Net", "import Net\nif"))
    editor.diagnostics("cell:setup", ["GPU001"])
    editor.diagnostics("cell:train", ["GPU201"])


def test_deleting_a_cell_changes_the_findings_of_the_others(editor, change):
    editor.diagnostics("cell:train", ["GPU201"])
    del editor.texts["cell:wrap"]
    removal = types.NotebookCellArrayChange(start=2, delete_count=1)
    change(
        structure=types.NotebookDocumentCellChangeStructure(
            removal, did_close=[types.TextDocumentIdentifier("cell:wrap")]
        )
    )
    editor.diagnostics("cell:train", [])


def test_a_notebook_that_is_shown_as_one_text(editor):
    editor.open("plain.ipynb", "\n".join(list(CELLS.values())[1:]))
    (bypass,) = editor.diagnostics("plain.ipynb", ["GPU201"])
    assert editor.under(editor.uri("plain.ipynb"), bypass.range) == "net.module(x)"

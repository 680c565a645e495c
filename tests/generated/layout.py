"""Writes a draft out: its classes, its one to three files, and the imports between them."""

import re

from tests.generated import scripts
from tests.generated.draft import block

LIBRARIES = {
    "argparse": "import argparse",
    "np": "import numpy as np",
    "torch": "import torch",
    "nn": "from torch import nn",
    "Variable": "from torch.autograd import Variable",
}


def files_of(draft):
    models = _models(draft)
    script = _entry(draft, scripts.write(draft))
    shared = [_globals(draft), *draft.functions]
    files = draft.pick(
        "files",
        {
            "one": {"main": [*shared, *models, *script]},
            "two": {"model": [*shared, *models], "main": script},
            "three": {"utils": shared, "model": models, "main": script},
        },
    )
    sources, defined = {}, {}
    for module, blocks in files.items():
        if text := "\n\n\n".join("\n".join(lines) for lines in blocks if lines):
            sources[f"{module}.py"] = "\n".join([*_imports(text, defined), "", "", text, ""]).lstrip()
            defined[module] = re.findall(r"^(?:def |class )?(\w+)(?: =|\(|:)", text, re.MULTILINE)
    return sources


def _imports(text, defined):
    used = set(re.findall(r"(?<![\w.])\w+", text))
    lines = [line for name, line in LIBRARIES.items() if name in used]
    for module, names in defined.items():
        if wanted := sorted(used.intersection(names)):
            lines.append(f"from {module} import {', '.join(wanted)}")
    return lines


def _globals(draft):
    options = [f'parser.add_argument("--{name}", action="store_true")' for name in draft.flags]
    parser = ["parser = argparse.ArgumentParser()", *options, "args = parser.parse_args()"] if options else []
    return [*parser, *(f"{name} = {value}" for name, value in draft.globals.items())]


def _entry(draft, lines):
    guard = 'if __name__ == "__main__":'
    return draft.pick(
        "entry",
        {
            "top level": [lines],
            "main guard": [block(guard, *lines)],
            "main function": [
                block("def main():", *lines, "return net, results"),
                block(guard, "net, results = main()"),
            ],
        },
    )


def _models(draft):
    kind = draft.pick(
        "inheritance",
        {"none": "none", "helpers in a base class": "base", "an empty subclass": draft.maybe() and "leaf"},
        {"a base class shared with a model without layers": draft.factories and "shared"},
    )
    parameters = ", ".join(["self", *draft.constructor])
    head = f"def __init__({parameters}):"
    settings = ["self.width = 4", *(f"self.{name} = {value}" for name, value in draft.settings.items())]
    forward = block(f"def forward({', '.join(['self', *draft.arguments])}):", *draft.forward)
    if kind in ("base", "shared"):
        init = block(head, f"super().__init__({', '.join(draft.constructor)})", *draft.init)
        classes = [
            _class("Base(nn.Module)", block(head, "super().__init__()", *settings), *draft.helpers),
            _class("Net(Base)", init, *draft.methods, forward),
        ]
    else:
        init = block(head, "super().__init__()", *settings, *draft.init)
        name = "Core" if kind == "leaf" else "Net"
        classes = [_class(f"{name}(nn.Module)", init, *draft.helpers, *draft.methods, forward)]
    if kind == "leaf":
        classes.append(_class("Net(Core)", ["pass"]))
    if kind == "shared":
        classes.append(_class("Sampler(Base)", block("def forward(self, n):", f"return self.{draft.factories[0]}(n)")))
        draft.after_call.append(f"results.append({draft.build('Sampler')}(2))")
    return [*draft.classes, *classes, *draft.subclasses]


def _class(head, *methods):
    return block(f"class {head}:", *[line for method in methods for line in ("", *method)][1:])

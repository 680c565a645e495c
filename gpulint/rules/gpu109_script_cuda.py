"""A script moves things with `.cuda()`, so that it cannot be pointed at another device."""

import re

from gpulint.analysis import questions
from gpulint.analysis.events import Form, Placement, Process
from gpulint.analysis.searching import times
from gpulint.analysis.trace import Trace
from gpulint.codemod import expressions, statements
from gpulint.diagnostics import Fix
from gpulint.rules.reporting import NOTE, Fact, Report, Results, fix
from gpulint.syntax import nodes

SPECIFICITY = 0


def check(trace: Trace) -> Results:
    split = questions.split_files(trace)
    selects_device = any(Process.DEVICE_SELECTED in each.process for each in trace.events(Placement))
    if selects_device or "set_device(" in trace.module.text:
        yield from (Fact(_selects(module.path)) for module in trace.modules)
    for placement in trace.events(Placement):
        site = placement.site
        if placement.form is not Form.CUDA or not questions.is_hard_coded(placement) or site.module.path in split:
            continue
        if (
            placement.context.device_selected
            or Process.FRAMEWORK in placement.process
            or questions.is_model_code(placement)
        ):
            continue
        if placement.named_by is None or isinstance(placement.named_by.node, nodes.Constant):
            yield Report(
                NOTE,
                site,
                f"{site.quote} ties the script to "
                f"{'the current GPU' if placement.device.index is None else placement.device}",
                "Choose one `device` near the top of the script and write `.to(device)`",
                fix=_use_one_device(placement),
                unless=(_selects(site.module.path),),
                forbids_fix=placement.module_is_unplaced,
            )


def _selects(path: str) -> str:
    return f"runs after set_device:{path}"


def _use_one_device(placement: Placement) -> Fix | None:
    module, node = placement.site
    torch = statements.imported_name(module, "torch")
    if torch is None or not isinstance(node, nodes.Call) or placement.device.number not in (None, 0):
        return None
    definition = f'device = {torch}.device("cuda" if {torch}.cuda.is_available() else "cpu")'
    move = expressions.move_to(module, node, "device")
    if times(re.escape(definition), module.text):
        is_only = times(r"(?<![.\w])device\b *=[^=]", module.text) == 1
        is_global = times(re.escape(f"\n{definition}"), module.text)
        return fix("use `device`", move, safe=False) if is_only and is_global else None
    if times(r"(?<![.\w])device\b(?!=)|CUDA_VISIBLE_DEVICES", module.text):
        return None  # the name is taken, or asking for CUDA that early would switch the mask off
    imports = [each for each in statements.imports_of(module) if each.end < node.start]
    if not imports or not any(alias.bound == torch for each in imports for alias in each.aliases):
        return None
    added = statements.insert_after(module, imports[-1], f"\n{definition}")
    return fix("define one `device` and use it", added, move, safe=False)

"""A script moves things with `.cuda()`, so that it cannot be pointed at another device."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Form, Placement
from gpulint.analysis.queries.placements import is_hard_coded, is_model_code, split_files
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, names, statements
from gpulint.edits.imports import imported_name, imports_of
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import NOTE, Fact, Report, Results, fix, unproved
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

SPECIFICITY = 0
_NAMES = ("device", "default_device")
_MAY_USE_CPU = "the script may fall back on the CPU, and what is moved has a `to` method"


def check(trace: Trace) -> Results:
    split = split_files(trace)
    selects_device = any(Milestone.DEVICE_SELECTED in each.process for each in trace.events(Placement))
    if selects_device or "set_device" in trace.uses.called:
        yield from (Fact(_selects(module.path)) for module in trace.modules)
    for placement in trace.events(Placement):
        site = placement.site
        if placement.form is not Form.CUDA or not is_hard_coded(placement) or site.module.path in split:
            continue
        if placement.context.device_selected or Milestone.FRAMEWORK in placement.process or is_model_code(placement):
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
            )


def _selects(path: str) -> str:
    return f"runs after set_device:{path}"


def _use_one_device(placement: Placement) -> Proposal | None:
    module, node = placement.site
    torch = imported_name(module, "torch")
    if torch is None or not isinstance(node, nodes.Call) or node.unpacks or placement.device.number not in (None, 0):
        return None
    if name := _one_device(module):
        return fix(f"use `{name}`", expressions.move_to(module, node, name), needs=unproved(_MAY_USE_CPU))
    if Effect.SETS_MASK in own_effects(uses_in(module)):
        return None  # asking for CUDA that early would switch the mask off
    imports = [each for each in imports_of(module) if each.end < node.start]
    if not imports or not any(alias.bound == torch for each in imports for alias in each.aliases):
        return None
    name = names.fresh_name(module, *_NAMES)
    definition = f'{name} = {torch}.device("cuda" if {torch}.cuda.is_available() else "cpu")'
    added, move = (
        statements.insert_after(module, imports[-1], f"\n{definition}"),
        expressions.move_to(module, node, name),
    )
    return fix(f"define one `{name}` and use it", added, move, needs=unproved(_MAY_USE_CPU))


@remembered(8)
def _one_device(module: nodes.Module) -> str | None:
    """The script's own `device`, or the one that an earlier fix defined."""
    candidates = (name for name in scope_of(module).binders if name.rstrip("_0123456789") in _NAMES)
    return next((name for name in candidates if _is_one_device(module, name)), None)


def _is_one_device(module: nodes.Module, name: str) -> bool:
    """Whether the name is bound once, at the top level, to the GPU if there is one."""
    binders = scope_of(module).binders[name]
    if len(binders) != 1 or not isinstance(binder := binders[0], nodes.Assign):
        return False
    found, uses = occurrences_in(module), uses_of(Site(module, binder))
    is_only = len(found.assignments_to(found.names(name))) == 1
    return is_only and uses.calls == {"torch.device", "torch.cuda.is_available"} and uses.strings == {"cuda", "cpu"}

"""A script moves things with `.cuda()`, so that it cannot be pointed at another device."""

from functools import lru_cache

from gpulint.analysis.domain.events import Form, Milestone, Placement
from gpulint.analysis.queries.placements import is_hard_coded, is_model_code, split_files
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, statements
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import NOTE, Fact, Report, Results, fix, unproved
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

SPECIFICITY = 0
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
    torch = statements.imported_name(module, "torch")
    if torch is None or not isinstance(node, nodes.Call) or placement.device.number not in (None, 0):
        return None
    definition = f'device = {torch}.device("cuda" if {torch}.cuda.is_available() else "cpu")'
    move = expressions.move_to(module, node, "device")
    if _has_one_device(module):
        return fix("use `device`", move, needs=unproved(_MAY_USE_CPU))
    if _is_device_taken(module) or Effect.SETS_MASK in own_effects(uses_in(module)):
        return None  # the name is taken, or asking for CUDA that early would switch the mask off
    imports = [each for each in statements.imports_of(module) if each.end < node.start]
    if not imports or not any(alias.bound == torch for each in imports for alias in each.aliases):
        return None
    added = statements.insert_after(module, imports[-1], f"\n{definition}")
    return fix("define one `device` and use it", added, move, needs=unproved(_MAY_USE_CPU))


@lru_cache(8)
def _is_device_taken(module: nodes.Module) -> bool:
    if "device" not in uses_in(module).words:
        return "device" in scope_of(module).binders
    found = occurrences_in(module)
    return bool(found.names("device")) or any(
        isinstance(each, nodes.Parameter) and each.name == "device" for each in found.parents
    )


@lru_cache(8)
def _has_one_device(module: nodes.Module) -> bool:
    """Whether `device` is bound once, at the top level, to the GPU if there is one."""
    binders = scope_of(module).binders.get("device", [])
    if len(binders) != 1 or not isinstance(binder := binders[0], nodes.Assign):
        return False
    found, uses = occurrences_in(module), uses_of(Site(module, binder))
    is_only = sum(bool(found.assignment_to(each)) for each in found.names("device")) == 1
    return is_only and uses.calls == {"torch.device", "torch.cuda.is_available"} and uses.strings == {"cuda", "cpu"}

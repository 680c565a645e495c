"""For GPU107: hooks that bring a layer and its input together before `forward` runs."""

from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.words import words
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OFFLOADERS = words(
    "cpu_offload cpu_offload_with_hook disk_offload dispatch_model load_checkpoint_and_dispatch add_hook_to_module "
    "attach_align_device_hook attach_align_device_hook_on_blocks attach_execution_device_hook"
)
_HOOK_SETTERS = words("register_forward_pre_hook register_module_forward_pre_hook")
_MOVES = words("to cuda cpu type_as send_to_device")


def has_moving_hooks(trace: Trace) -> bool:
    """Such code usually finds its layers in a loop, so it counts for all of them."""
    for module in trace.modules:
        called = uses_in(module).called
        if not called.isdisjoint(_OFFLOADERS):
            return True
        calls = (call for name in called & _HOOK_SETTERS for call in occurrences_in(module).calls(name))
        if any(_may_move(trace, Site(module, call.argument(0, "hook") or call)) for call in calls):
            return True
    return False


def _may_move(trace: Trace, hook: Site) -> bool:
    """A function that cannot be found may, if its module moves anything."""
    code = hook if isinstance(hook.node, nodes.Lambda) else trace.definition_of(hook)
    return not (uses_of(code) if code else uses_in(hook.module)).called.isdisjoint(_MOVES)

"""The fix for a helper that has no tensor to follow: its callers hand it the device."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.events.calls import Called
from gpulint.analysis.domain.events.devices import Form, Placement, Returned
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.callers import calls_of
from gpulint.analysis.queries.placements import has_chosen_type, is_module_code, parameters_of
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.placing.rewrites import rewrites_of
from gpulint.rules.support.reporting import Fact, fix
from gpulint.semantic.everywhere.mentions import is_only_definition
from gpulint.semantic.everywhere.patching import may_be_patched
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_COMPILES = "compiles with TorchScript"
_PARAMETER = "device"


def stated_by(trace: Trace) -> Iterator[Fact]:
    if "jit" in trace.uses.words and not trace.uses.words.isdisjoint(("script", "script_method")):
        yield Fact(_COMPILES)


def hand_device_in(trace: Trace, placement: Placement) -> Iterator[Proposal | None]:
    """The parameter's default is the current GPU, so a caller that the fix does not reach works as before."""
    function = placement.frame.function
    if function is None or function.node.decorators or function.node.name.startswith(("forward", "__", "<")):
        return
    parameter = _parameter_naming(placement)
    received = trace.once(_results_by_helper).get(function.node, [])
    moves = {move.site: move for each in received for move in each.moves if _parameter_naming(move) == parameter}
    if placement.site not in moves or not all(_is_current_gpu(each, parameter) for each in moves.values()):
        return
    declared, needs = _takes_device(function, parameter, list(moves.values()))
    by_call: dict[Site, list[Returned]] = {}
    for each in received:
        if any(move.site in moves for move in each.moves):
            by_call.setdefault(each.site, []).append(each)
    passed: dict[Site, Edit] = {}
    for call, events in by_call.items():
        is_covered = moves.keys() <= {move.site for each in events for move in each.moves}
        choice = grounds.shared_anchor(trace, events) if is_covered and _leaves_out(call, function, parameter) else None
        if choice is not None and all(each.holds for each in choice[1]) and isinstance(call.node, nodes.Call):
            keywords = {parameter or _PARAMETER: choice[0].device}
            passed[call] = expressions.change_keywords(call.module, call.node, keywords)
            needs += [*choice[1], _is_called_at(trace, function, call)]
    calls = (each for each in trace.events(Called) if each.function.node is function.node)
    wanted = {each.site for each in calls if is_module_code(each.frame) and _leaves_out(each.site, function, parameter)}
    if passed and wanted <= passed.keys():
        is_plain = Precondition("nothing compiles it with TorchScript", unless=(_COMPILES,))
        yield fix(
            "have its callers pass the device",
            *declared,
            *passed.values(),
            needs=[*needs, is_plain],
            rank=len(Ground) + 1,
        )


def _results_by_helper(trace: Trace) -> dict[nodes.Node, list[Returned]]:
    found: dict[nodes.Node, list[Returned]] = {}
    for each in trace.events(Returned):
        if (helper := each.moves[0].frame.function) is not None:
            found.setdefault(helper.node, []).append(each)
    return found


def _parameter_naming(move: Placement) -> str:
    name = nodes.dotted(move.named_by.node) if move.named_by else None
    return name if name in parameters_of(move.frame) and name else ""


def _is_current_gpu(move: Placement, parameter: str) -> bool:
    """On every path, by what this very line or the parameter's default says."""
    device, function = move.device, move.frame.function
    if device.index is not None or not device.sure or move.context.device_selected or has_chosen_type(move):
        return False
    if parameter:
        return function is not None and parameter not in move.frame.bindings and move.form in (Form.TO, Form.KEYWORD)
    return move.form not in (Form.TO, Form.KEYWORD) or (device.site is not None and move.site.holds(device.site))


def _takes_device(
    function: Function, parameter: str, moves: Sequence[Placement]
) -> tuple[list[Edit | None], list[Precondition]]:
    """The edits inside the helper."""
    found = occurrences_in(function.node)
    if parameter:
        named = {each.named_by.node for each in moves if each.named_by}
        return [], [Precondition(f"`{parameter}` only places the result", named.issuperset(found.names(parameter)))]
    if found.names(_PARAMETER) or _PARAMETER in parameters_of(moves[0].frame):
        return [None], []
    edits = [expressions.add_parameter(function.site.module, function.node, _PARAMETER, "cuda")]
    needs: list[Precondition] = []
    for move in moves:
        edit, own = next(rewrites_of(move, Anchor("", Ground.MEETS, passed_as=_PARAMETER)), (None, []))
        edits, needs = [*edits, edit], [*needs, *own]
    return edits, needs


def _leaves_out(call: Site, function: Function, parameter: str) -> bool:
    node = call.node
    if not isinstance(node, nodes.Call) or any(isinstance(each, nodes.Starred) for each in node.arguments):
        return False
    listed = [each.name for each in function.node.parameters][function.receiver is not None :]
    given = [*listed[: len(node.arguments)], *(each.name for each in node.keywords)]
    return all(given) and (parameter or _PARAMETER) not in given


def _is_called_at(trace: Trace, function: Function, call: Site) -> Precondition:
    """Another function of that name would not know the parameter."""
    module, name = function.site.module, function.node.name
    is_own_global = call.module is module and scope_of(module).binders.get(name) == [function.node]
    is_only = (is_own_global and name not in uses_in(module).rebinds) or (
        is_only_definition(trace.project, function.site) and len(scope_of(call.module).binders.get(name, ())) < 2
    )
    is_only = is_only and call in (calls_of(trace, function) or ()) and not _may_be_replaced(trace, function, call)
    return Precondition(f"`{name}` can only mean this function", is_only)


def _may_be_replaced(trace: Trace, function: Function, call: Site) -> bool:
    """Where it is defined, or under the name that the caller has imported it by."""
    module, name = function.site.module, function.node.name
    owner = next((each.name for each in reversed(function.site.around) if isinstance(each, nodes.ClassDef)), "")
    callee = call.node.function if isinstance(call.node, nodes.Call) else None
    return may_be_patched(trace.project, name, module, owner) or (
        isinstance(callee, nodes.Name) and may_be_patched(trace.project, callee.id, call.module)
    )

"""Every rank loads a checkpoint onto the GPU that it was saved from."""

from gpulint.analysis import questions
from gpulint.analysis.devices import is_module
from gpulint.analysis.events import Loaded, Process, StateLoaded
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Happened, Instance, bare, is_none
from gpulint.codemod import expressions
from gpulint.knowledge import conventions
from gpulint.rules.reporting import WARNING, Report, Results, calls_to, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    restored: dict[object, list[StateLoaded]] = {}
    for each in trace.events(StateLoaded):
        for mark in each.state.marked(Trait.LOADED):
            restored.setdefault(mark.about, []).append(each)
    for loaded in trace.events(Loaded):
        (module, node), call = loaded.site, loaded.call
        location = call.get(1, "map_location")
        is_left_out = location is None or (
            is_none(location) and isinstance(call.site_of(1, "map_location").node, nodes.Constant)
        )
        if call.open or not is_left_out or _holds_no_gpu_tensors(loaded):
            continue
        group = loaded.process.get(Process.GROUP) or loaded.process.get(Process.OWNER_GROUP)
        if not isinstance(group, Happened) or loaded.context.guard is not None or loaded.context.fallback:
            continue
        if questions.has_own_mask(loaded):
            continue
        path = call.get(0, "f")
        if (path is not None and path.marked(Trait.RANKED)) or not isinstance(node, nodes.Call):
            continue
        if loaded not in restored and not _is_named_checkpoint(loaded):
            continue
        yield Report(
            WARNING,
            loaded.site,
            f"{loaded.site.quote} runs on every rank and restores each tensor to the GPU it was saved from, "
            "usually GPU 0, which can run out of memory",
            'Pass `map_location="cpu"`',
            [
                (group.site, "one of several processes"),
                *calls_to(loaded.frame, loaded.site, group.site),
            ],
            fix(
                "load onto the CPU",
                expressions.change_keywords(module, node, {"map_location": '"cpu"'}),
                safe=_only_feeds_state(loaded) and all(map(_copies, restored.get(loaded, ()))),
            )
            if location is None
            else None,
        )


def _holds_no_gpu_tensors(loaded: Loaded) -> bool:
    return conventions.PLAIN_STATE.search(loaded.site.text) is not None


def _is_named_checkpoint(loaded: Loaded) -> bool:
    statement = loaded.site.statement
    text = loaded.site.module.source(statement)
    has_unused_parameter = "map_location" in loaded.frame.slots
    return has_unused_parameter or conventions.CHECKPOINT.search(text) is not None


def _copies(restore: StateLoaded) -> bool:
    """Modules and optimizers copy to where their weights are. Other objects may keep the tensors as they come."""
    target = bare(restore.target)
    if isinstance(target, Instance) and target.cls is not None and target.cls.defines("load_state_dict"):
        return False
    name = nodes.last_name(restore.site.receiver)
    return is_module(restore.target, name) or name.lower().startswith(("opt", "module", "sched", "scaler", "lr_sched"))


def _only_feeds_state(loaded: Loaded) -> bool:
    """`load_state_dict` copies into the tensors that are there, so where the file's tensors land is immaterial."""
    module, node = loaded.site
    statement = loaded.site.statement
    scope = [loaded.frame.function.node] if loaded.frame.function else module.body
    everything = [each for root in scope for each in nodes.walk(root)]
    fed = set()
    for each in everything:
        if isinstance(each, nodes.Call) and nodes.last_name(each) == "load_state_dict" and not each.keyword("assign"):
            state = each.argument(0, "state_dict")
            while isinstance(state, nodes.Subscript):
                state = state.value
            fed.add(state)
    if isinstance(statement, nodes.Assign) and statement.value is node and isinstance(statement.targets[0], nodes.Name):
        target = statement.targets[0]
        uses = [
            each for each in everything if isinstance(each, nodes.Name) and each.id == target.id and each is not target
        ]
        return bool(uses) and all(each in fed for each in uses)
    return node in fed

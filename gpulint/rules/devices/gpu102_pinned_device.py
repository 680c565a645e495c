"""Model code names one particular GPU."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import DeviceReplaced, MaskSet, Placement
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Happened, Items, Rank
from gpulint.analysis.queries.placements import Origin, is_model_code, origin_of, split_files
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.tensors import METADATA
from gpulint.rules.devices.overruled_settings import overruled
from gpulint.rules.support import facts
from gpulint.rules.support.placing import moves
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Premise, Report, Results, as_note, calls_to
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Standing
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.GPU
SPECIFICITY = 2


def check(trace: Trace) -> Results:
    yield from overruled(trace)
    yield from (Fact(_replaced(each.site)) for each in trace.events(DeviceReplaced) if not each.context.is_assumed)
    split = split_files(trace)
    for placement in trace.events(Placement):
        device, site = placement.device, placement.site
        if device.number is None or not is_model_code(placement):
            continue
        origin, wrap = origin_of(placement), placement.context.replica
        named = [(device.site, "the GPU is chosen here")] if origin is not Origin.LITERAL else []
        is_split = site.module.path in split
        is_harmless = _is_empty(placement) or _is_never_read(placement) or _becomes_buffer(placement)
        if wrap is not None and not is_harmless and _runs_on_other_gpus(trace, wrap, placement):
            yield Report(
                ERROR,
                site,
                f"{site.quote} is pinned to {device}, but the model's copies run on other GPUs too, where this crashes",
                moves.advice(placement),
                [*named, (wrap.site, "replicated here"), *calls_to(placement.frame, site, wrap.site)],
                None if is_split else moves.stop_naming_gpu(trace, placement, by_use_only=device.number != 0),
                stands_alone=True,
                replicated_by=wrap,
                reached_by=[placement.context],
            )
        elif is_split:
            yield Fact(f"split model:{site.key}")
        elif origin is not Origin.CONFIGURED and not _is_ranks_only_gpu(placement):
            follows = _is_moved_before_use(placement)
            harm = (
                "takes memory there wherever the model runs, though it is moved before use"
                if follows
                else "fails once the model runs on another GPU or is replicated"
            )
            report = Report(
                NOTE if is_harmless or follows else WARNING,
                site,
                f"{site.quote} is pinned to {device}, so it {harm}",
                moves.advice(placement),
                named,
                moves.stop_naming_gpu(trace, placement, by_use_only=device.number != 0),
                unless=(
                    f"split model:{site.key}",
                    *([facts.places_model(placement)] if origin is Origin.SHARED else []),
                    *([_replaced(device.site)] if device.site and placement.context.is_assumed else []),
                ),
                stands_alone=True,
                reached_by=[placement.context],
            )
            if report.severity is WARNING and (cls := _placing_itself(trace, placement)):
                yield replace(report, requires=(facts.moves_whole(cls),))
                report = as_note(report, "the class puts its own layers there too, and nothing is seen to move it")
            yield report


def _replaced(default: Site) -> str:
    """A program puts a device of its choice in the place of this one, which a stand-in does not see."""
    return f"replaces the device:{default.key}"


def _is_ranks_only_gpu(placement: Placement) -> bool:
    """Under a mask that is made of the rank, GPU 0 is another one in each process."""
    mask = placement.process.get(Milestone.MASK)
    given = mask.detail if isinstance(mask, Happened) and placement.device.number == 0 else None
    return given is not None and (isinstance(given, Rank) or bool(given.marked(Trait.RANKED)))


def _placing_itself(trace: Trace, placement: Placement) -> Class | None:
    """A class of an application, outside its jobs, whose constructor moves layers to the very same device."""
    project, path, cls = trace.project, trace.module.path, placement.frame.owner
    if project.is_snippet or project.standing(path) is Standing.OF_LIBRARY or project.may_run_in_job(path):
        return None
    own = (each for each in trace.events(Placement) if each.frame.builds_module and each.frame.owner is cls)
    subjects = (each.subject for each in own if each.device.site == placement.device.site)
    return cls if placement.context.is_assumed and any(each and not is_tensor(each) for each in subjects) else None


def _runs_on_other_gpus(trace: Trace, wrap: Wrap, placement: Placement) -> bool:
    if not replicates(wrap) or not placement.frame.in_model:
        return False
    if wrap.strategy.splits_batch:
        return True
    has_own_mask = any(not isinstance(mask.value, Const) for mask in trace.events(MaskSet))
    return not (has_own_mask or trace.launched.has_one_gpu_each) and origin_of(placement) is not Origin.CONFIGURED


def _is_empty(placement: Placement) -> bool:
    """Such a tensor mostly stands for "nothing", and is only measured."""
    data = placement.call.first
    return placement.subject is None and isinstance(data, Items) and data.exact and not data.items


def _is_never_read(placement: Placement) -> bool:
    statement, function = placement.site.statement, placement.frame.function
    if function is None or not isinstance(statement, nodes.Assign) or statement.value is not placement.site.node:
        return False
    found = occurrences_in(function.node)
    return all(isinstance(each, nodes.Name) and found.names(each.id) == [each] for each in statement.targets)


def _is_moved_before_use(placement: Placement) -> bool:
    """A constructor stores it, and each use moves it, or `forward` begins by storing it moved."""
    statement, cls = placement.site.statement, placement.frame.owner
    if cls is None or not placement.frame.builds_module or not isinstance(statement, nodes.Assign):
        return False
    field = statement.targets[0]
    if statement.value is not placement.site.node or not (nodes.dotted(field) or "").startswith("self."):
        return False
    name = nodes.last_name(field)
    reads = [each for base in cls.ancestry for each in _reads_of(base.site, name)]
    if all(map(_follows_tensor, reads)):
        return bool(reads)
    forward = cls.method("forward")
    own = _reads_of(forward, name) if forward else []
    first = min(own, key=lambda each: each.node.start, default=None)
    if first is None or first.function is None or not isinstance(line := first.statement, nodes.Assign):
        return False
    return line in first.function.body and nodes.dotted(line.targets[0]) == f"self.{name}" and _follows_tensor(first)


def _reads_of(code: Site, field: str) -> list[Site]:
    found = occurrences_in(code.node)
    uses = (each for each in found.fields(field) if not found.assignment_to(each))
    return [code.at(each) for each in uses if found.member_of(each) not in METADATA]


def _follows_tensor(read: Site) -> bool:
    """As in `read.to(x.device)` and `read.type_as(x)`."""
    found = occurrences_in(read.function_or_module)
    method = found.member_of(read.node)
    if method != "to" or (call := found.call_of(found.parents[read.node])) is None:
        return method == "type_as"
    target = call.argument(0, "device")
    given = values_of(read.at(target)) if isinstance(target, nodes.Name) else [target]
    return bool(given) and all(
        isinstance(each, nodes.Attribute) and each.name == "device" and nodes.dotted(each.value) != "self"
        for each in given
    )


def _becomes_buffer(placement: Placement) -> bool:
    """It only starts on that GPU, and then follows its module."""
    return "register_buffer" in uses_of(placement.site.at(placement.site.statement)).called

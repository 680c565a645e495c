"""Code places tensors or layers by hand where Lightning or Accelerate does the placing."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.devices import EarlyDeviceRead, Placement
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.models import may_be_frozen, place_of
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.placements import (
    Origin,
    in_lightning_step,
    is_hard_coded,
    moves_prepared,
    origin_of,
    split_files,
)
from gpulint.analysis.queries.ranks.lightning import only_gpu_of
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import TRAINER
from gpulint.libraries.torch.tensors import METADATA
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.placing import moves
from gpulint.rules.support.reporting import ERROR, NOTE, Fact, Premise, Report, Results, as_note, unproved
from gpulint.semantic.occurrences import Occurrences
from gpulint.semantic.scopes import scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_TO_SPLIT = (
    'Lightning owns the placement. To spread a model that is too large for one GPU, use `strategy="fsdp"`: '
    "`gpulint plan` prints the arguments"
)
_FOLLOW = "Lightning has already moved the batch and the model; make new tensors on `self.device`"
_ONE_DEVICE = "a Trainer has one device"
_SEVERAL_DEVICES = "a Trainer may have several devices"
_TRAINER_BUILDERS = ("LightningCLI", "instantiate", "from_argparse_args")
_MOVES = ("to", "type_as", "cuda")


def check(trace: Trace) -> Results:
    yield from _devices_of_trainers(trace)
    split = split_files(trace)
    trainers = [each.site for each in trace.events(Constructed) if each.instance.library == TRAINER]
    early = {each.site for each in trace.events(EarlyDeviceRead)}
    for placement in trace.events(Placement):
        site, device = placement.site, placement.device
        if device.site in early and (placement.frame.in_model or not _becomes_registered(placement)):
            if not _is_harmless_on_cpu(trace, placement):
                yield _read_too_early(placement)
        elif not is_hard_coded(placement) or origin_of(placement) is Origin.CONFIGURED or _is_own_gpu(placement):
            continue
        elif in_lightning_step(placement.frame):
            report = _moved_in_step(placement, site.module.path in split, trainers[0] if trainers else None)
            yield from [report] if device.number is None else _by_number_of_devices(report, placement)
        elif device.number is not None and moves_prepared(placement) and not _feeds_spare_gpu(placement):
            ranks = "on every rank" if placement.context.guard is None else "whichever rank runs it"
            message = f"{site.quote} uses {device} {ranks}, but the framework has given each rank a GPU of its own"
            yield Report(
                ERROR,
                site,
                message,
                "Drop the move, or use `accelerator.device` or `fabric.device`",
                rests_on=[placement.subject],
                premise=Premise.SEVERAL_RANKS,
                reached_by=[placement.context],
            )


def _devices_of_trainers(trace: Trace) -> Results:
    classes = (
        Site(trace.module, each) for each in scope_of(trace.module).definitions if isinstance(each, nodes.ClassDef)
    )
    has_subclass = any(TRAINER in trace.class_at(each).library_bases for each in classes)
    if has_subclass or not trace.uses.words.isdisjoint(_TRAINER_BUILDERS):
        yield Fact(_SEVERAL_DEVICES)
    for each in trace.events(Constructed):
        if each.instance.library == TRAINER:
            gpu = only_gpu_of(each.instance)
            yield from map(Fact, [_SEVERAL_DEVICES] if gpu is None else [_ONE_DEVICE, f"{_ONE_DEVICE}:{gpu}"])


def _by_number_of_devices(report: Report, placement: Placement) -> Results:
    """One process may name its own GPU, or another for a tensor that meets neither the model nor the batch."""
    is_apart = not _moves_layer(placement) and not any(
        isinstance(each, Instance) or is_on_compute_device(each) for each in placement.meets
    )
    works = _ONE_DEVICE if is_apart else f"{_ONE_DEVICE}:{placement.device.number}"
    yield replace(report, unless=(works,))
    yield replace(report, requires=(_SEVERAL_DEVICES,))
    message = f"{placement.site.quote} ties the step to {placement.device}, though Lightning chooses the device"
    doubt = "each `Trainer` has one device"
    yield as_note(replace(report, message=message, requires=(works,), unless=(_SEVERAL_DEVICES,)), doubt)


def _is_harmless_on_cpu(trace: Trace, placement: Placement) -> bool:
    """The class stores the tensor moved later, or each use moves it or takes it as a 0-dim operand."""
    cls, targets = placement.frame.owner, _stores(placement)
    if cls is None or not placement.frame.builds_module or len(targets) != 1:
        return False
    stored = [each.value for each in trace.events(FieldWritten) if each.site == targets[0]]
    is_scalar = bool(stored) and all(isinstance(each, Tensor) and each.scalar for each in stored)
    name, works = nodes.last_name(targets[0].node), []
    for found, use in cls.fields(name):
        if found.assignment_to(use) or found.member_of(use) in METADATA:
            continue
        call = found.call_of(found.parents[use]) if found.member_of(use) in _MOVES else None
        moves = call is not None and not _only_casts(call) and not _is_in_constructor(found, use)
        line = found.parents.get(call) if call is not None else None
        if moves and isinstance(line, nodes.Assign) and nodes.dotted(line.targets[0]) == f"self.{name}":
            return True
        works.append(moves or (is_scalar and isinstance(found.parents[use], (nodes.Binary, nodes.Compare))))
    return bool(works) and all(works)


def _only_casts(call: nodes.Call) -> bool:
    target = call.argument(0, "device")
    is_type = (
        target is None or names.is_dtype(nodes.last_name(target)) or nodes.callee_name(target).startswith("torch.")
    )
    return nodes.last_name(call) == "to" and is_type and not isinstance(target, nodes.Call)


def _is_in_constructor(found: Occurrences, use: nodes.Node) -> bool:
    return any(isinstance(each, nodes.FunctionDef) and each.name == "__init__" for each in found.ancestors(use))


def _is_own_gpu(placement: Placement) -> bool:
    """Only the rank that has this GPU gets here."""
    guard, number = placement.context.guard, placement.device.number
    return guard is not None and ((guard.main is True and number == 0) or guard.passed_by == frozenset([number]))


def _feeds_spare_gpu(placement: Placement) -> bool:
    """The batch follows a model that is not trained, and that the program keeps on a GPU other than the first."""
    number = placement.device.number
    return bool(number and placement.given_to) and all(
        getattr(place_of(each), "number", None) == number and (may_be_frozen(each) or placement.context.no_grad)
        for each in placement.given_to
    )


def _read_too_early(placement: Placement) -> Report:
    is_in_constructor = placement.frame.builds_module
    return Report(
        ERROR,
        placement.site,
        f"{placement.site.quote} reads `self.device` in the constructor, where it is still the CPU"
        if is_in_constructor
        else f"{placement.site.quote} means the CPU, since that device was read from `self.device` in a constructor",
        "Use `register_buffer` for a tensor to keep, and the input's device for one made in a step",
        [(placement.device.site, "read before the model has moved")],
        explains=_stores(placement),
        reached_by=[placement.context],
    )


def _moved_in_step(placement: Placement, is_split: bool, trainer: Site | None) -> Report:
    site, device = placement.site, placement.device
    is_layer = _moves_layer(placement)
    if device.number is None:
        problem = "ties the step to CUDA, though Lightning chooses the device"
    elif is_layer:
        problem = (
            f"moves a layer to {device} on every rank, but Lightning runs one whole copy of the model on each GPU and "
            "does not split it"
        )
    else:
        problem = (
            f"uses {device} on every rank, but Lightning has put each rank's model on a GPU of its own, so the others "
            "crash"
        )
    chosen_at = device.site if origin_of(placement) is Origin.SHARED else None
    return Report(
        NOTE if device.number is None else ERROR,
        site,
        f"{site.quote} {problem}",
        _TO_SPLIT if is_layer or is_split else _FOLLOW,
        [(chosen_at, "the GPU is chosen here"), (trainer, "the trainer places the model")],
        None if is_layer or is_split else _use_own_device(placement),
        reached_by=[placement.context],
    )


def _use_own_device(placement: Placement) -> list[Proposal | None]:
    if placement.visible.get("self") is not placement.frame.receiver:
        return []
    # `self.device` is a record that only the module's own `to` updates, and no proof of where anything is.
    is_own = unproved("a Trainer, or the module's own `to`, has put the module on the GPU that this line means")
    return moves.retarget(placement, Anchor("self", Ground.MEETS), is_own)


def _becomes_registered(placement: Placement) -> bool:
    """Layers, parameters and buffers start on the CPU anyway, and are moved later."""
    statement = placement.site.statement
    called = uses_of(placement.site.at(statement)).called
    is_stored = isinstance(statement, nodes.Assign) and (nodes.dotted(statement.targets[0]) or "").startswith("self.")
    is_plain_tensor = placement.subject is None or is_tensor(placement.subject)
    return (
        not is_stored or not is_plain_tensor or any(each.endswith(("Parameter", "Buffer", "Loss")) for each in called)
    )


def _stores(placement: Placement) -> list[Site]:
    statement = placement.site.statement
    return [placement.site.at(each) for each in getattr(statement, "targets", ())]


def _moves_layer(placement: Placement) -> bool:
    return isinstance(placement.subject, Instance) or _is_statement(placement.site)


def _is_statement(site: Site) -> bool:
    """Only a module is worth moving without keeping the result."""
    statement = site.statement
    return (
        isinstance(statement, nodes.Evaluate)
        and statement.value is site.node
        and nodes.callee_name(site.receiver or statement.value).startswith("self.")
    )

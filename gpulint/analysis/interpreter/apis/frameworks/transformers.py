"""The transformers `Trainer`, and the classes that extend it."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.frameworks import CheckpointingEnabled, FrameworkStarted, TrainerBuilt
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Likely, RankTest, Thing, Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.frameworks.plugins import perform_if_sharded
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.lookup.instances import build, library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import transformers
from gpulint.libraries.accelerate import Sharded
from gpulint.libraries.transformers import ARGUMENTS, STATE, TRAINER


@function(*transformers.ARGUMENT_CLASSES, STATE)
def _record(flow: Flow, name: str, call: Invocation) -> Value:
    if name != STATE:
        flow.emit(FrameworkStarted, call.site)
    return library_object(flow, STATE if name == STATE else ARGUMENTS, call)


@function("transformers.is_torch_fx_proxy")
def _is_proxy(flow: Flow, name: str, call: Invocation) -> Value:
    """True only while `torch.fx` traces the model, when no tensor is on any device."""
    return Likely(False)


@function(*transformers.TRAINERS)
def _construct(flow: Flow, name: str, call: Invocation) -> Value:
    trainer = library_object(flow, TRAINER, call)
    _initialize(flow, trainer, "__init__", call)
    return trainer


@method(TRAINER, "__init__")
def _initialize(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    assert isinstance(trainer, Instance)
    given = (call.keywords.get("args"), *call.arguments)
    arguments = next((each for each in given if isinstance(each, Instance) and each.library == ARGUMENTS), None)
    if arguments is not None:
        flow.journal.store_on(trainer, "args", arguments)
    flow.record(Milestone.FRAMEWORK, call.site)
    # Unlike an accelerator, a `Trainer` is as often meant for one process.
    if flow.program.project.launched(flow.program.root.path).on_several_ranks:
        flow.record(Milestone.GROUP, call.site)
    flow.emit(TrainerBuilt, call.site, call.get(0, "model"), arguments, trainer)
    return opaque_call(flow, "", None, call)


@method(TRAINER, *transformers.TRAINER_COLLECTIVES)
def _collective(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    assert isinstance(trainer, Instance)
    has_own_loop = trainer.cls is not None and any(map(trainer.cls.defines, transformers.LOOPS[name]))
    flow.perform(transformers.TRAINER_COLLECTIVES[name], call.site, reportable=not has_own_loop)
    if name == "train":
        flow.record(Milestone.TRAINED, call.site)
    return Thing()


@method(TRAINER, *transformers.TRAINER_SAVERS)
def _save(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    assert isinstance(trainer, Instance)
    build(flow, trainer)
    perform_if_sharded(flow, trainer, Sharded.WEIGHTS, call)
    return Thing()


@method(TRAINER, *transformers.MAIN_TESTS[STATE])
def _is_main(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    return RankTest(call.site, transformers.MAIN_TESTS[STATE][name], main=True)


@method(TRAINER, transformers.SAMPLER_MAKER)
def _sampler(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    """It covers the whole data set, and leaves sharding to `prepare`."""
    return library_object(flow, "torch.utils.data.RandomSampler", call)


@method(ANY_CLASS, *(f"{each}_enable" for each in transformers.CHECKPOINTING))
def _enable_checkpointing(flow: Flow, model: Value, name: str, call: Invocation) -> None:
    flow.emit(CheckpointingEnabled, call.site, model, call, name.replace("_enable", "_kwargs"))

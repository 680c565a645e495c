"""Whether Accelerate or the `Trainer` shards the model, and the calls that need every rank only then."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.objects import Instance, Invocation, keyword_of
from gpulint.analysis.domain.values import Const, Entries, Thing, Value, integer_of, is_none, options_of, text_of
from gpulint.analysis.guesses.frameworks import asks_how_it_runs
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import DEEPSPEED_PLUGIN, FSDP_PLUGIN, PROJECT_CONFIGURATION, Sharded
from gpulint.libraries.transformers import TRAINER
from gpulint.semantic.project import Sharding
from gpulint.semantic.scopes import uses_in, uses_of

function(DEEPSPEED_PLUGIN, FSDP_PLUGIN, PROJECT_CONFIGURATION)(library_object)


def perform_if_sharded(flow: Flow, owner: Instance, needs: Sharded, call: Invocation) -> None:
    """`owner` is an accelerator or a `Trainer`."""
    if any(asks_how_it_runs(uses_of(each.site)) for each in flow.context.conditions()):
        return  # the code tells the set-ups apart itself
    sharding = _sharding(flow, owner)
    if sharding.saves_shards and _trainer_of(owner) is owner and not _sets_state_type(flow):
        sharding = replace(sharding, fsdp=False)  # the `Trainer` gathers only a full state
    if sharding.fsdp:
        set_up = "FSDP"
    elif needs is Sharded.WEIGHTS and sharding.splits_weights:
        set_up = "ZeRO-3"
    elif needs is Sharded.ANYTHING and (sharding.deepspeed or _adapts_to_deepspeed(flow)):
        set_up = "DeepSpeed"
    else:
        return
    if not flow.context.fallback:
        flow.perform("all_gather", call.site)
        flow.control.collectives[-1].only_under = set_up


def _trainer_of(owner: Instance) -> Instance | None:
    return next((each for each in (owner, owner.maker) if each is not None and each.library == TRAINER), None)


def _sets_state_type(flow: Flow) -> bool:
    modules = (each.module for each in flow.program.namespaces.values())
    return any(not uses_in(each).words.isdisjoint(("set_state_dict_type", "state_dict_type")) for each in modules)


def _adapts_to_deepspeed(flow: Flow) -> bool:
    """A program that reads or edits the plugin's settings is meant to be launched with it too."""
    return uses_in(flow.program.root).words.issuperset(("deepspeed_plugin", "deepspeed_config"))


def _sharding(flow: Flow, owner: Instance) -> Sharding:
    """The nearest evidence decides: the code, then the program's launches, then the project's files."""
    trainer = _trainer_of(owner)
    in_code = _by_arguments(flow, trainer.fields.get("args")) if trainer else _by_plugins(flow, owner)
    if in_code.is_on:
        return in_code
    project = flow.program.project
    launched = project.launched(flow.program.root.path)
    if launched.on_several_ranks or launched.on_one_rank or Milestone.SHARDING_CHOSEN in flow.process:
        return launched.sharding
    if trainer is not None and trainer.generic:
        return project.offered.anywhere
    return project.offered.unclaimed_for(flow.program.root.path)


def _by_plugins(flow: Flow, accelerator: Instance) -> Sharding:
    fsdp, deepspeed = (_plugin(keyword_of(accelerator, name)) for name in ("fsdp_plugin", "deepspeed_plugin"))
    stage = integer_of(keyword_of(deepspeed, "zero_stage"))
    stages = _stages(flow, keyword_of(deepspeed, "hf_ds_config")) or (() if stage is None else (stage,))
    return Sharding(fsdp is not None, deepspeed is not None, stages)


def _plugin(given: Value | None) -> Instance | None:
    return next((each for each in options_of(given or Thing()) if isinstance(each, Instance)), None)


def _by_arguments(flow: Flow, arguments: Value | None) -> Sharding:
    fsdp, deepspeed = keyword_of(arguments, "fsdp"), keyword_of(arguments, "deepspeed")
    is_stated = isinstance(deepspeed, (Const, Entries)) and not is_none(deepspeed)
    stages = _stages(flow, deepspeed)
    return Sharding(isinstance(fsdp, Const) and bool(fsdp.value), is_stated or bool(stages), stages)


def _stages(flow: Flow, config: Value | None) -> tuple[int, ...]:
    stage = zero_stage_of(flow, config)
    return () if stage is None else (stage,)


def zero_stage_of(flow: Flow, config: Value | None) -> int | None:
    """Of DeepSpeed's settings, given as a dict or as a path."""
    if isinstance(config, Entries):
        zero = config.slots.get("zero_optimization")
        stage = zero.slots.get("stage") if isinstance(zero, Entries) else None
        return integer_of(stage) if stage is not None and stage.sure else None
    written = config.template if isinstance(config, Thing) else text_of(config)
    # A template is a subclass of `str`, which a recorded question cannot hold.
    return flow.program.project.zero_stage(str(written), flow.module.path) if written else None

"""Every rank loads a checkpoint onto the GPU that it was saved from."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Placement
from gpulint.analysis.domain.events.files import Loaded
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Checkpoint,
    Device,
    Happened,
    Kind,
    Thing,
    Value,
    is_none,
    text_of,
)
from gpulint.analysis.guesses import files, names
from gpulint.analysis.guesses.data import is_data_source
from gpulint.analysis.queries.placements import is_hard_coded
from gpulint.analysis.queries.ranks.processes import Ranks, has_own_mask, may_select_device
from gpulint.analysis.queries.ranks.ranked_gpus import is_fixed_gpu, ranked_choice
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.rules.selection.restoring import is_only_copied
from gpulint.rules.selection.saved_files import (
    OFFLOADS,
    class_signs,
    file_signs,
    holds_cpu_copy,
    in_use,
    job_signs,
    key_signs,
    saved_only_from_cpu,
    was_just_saved_from_cpu,
    what_is_saved,
)
from gpulint.rules.support.checkpoints import file_pattern
from gpulint.rules.support.reporting import WARNING, Pointer, Premise, Report, Results, as_note, fix, unproved
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    saves = list(what_is_saved(trace))
    yield from saves
    if trace.launched.has_one_gpu_each:
        return
    restored: dict[object, list[StateLoaded]] = {}
    for each in trace.events(StateLoaded):
        for mark in each.state.marked(Trait.LOADED):
            restored.setdefault(mark.about, []).append(each)
    ranks, saved_from_cpu = Ranks(trace), saved_only_from_cpu(trace)
    for loaded in trace.events(Loaded):
        (module, node), call = loaded.site, loaded.call
        location, path = call.get(1, "map_location"), call.get(0, "f") or Thing()
        is_left_out = location is None or (
            is_none(location) and isinstance(call.site_of(1, "map_location").node, nodes.Constant)
        )
        group = loaded.process.get(Milestone.GROUP) or loaded.process.get(Milestone.OWNER_GROUP)
        if call.open or not isinstance(group, Happened) or not isinstance(node, nodes.Call):
            continue
        if loaded.context.guard is not None or loaded.context.fallback or has_own_mask(loaded):
            continue
        if not is_left_out:
            if location is not None and ranks.are_several(loaded):
                yield from _onto_one_gpu(trace, loaded, location)
            continue
        restores = restored.get(loaded, [])
        evidence = [] if path.marked(Trait.RANKED) else _evidence(loaded, path, restores)
        if not evidence or not all(map(saved_from_cpu.isdisjoint, evidence)) or not ranks.are_several(loaded):
            continue
        if was_just_saved_from_cpu(trace, loaded, path) or holds_cpu_copy(trace, loaded, path) or _is_for_xla(loaded):
            continue
        edit = expressions.change_keywords(module, node, {"map_location": '"cpu"'}) if location is None else None
        needs = is_only_copied(trace, loaded, restores)
        if files.is_published([loaded.frame.name, *_spelling(loaded, path)]) and () not in evidence:
            needs += unproved("the project wrote this file")
        repair = fix("load onto the CPU", edit, needs=needs)
        related: list[Pointer] = [(group.site, "one of several processes")]
        if () in evidence:  # otherwise the required fact points to the save
            signs = file_signs(path, loaded.site) + key_signs([] if file_pattern(path) else _keys_read(loaded))
            related += [(each.site, each.label) for each in saves if each.name in signs][:1]
        common = set() if trace.project.is_snippet else _common_keys(loaded, path)
        for facts in evidence:
            report = Report(
                WARNING,
                loaded.site,
                f"{loaded.site.quote} runs on every rank and restores each tensor to the GPU it was saved from, "
                "usually GPU 0, which can run out of memory",
                'Pass `map_location="cpu"`',
                related,
                repair,
                requires=facts,
                unless=(OFFLOADS,),
                reached_by=[loaded.context],
            )
            if doubt := None if trace.project.is_snippet else _doubt(trace, loaded):
                report = as_note(report, doubt)
            elif facts and not (trace.project.is_snippet or restores or _may_restore(loaded)):
                report = as_note(report, "no model is seen to be restored from the file, which may be small")
            elif facts and common.issuperset(facts) and not {each.name for each in saves}.issuperset(facts):
                if needed := _keys_needed(loaded):
                    yield replace(report, requires=tuple(job_signs(needed)))
                report = as_note(report, "only a common key ties the file to a save, which is another program's")
            elif (used := tuple(map(in_use, facts))) != facts:
                yield replace(report, requires=used)
                report = as_note(report, "no code calls the function that would save the file")
            yield report


def _is_for_xla(loaded: Loaded) -> bool:
    """The function always takes an XLA device, so there is no GPU to restore to."""
    lines = (each for each in loaded.frame.function_or_module.body if isinstance(each, nodes.Assign))
    return any(isinstance(each.value, nodes.Call) and nodes.last_name(each.value) == "xla_device" for each in lines)


def _doubt(trace: Trace, loaded: Loaded) -> str | None:
    if _restores_adapter(loaded) and any(map(_uses_deepspeed, trace.events(TrainerBuilt))):
        return "under DeepSpeed the `Trainer` saves CPU tensors"
    if loaded.context.is_assumed or may_select_device(trace) or ranked_choice(trace, loaded) is not None:
        return None
    moves = [each for each in trace.events(Placement) if each.process is loaded.process and not each.device.borrowed]
    on_gpus = [each for each in moves if each.device.kind is not Kind.CPU]
    return "no rank is seen to have a GPU of its own" if on_gpus and all(map(is_hard_coded, on_gpus)) else None


def _uses_deepspeed(built: TrainerBuilt) -> bool:
    """At least by default."""
    call = built.arguments.built_with if isinstance(built.arguments, Instance) else None
    if call is None or isinstance(call.site_of(None, "deepspeed").node, nodes.Conditional):
        return False
    return bool(text_of(call.keywords.get("deepspeed")))


def _common_keys(loaded: Loaded, path: Value) -> set[str]:
    """The signs that anybody's checkpoint may share with this one. A run that resumes reads the project's own."""
    if files.is_resumed([*_spelling(loaded, path), loaded.frame.name]):
        return set()
    return set(key_signs(each for each in _keys_read(loaded) if not files.is_own_weights_key(each)))


def _onto_one_gpu(trace: Trace, loaded: Loaded, location: Value) -> Results:
    text = (text_of(location) or "") if location.sure else ""
    if isinstance(location, Device) and is_fixed_gpu(location):
        gpu = str(location.number)
    elif text == "cuda" and not may_select_device(trace):
        gpu = "0"
    else:
        gpu = text.removeprefix("cuda:") if text.startswith("cuda:") else ""
    if gpu.isdecimal() and (choice := ranked_choice(trace, loaded)) is not None:
        yield Report(
            WARNING,
            loaded.site,
            f"{loaded.site.quote} puts every rank's copy on GPU {gpu}, which can run out of memory",
            'Pass `map_location="cpu"`',
            [(getattr(location, "site", None), "the GPU is named here"), (choice, "the rank's own GPU")],
            reached_by=[loaded.context],
        )


def _keys_read(loaded: Loaded) -> list[str]:
    found = occurrences_in(loaded.frame.function_or_module)
    statement, uses = found.parents.get(loaded.site.node), [loaded.site.node]
    if isinstance(statement, nodes.Assign) and isinstance(statement.targets[0], nodes.Name):
        uses += found.names(statement.targets[0].id)
    indices = [parent.index for each in uses if isinstance(parent := found.parents.get(each), nodes.Subscript)]
    return [each.value for each in indices if isinstance(each, nodes.Constant) and isinstance(each.value, str)]


def _by_keys(loaded: Loaded) -> list[tuple[str, ...]]:
    """Anybody's checkpoint may have a `model`, so the project must save each key that the load takes for granted."""
    keys, needed = _keys_read(loaded), _keys_needed(loaded)
    return [tuple(key_signs([key] if files.is_own_weights_key(key) else sorted({key, *needed}))) for key in keys]


def _keys_needed(loaded: Loaded) -> list[str]:
    tests = (each for each in occurrences_in(loaded.frame.function_or_module).parents if type(each) is nodes.Compare)
    asked = {getattr(each.operands[0], "value", None) for each in tests if each.operators in (["in"], ["not in"])}
    return [each for each in _keys_read(loaded) if each not in asked]


def _spelling(loaded: Loaded, path: Value) -> list[str]:
    own = uses_of(loaded.site)
    return [*own.words, *own.strings, template_of(path), *(str(each.about) for each in path.marked(Trait.OPTION))]


def _evidence(loaded: Loaded, path: Value, restores: list[StateLoaded]) -> Sequence[tuple[str, ...]]:
    """The sets of facts of which any would show that the file holds GPU tensors. Empty where the load itself does."""
    spelled = _spelling(loaded, path)
    if files.holds_plain_state(spelled) or any(map(_restores_counters, restores)):
        return []
    if "map_location" in loaded.frame.slots or any(
        names.is_optimizer(nodes.last_name(each.site.receiver)) for each in restores
    ):
        return [()]
    around = [*spelled, loaded.frame.name]
    if files.is_published(around):
        return [(each,) for each in key_signs(filter(files.is_own_weights_key, _keys_read(loaded)))]
    if (restores or _restores_adapter(loaded)) and files.is_resumed(around):
        return [()]
    by_name = [(each,) for each in file_signs(path, loaded.site)]
    if file_pattern(path):
        return by_name
    models = (each.target for each in restores if _takes_whole_file(each))
    return [*by_name, *_by_keys(loaded), *((sign,) for each in models for sign in class_signs(each))]


def _restores_counters(restore: StateLoaded) -> bool:
    """The whole file is the state of a sampler or its like, which is a position and a seed."""
    is_named_so = is_data_source(nodes.last_name(restore.site.receiver))
    return is_named_so and not is_module(restore.target) and _takes_whole_file(restore)


def _may_restore(loaded: Loaded) -> bool:
    """The trace loses a state that is rebuilt key by key."""
    return _restores_adapter(loaded) or bool(occurrences_in(loaded.frame.function_or_module).calls("load_state_dict"))


def _restores_adapter(loaded: Loaded) -> bool:
    function = loaded.frame.function
    return "set_peft_model_state_dict" in (function.uses if function else uses_in(loaded.site.module)).called


def _takes_whole_file(restore: StateLoaded) -> bool:
    """Strictly and as it is, so that it was written from a model of this very class."""
    state = restore.state
    is_whole = isinstance(state, Checkpoint) and not state.keys and not state.renamed
    return is_whole and restore.call.get(1, "strict") is None

"""Every rank loads a checkpoint onto the GPU that it was saved from."""

from collections.abc import Iterable, Iterator, Sequence

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Loaded, Saved
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.models import is_module, place_of
from gpulint.analysis.domain.objects import Instance, Weights, bare
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Device,
    Entries,
    Happened,
    Kind,
    Number,
    Thing,
    Value,
    contents_of,
    is_none,
    is_unknown,
    text_of,
)
from gpulint.analysis.guesses import files, names
from gpulint.analysis.queries.ranks.processes import Ranks, has_own_mask, may_select_device
from gpulint.analysis.queries.ranks.ranked_gpus import is_fixed_gpu, ranked_choice
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.fsdp import OFFLOAD_SWITCHES
from gpulint.rules.selection.restoring import is_only_copied
from gpulint.rules.support.checkpoints import file_pattern
from gpulint.rules.support.reporting import WARNING, Fact, Pointer, Report, Results, fix, unproved
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OFFLOADS = "gathers weights onto the CPU to save them"


def check(trace: Trace) -> Results:
    saves = list(_what_is_saved(trace))
    yield from saves
    restored: dict[object, list[StateLoaded]] = {}
    for each in trace.events(StateLoaded):
        for mark in each.state.marked(Trait.LOADED):
            restored.setdefault(mark.about, []).append(each)
    ranks, saved_from_cpu = Ranks(trace), _saved_from_cpu(trace)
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
        if not evidence or not saved_from_cpu.isdisjoint(evidence) or not ranks.are_several(loaded):
            continue
        edit = expressions.change_keywords(module, node, {"map_location": '"cpu"'}) if location is None else None
        needs = is_only_copied(trace, loaded, restores)
        if files.is_published([loaded.frame.name, *_spelling(loaded, path)]) and None not in evidence:
            needs += unproved("the project wrote this file")
        repair = fix("load onto the CPU", edit, needs=needs)
        related: list[Pointer] = [(group.site, "one of several processes")]
        if None in evidence:  # otherwise the required fact points to the save
            signs = _signs(path, loaded.site, [] if file_pattern(path) else _keys_read(loaded))
            related += [(each.site, each.label) for each in saves if each.name in signs][:1]
        for fact in evidence:
            yield Report(
                WARNING,
                loaded.site,
                f"{loaded.site.quote} runs on every rank and restores each tensor to the GPU it was saved from, "
                "usually GPU 0, which can run out of memory",
                'Pass `map_location="cpu"`',
                related,
                repair,
                requires=(fact,) if fact else (),
                unless=(_OFFLOADS,),
                reached_by=[loaded.context],
            )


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


def _what_is_saved(trace: Trace) -> Iterator[Fact]:
    if not trace.uses.words.isdisjoint(OFFLOAD_SWITCHES):
        yield Fact(_OFFLOADS)
    for saved in trace.events(Saved):
        if saved.api == "torch.save" and saved.content is not None and _may_be_on_gpu(saved, saved.content):
            keys = saved.content.slots if isinstance(saved.content, Entries) else ()
            yield from (
                Fact(each, saved.site, "saves tensors from a GPU") for each in _signs(saved.path, saved.site, keys)
            )


def _saved_from_cpu(trace: Trace) -> set[str]:
    """What a program saves itself outweighs what another program saves under the same name."""
    signs: dict[bool, set[str]] = {True: set(), False: set()}
    for saved in trace.events(Saved):
        if saved.api == "torch.save" and saved.content is not None:
            signs[_may_be_on_gpu(saved, saved.content)].update(_signs(saved.path, saved.site, ()))
    return signs[False] - signs[True]


def _signs(path: Value, call: Site, keys: Iterable[str]) -> list[str]:
    """What a save and a load of one file have in common: its name, the option or variable that holds it, or a key."""
    signs = [*filter(None, [file_pattern(path) or text_of(path)])]
    if template_of(path) == "{}" and isinstance(call.node, nodes.Call):
        written = call.node.argument(int(name_at(call) == "save"), "f")
        signs += [f"option {each.about}" for each in path.marked(Trait.OPTION)]
        signs += [f"variable {call.module.path} {name}" for name in filter(None, [nodes.dotted(written)])]
    return [f"saves from a GPU:{each}" for each in signs] + _key_signs(keys)


def _key_signs(keys: Iterable[str]) -> list[str]:
    return [f"saves from a GPU:key {each}" for each in keys]


def _keys_read(loaded: Loaded) -> list[str]:
    found = occurrences_in(loaded.frame.function_or_module)
    statement, uses = found.parents.get(loaded.site.node), [loaded.site.node]
    if isinstance(statement, nodes.Assign) and isinstance(statement.targets[0], nodes.Name):
        uses += found.names(statement.targets[0].id)
    indices = [parent.index for each in uses if isinstance(parent := found.parents.get(each), nodes.Subscript)]
    return [each.value for each in indices if isinstance(each, nodes.Constant) and isinstance(each.value, str)]


def _may_be_on_gpu(saved: Saved, content: Value) -> bool:
    if isinstance(content, (Const, Number)) and not is_none(content):
        return False
    parts = [inner for each in contents_of(content) for inner in (each, *contents_of(each))]
    function = saved.frame.function
    if weights := [each for each in (content, *parts) if isinstance(each, Weights)]:
        return not all(_is_on_cpu(each.owner) for each in weights)
    # The trace may have lost the weights on their way into the file.
    if function and _takes_optimizer_state(function.node):
        return True
    around = saved.site.at(function.node if function else saved.site.statement)
    uses = function.uses if function else uses_of(around)
    takes_weights = "state_dict" in uses.called and _may_reach(saved, around.node)
    is_handed_in = is_unknown(content) and _names_handed_state(saved)
    return (takes_weights or is_module(content) or is_handed_in) and "cpu" not in uses.called


def _may_reach(saved: Saved, around: nodes.Node) -> bool:
    """Whether some `state_dict()` there does not go straight into another file."""
    found = occurrences_in(around)
    calls = (each for each in found.calls("state_dict") if not _is_own_plain_state(saved, each))
    takers = [found.call_taking(each) for each in calls]
    return any(each is None or each is saved.site.node or name_at(saved.site.at(each)) != "save" for each in takers)


def _is_own_plain_state(saved: Saved, call: nodes.Call) -> bool:
    """`self.state_dict()` of an object that neither is nor holds a model, such as a data set or a counter."""
    owner = saved.frame.receiver
    if owner is None or owner.is_module or nodes.dotted(call.function) != "self.state_dict":
        return False
    return not any(
        is_module(bare(value)) or names.is_model(name) or names.is_optimizer(name)
        for name, value in owner.fields.items()
    )


def _names_handed_state(saved: Saved) -> bool:
    """The function saves one of its arguments, or makes something of them that is named like a checkpoint."""
    call, inputs = saved.site.node, saved.frame.inputs
    name = nodes.last_name(call.argument(0, "obj")) if isinstance(call, nodes.Call) else ""
    return name in inputs or (bool(inputs) and files.is_checkpoint([name]))


def _takes_optimizer_state(function: nodes.Node) -> bool:
    """Straight into a dict, so that it stays on the GPU even where the model's weights are moved off."""
    found = occurrences_in(function)
    return any(
        isinstance(found.parents.get(call), nodes.DictDisplay) and names.is_optimizer(nodes.last_name(each.value))
        for each in found.attributes("state_dict")
        if (call := found.call_of(each))
    )


def _is_on_cpu(model: Value) -> bool:
    place = place_of(bare(model))
    if place is not None:
        return place.kind is Kind.CPU
    return isinstance(model, Instance) and model.is_module and not (model.generic or model.escaped or model.parent)


def _spelling(loaded: Loaded, path: Value) -> list[str]:
    own = uses_of(loaded.site)
    return [*own.words, *own.strings, template_of(path), *(str(each.about) for each in path.marked(Trait.OPTION))]


def _evidence(loaded: Loaded, path: Value, restores: list[StateLoaded]) -> Sequence[str | None]:
    """The facts of which any would show that the file holds GPU tensors. None stands for the load showing it itself."""
    spelled = _spelling(loaded, path)
    if files.holds_plain_state(spelled):
        return []
    if "map_location" in loaded.frame.slots or any(
        names.is_optimizer(nodes.last_name(each.site.receiver)) for each in restores
    ):
        return [None]
    around = [*spelled, loaded.frame.name]
    if files.is_published(around):
        return _key_signs(filter(files.is_own_weights_key, _keys_read(loaded)))
    if restores and files.is_resumed(around):
        return [None]
    return _signs(path, loaded.site, [] if file_pattern(path) else _keys_read(loaded))

"""For GPU305: which files a project saves from a GPU, and the signs by which a load is matched with them."""

from collections.abc import Iterable, Iterator

from gpulint.analysis.domain.events.files import Loaded, Saved
from gpulint.analysis.domain.models import is_module, place_of
from gpulint.analysis.domain.objects import Instance, Weights, bare
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Entries,
    Number,
    Value,
    contents_of,
    is_none,
    is_unknown,
    text_of,
)
from gpulint.analysis.guesses import files, names
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.fsdp import OFFLOAD_SWITCHES
from gpulint.rules.selection.cpu_copies import is_model_on_gpu, is_on_cpu, saves_cpu_copy
from gpulint.rules.support.checkpoints import file_pattern
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.everywhere.mentions import references_to
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Standing
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SAVERS = ("torch.save", f"{ACCELERATOR}.save")
_OWN_TENSORS = ("state_dict", "parameters", "named_parameters")
OFFLOADS = "gathers weights onto the CPU to save them"


def what_is_saved(trace: Trace) -> Iterator[Fact]:
    # Pipelines have a `cpu_offload` too, which has nothing to do with saving.
    if not trace.uses.words.isdisjoint(OFFLOAD_SWITCHES) and _configures_state_dict(trace):
        yield Fact(OFFLOADS)
    for saved in trace.events(Saved):
        if saved.api in _SAVERS and saved.content is not None and _may_be_on_gpu(trace, saved, saved.content):
            keys = saved.content.slots if isinstance(saved.content, Entries) else ()
            signs = file_signs(saved.path, saved.site)
            signs += class_signs(saved.content.owner) if isinstance(saved.content, Weights) else []
            yield from (Fact(each, saved.site, "saves tensors from a GPU") for each in signs)
            yield from (Fact(each, saved.site, "saves tensors from a GPU under such keys") for each in key_signs(keys))
            if not _is_never_called(trace, saved):
                yield from (Fact(in_use(each), saved.site, "saves tensors from a GPU") for each in signs)
            if trace.launched.on_several_ranks:
                yield from (Fact(each, saved.site, "a launched job saves such keys") for each in job_signs(keys))


def _is_never_called(trace: Trace, saved: Saved) -> bool:
    function = saved.frame.function
    if function is None or not saved.frame.is_entry or function.owner is not None:
        return False
    if trace.project.standing(trace.module.path) is not Standing.OF_APPLICATION:
        return False
    uses = references_to(trace.project, function.site, is_method=False)
    return uses is not None and not any(occurrences_in(each.module).call_of(each.node) for each in uses)


def in_use(sign: str) -> str:
    """The name of a variable ties a load to a save only if some code calls that save."""
    return f"{sign}:in use" if sign.startswith("saves from a GPU:variable ") else sign


def _configures_state_dict(trace: Trace) -> bool:
    return any("StateDict" in each or "dict_config" in each for each in trace.uses.words)


def saved_only_from_cpu(trace: Trace) -> set[str]:
    """What a program saves itself outweighs what another program saves under the same name."""
    signs: dict[bool, set[str]] = {True: set(), False: set()}
    for saved in trace.events(Saved):
        if saved.api in _SAVERS and saved.content is not None:
            signs[_may_be_on_gpu(trace, saved, saved.content)].update(file_signs(saved.path, saved.site))
    return signs[False] - signs[True]


def was_just_saved_from_cpu(trace: Trace, loaded: Loaded, path: Value) -> bool:
    """The function reads back its own file, so what that holds outweighs what its name suggests."""
    own = [
        (each, each.content)
        for each in trace.events(Saved)
        if each.frame is loaded.frame and each.serial < loaded.serial and each.path is path and each.content is not None
    ]
    return bool(own) and not any(_may_be_on_gpu(trace, *each) for each in own)


def holds_cpu_copy(trace: Trace, loaded: Loaded, path: Value) -> bool:
    """Wherever the program saves this file, it first copies the state to the CPU, even an optimizer's."""
    signs = set(file_signs(path, loaded.site))
    saves = [each for each in trace.events(Saved) if not signs.isdisjoint(file_signs(each.path, each.site))]
    return bool(saves) and all(saves_cpu_copy(trace, each) for each in saves)


def file_signs(path: Value, call: Site) -> list[str]:
    """What a save and a load of one file have in common: its name, or the option or variable that holds it."""
    signs = [*filter(None, [file_pattern(path) or text_of(path)])]
    if template_of(path) == "{}" and isinstance(call.node, nodes.Call):
        written = call.node.argument(int(name_at(call) == "save"), "f")
        signs += [f"option {each.about}" for each in path.marked(Trait.OPTION)]
        signs += [f"variable {call.module.path} {name}" for name in filter(None, [nodes.dotted(written)])]
    return [f"saves from a GPU:{each}" for each in signs]


def class_signs(model: Value) -> list[str]:
    model = bare(model)
    return [f"saves from a GPU:class {model.cls.site.key}"] if isinstance(model, Instance) and model.cls else []


def key_signs(keys: Iterable[str]) -> list[str]:
    return [f"saves from a GPU:key {each}" for each in keys]


def job_signs(keys: Iterable[str]) -> list[str]:
    """Saved by a program that the project launches, and so not by a stray script."""
    return [f"saves from a GPU:job's key {each}" for each in keys]


def _may_be_on_gpu(trace: Trace, saved: Saved, content: Value) -> bool:
    if isinstance(content, (Const, Number)) and not is_none(content):
        return False
    if _holds_only_counters(content):
        return False
    if saves_cpu_copy(trace, saved):
        return False
    parts = [inner for each in contents_of(content) for inner in (each, *contents_of(each))]
    if any(map(is_model_on_gpu, parts)):
        return True
    function = saved.frame.function
    if weights := [each for each in (content, *parts) if isinstance(each, Weights)]:
        return not all(is_on_cpu(each.owner) for each in weights)
    if names.is_cpu_copy(_name_of_content(saved)):
        return False
    # The trace may have lost the weights on their way into the file.
    if function and _takes_optimizer_state(function.node):
        return True
    around = saved.site.at(function.node if function else saved.site.statement)
    uses = function.uses if function else uses_of(around)
    takes_weights = ("unwrap_model" in uses.called and _takes_unwrapped(around.node)) or (
        "state_dict" in uses.called and _may_reach(saved, around.node)
    )
    is_handed_in = is_unknown(content) and _names_handed_state(saved)
    is_model = is_module(content) and (place_of(bare(content)) is not None or names.is_model(_name_of_content(saved)))
    return (takes_weights or is_model or is_handed_in) and "cpu" not in uses.called


def _holds_only_counters(content: Value) -> bool:
    if not isinstance(content, Entries) or content.others:
        return False
    return bool(content.slots) and all(map(names.is_counter, content.slots))


def _takes_unwrapped(around: nodes.Node) -> bool:
    """What another of the model's methods returns may have been moved to the CPU."""
    found = occurrences_in(around)
    members = (found.parents.get(each) for each in found.calls("unwrap_model"))
    return any(
        not isinstance(each, nodes.Attribute) or each.name in _OWN_TENSORS or found.call_of(each) is None
        for each in members
    )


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
    """What the function is given, or makes of that, is a checkpoint by its own name, the function's or the file's."""
    name, inputs = _name_of_content(saved), saved.frame.inputs
    around = [saved.frame.name, template_of(saved.path)] if name in inputs else []
    return bool(inputs) and files.is_checkpoint([name, *around])


def _name_of_content(saved: Saved) -> str:
    call = saved.site.node
    return nodes.last_name(call.argument(0, "obj")) if isinstance(call, nodes.Call) else ""


def _takes_optimizer_state(function: nodes.Node) -> bool:
    """Straight into a dict, so that it stays on the GPU even where the model's weights are moved off."""
    found = occurrences_in(function)
    return any(
        isinstance(found.parents.get(call), nodes.DictDisplay) and names.is_optimizer(nodes.last_name(each.value))
        for each in found.attributes("state_dict")
        if (call := found.call_of(each))
    )

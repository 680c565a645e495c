"""Whose weights a checkpoint holds, and how another file can recognise it."""

from collections.abc import Iterator

from gpulint.analysis.domain.objects import Instance, Unwrapped, Weights, Wrapper, bare
from gpulint.analysis.domain.values import Entries, Value
from gpulint.rules.support.checkpoints import file_pattern
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

ANY_FILE = "{}"


@remembered(8)
def renames_keys(module: nodes.Module) -> bool:
    """By the prefix itself, or by cutting off as many characters."""
    if "module." in uses_in(module).strings and not _only_matches_parameters(module):
        return True
    slices = (each for each in occurrences_in(module).parents if isinstance(each, nodes.Slice))
    return any([getattr(bound, "value", None) for bound in each.bounds] == [len("module.")] for each in slices)


def _only_matches_parameters(module: nodes.Module) -> bool:
    """The prefix is spelled only to pair the parameters of two live models, as an EMA's update does."""
    found = occurrences_in(module)
    for text in (each for each in found.parents if isinstance(each, nodes.Constant) and each.value == "module."):
        function = next((each for each in found.ancestors(text) if isinstance(each, nodes.FunctionDef)), None)
        if function is None or len(occurrences_in(function).calls("named_parameters")) < 2:
            return False
        if not uses_of(Site(module, function)).called.isdisjoint(("load", "load_state_dict", "state_dict")):
            return False
    return bool(found.calls("named_parameters"))


def weights_in(content: Value | None, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Weights]]:
    if isinstance(content, Weights):
        yield keys, content
    elif isinstance(content, Entries) and len(keys) < 2:
        for key, value in content.slots.items():
            yield from weights_in(value, (*keys, key))


def has_prefix(model: Value) -> bool | None:
    """In a multi-GPU run. None if that is not known."""
    if isinstance(model, Wrapper):
        is_prefixed = model.wrap.strategy.prefixes_keys
        has_own_format = "state_dict" in model.wrap.fields or (
            model.wrap.cls is not None and model.wrap.cls.defines("state_dict")
        )
        return True if is_prefixed and not has_own_format and not model.alternatives else None
    if isinstance(model, Instance):
        has_own_format = model.cls is not None and (
            model.cls.defines("load_state_dict") or model.cls.defines("state_dict") or _renames_on_load(model.cls)
        )
        return False if model.is_module and not (model.generic or has_own_format or _may_hold_module(model)) else None
    return False if isinstance(model, Unwrapped) else None


def _renames_on_load(cls: Class) -> bool:
    hook = cls.method("_load_from_state_dict")
    return hook is not None and renames_keys(hook.module)


def _may_hold_module(model: Instance) -> bool:
    """A child named `module` gives the keys of a wrapper."""
    if "module" in model.fields or "module" in model.assigned:
        return True
    if model.cls is not None:
        return model.cls.mentions("module") and bool(model.cls.stores("module"))
    made = uses_of(model.site) if model.site is not None else None
    return model.layer == "Module" or (made is not None and ("module" in made.words or "module" in made.strings))


def names_of(path: Value, keys: tuple[str, ...], model: Value) -> list[str]:
    """The ways to recognise one checkpoint in another file, best first: by its file name, or by its model's class."""
    names = list(filter(None, [file_pattern(path)]))
    inner = bare(model)
    if isinstance(inner, Instance) and (made := inner.cls.site if inner.cls else inner.site) is not None:
        names.append(f"model {made.key}")
    return [f"{name}:{'/'.join(keys)}" for name in names]

"""Builds the strings that matter: device names, GPU masks and paths."""

import re
from collections.abc import Sequence

from gpulint.analysis.domain.marks import as_text, derived, history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Certainty, Const, Device, Items, Kind, Rank, Thing, Value, text_of
from gpulint.syntax.sites import Site

_PERCENT_FIELD = re.compile(r"%[-0 #+.\d]*[sdifgr]")
_BRACE_FIELD = re.compile(r"\{\d*(?::[^{}]*)?\}")
_RANK_FIELD = re.compile(r"\{(local_|global_)?rank\b")
_LORA = re.compile(r"(?<![a-z])q?lora", re.IGNORECASE)
_LONGEST = 200


class _Template(str):
    """Remembers the values that it was built from, so that two paths can be compared."""

    parts: Sequence[Value]


def pieces_of(value: Value) -> list[Value]:
    """The constants and unknown values that a string consists of."""
    template = value.template if isinstance(value, Thing) else None
    return [each for part in template.parts for each in pieces_of(part)] if isinstance(template, _Template) else [value]


def template_of(value: Value) -> str:
    if isinstance(value, Const):
        return str(value.value)
    if isinstance(value, Items):
        known = value.exact and all(isinstance(item, Const) for item in value.items)
        return str([item.value for item in value.items if isinstance(item, Const)]) if known else "[{}]"
    return value.template if isinstance(value, Thing) and value.template is not None else "{}"


def is_text(value: Value) -> bool:
    return text_of(value) is not None or (isinstance(value, Thing) and value.template is not None)


def concatenate(parts: Sequence[Value], site: Site) -> Value:
    parts = [part for part in parts if text_of(part) != ""]
    marks = as_text(history(parts))
    text = "".join(map(template_of, parts))
    if len(text) > _LONGEST:
        return Thing(marks=marks)
    if all(isinstance(part, (Const, Items)) for part in parts) and "{}" not in text:
        return Const(
            text, site, certainty=min((part.certainty for part in parts), default=Certainty.PROVED), marks=marks
        )
    if text == "cuda:{}" and len(parts) == 2:
        index = parts[1] if isinstance(parts[1], Rank) else Thing(marks=marks)
        return Device(Kind.CUDA, index, site, marks=marks)
    if len(parts) == 1 and isinstance(parts[0], (Rank, Device)):
        return parts[0]
    template = _Template(text)
    template.parts = parts
    return Thing(template=template, marks=marks)


def _interpolate(pattern: re.Pattern[str], text: str, values: Sequence[Value], site: Site) -> Value:
    pieces = pattern.split(text)
    if len(pieces) != len(values) + 1:
        return derived(values)
    parts: list[Value] = [Const(pieces[0])]
    for value, piece in zip(values, pieces[1:], strict=True):
        parts += [value, Const(piece)]
    return concatenate(parts, site)


def percent_format(text: str, values: Value, site: Site) -> Value:
    return _interpolate(_PERCENT_FIELD, text, values.items if isinstance(values, Items) else [values], site)


def join_with(separator: str, parts: Sequence[Value], site: Site) -> Value:
    return concatenate([each for part in parts for each in (Const(separator), part)][1:], site)


def _names_process_rank(text: str) -> bool:
    """Beside LoRA, a bare `{rank}` is the adapter's."""
    return any(prefix or not _LORA.search(text) for prefix in _RANK_FIELD.findall(text))


def string_method(subject: Const, name: str, call: Invocation) -> Value:
    text, argument = str(subject.value), call.get(0)
    if name == "format" and call.open and _names_process_rank(text):
        return Thing(marks=history([subject, *call.values]) | {Mark(Trait.RANKED, call.site)})
    if name == "format" and not call.keywords:
        return _interpolate(_BRACE_FIELD, text, call.arguments, call.site)
    if name == "join" and isinstance(argument, Items) and argument.exact:
        return join_with(text, argument.items, call.site)
    if name == "split" and (separator := text_of(argument)):
        parts = [
            Const(part, subject.site, certainty=subject.certainty, marks=subject.marks)
            for part in text.split(separator)
        ]
        return Items(list(parts), site=call.site)
    if name in ("strip", "lower") and argument is None:
        return Const(getattr(text, name)(), subject.site, certainty=subject.certainty, marks=subject.marks)
    return derived([subject, *call.values])

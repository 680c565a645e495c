"""What `gpulint inspect` prints."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.values import Certainty
from gpulint.analysis.queries.beliefs import Arrival
from gpulint.analysis.queries.describing import Belief
from gpulint.diagnostics import Related, Span
from gpulint.engine.inspecting import Inspection
from gpulint.report.json_format import VERSION, located, remark
from gpulint.report.style import Style
from gpulint.report.text import dump_json, place, printable

_NOT_REACHED = "No code starts on this line, or the analysis never runs it.\n"


def render(inspection: Inspection, style: Style) -> str:
    lines = list(_lines(inspection, style))
    return "".join(f"{line}\n" for line in lines) or _NOT_REACHED


def summary_of(belief: Belief) -> str:
    parts = [belief.kind, belief.device and f"device: {belief.device}", belief.wrapper and f"wrapper: {belief.wrapper}"]
    return ", ".join(filter(None, parts)) + (
        "" if belief.kind == "unknown" and not belief.wrapper else _how_sure(belief.certainty)
    )


def arrival_of(arrival: Arrival) -> str:
    return arrival.ranks + _how_sure(arrival.certainty)


def render_json(inspection: Inspection) -> str:
    beliefs = inspection.beliefs

    def origins(places: Sequence[Related]) -> list[dict[str, object]]:
        return list(map(remark, inspection.related(places)))

    values = [
        {
            **located(inspection.location(each.span)),
            "expression": each.expression.strip("`"),
            "kind": each.kind,
            "device": each.device,
            "wrapper": each.wrapper,
            "certainty": each.certainty.name.lower(),
            "origins": origins(each.origins),
        }
        for each in _in_order(inspection)
    ]
    arrivals = [
        {"ranks": each.ranks, "certainty": each.certainty.name.lower(), "origins": origins(each.origins)}
        for each in beliefs.arrivals
    ]
    skipped = [
        {**located(inspection.location(span)), "call": each.call.strip("`"), "reason": each.reason}
        for span, each in sorted(beliefs.skipped.items())
    ]
    return dump_json({"version": VERSION, "reached_by": arrivals, "values": values, "not_followed": skipped})


def _how_sure(certainty: Certainty) -> str:
    return f" ({certainty.name.lower()})"


def _in_order(inspection: Inspection) -> list[Belief]:
    return sorted(inspection.beliefs.values, key=lambda each: each.span)


def _lines(inspection: Inspection, style: Style) -> Iterator[str]:
    def pointer(span: Span, label: str) -> str:
        return f"    {style.cyan(place(inspection.location(span)))}  {printable(label)}"

    for arrival in inspection.beliefs.arrivals:
        yield f"{style.bold('Reached by:')} {arrival_of(arrival)}"
        yield from (pointer(each.span, each.message) for each in arrival.origins)
    for belief in {each[1:]: each for each in _in_order(inspection)}.values():
        yield f"{style.bold(printable(belief.expression))}: {printable(summary_of(belief))}"
        yield from (pointer(each.span, each.message) for each in belief.origins)
    if inspection.beliefs.skipped:
        yield style.bold("Calls not followed:")
        yield from (
            pointer(span, f"{each.call}: {each.reason}") for span, each in sorted(inspection.beliefs.skipped.items())
        )

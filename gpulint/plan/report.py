"""A plan, for people."""

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

from gpulint.plan.estimating.timeline import KINDS
from gpulint.report.style import Style
from gpulint.report.text import count, printable
from gpulint.sizes import in_units

_TITLES = {"single": "one GPU", "dataparallel": "DataParallel", "ddp": "DDP", "fsdp": "FSDP", "split": "split"}
_SYMBOLS = "#=+."
_BAR = 24


def _columns(rows: list[list[str]], left: int) -> Iterator[str]:
    """The first `left` columns and the last are flush left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row[:-1], widths, strict=False))
        )
        yield "  ".join([*cells, row[-1]]).rstrip()


def _bar(peak: dict[str, int], scale: int, usable: int) -> str:
    edges = [round(_BAR * each / scale) for each in accumulate((peak[kind] for kind in KINDS), initial=0)]
    bar = "".join(symbol * (end - start) for symbol, (start, end) in zip(_SYMBOLS, pairwise(edges), strict=True))
    limit = round(_BAR * usable / scale)
    return f"{bar[:limit].ljust(limit)}|{bar[limit:]}"


def _table(plan: dict[str, Any], style: Style) -> Iterator[str]:
    scale = max(plan["usable_bytes"], *(size for each in plan["strategies"] for size in each["peak_bytes"]))
    rows = [["", "GPU", *KINDS, "peak", "fits", "max batch", ""]]
    for strategy in plan["strategies"]:
        title, verdict = _TITLES[strategy["name"]], ["yes" if strategy["fits"] else "no", f"{strategy['max_batch']:,}"]
        for peak, alike in groupby(enumerate(strategy["peaks"]), lambda pair: pair[1]):
            first, *others = (gpu for gpu, _ in alike)
            sizes = map(in_units, [*(peak[kind] for kind in KINDS), sum(peak.values())])
            gpus = f"{first}-{others[-1]}" if others else str(first)
            rows.append([title, gpus, *sizes, *verdict, _bar(peak, scale, plan["usable_bytes"])])
            title, verdict = "", ["", ""]
    heading, *lines = _columns(rows, 2)
    yield style.bold(heading)
    yield from lines
    legend = "  ".join(f"{symbol} {kind}" for symbol, kind in zip(_SYMBOLS, KINDS, strict=True))
    yield style.dim(
        f"{legend}  | the {in_units(plan['usable_bytes'])} that CUDA leaves. Each row is its GPU's fullest moment."
    )


def _largest(plan: dict[str, Any], style: Style) -> Iterator[str]:
    rows = [
        [
            printable(each["name"] or plan["model"]),
            printable(each["class"]),
            *(in_units(each[kind]) for kind in KINDS),
            "",
        ]
        for each in plan["largest_layers"]
    ]
    heading, *lines = _columns([["Largest layers", "", *KINDS, ""], *rows], 2)
    yield style.bold(heading)
    yield from lines


def _advice(plan: dict[str, Any], style: Style) -> Iterator[str]:
    yield from (f"{style.bold('note')}: {style.wrap(printable(each), 6, 6)}" for each in plan["notes"])
    if plan["recommended"] is None:
        yield style.bold(style.red("Nothing fits.")) + " This would:"
        yield from (f"  - {style.code_spans(printable(each))}" for each in plan["would_fit"])
        return
    verdict = f"Recommended: {_TITLES[plan['recommended']]}."
    reason = style.wrap(printable(plan["reason"]), len(verdict) + 1, 0)
    yield f"{style.bold(style.green(verdict))} {style.code_spans(reason)}"
    if plan["code"]:
        yield from ("", "```python", *map(printable, plan["code"].splitlines()), "```")


def render(plan: dict[str, Any], style: Style) -> str:
    training = [
        f"batch {plan['batch']:,}",
        plan["optimizer"],
        plan["precision"],
        *["checkpointing"] * plan["checkpointing"],
    ]
    heading = (
        f"{plan['model']}: {count(plan['parameters'], 'parameter')}, {', '.join(training)}, "
        f"on {count(plan['gpus'], 'GPU')} of {in_units(plan['gpu_memory'])}"
    )
    sections = [[style.bold(printable(heading))], _table(plan, style), _largest(plan, style), _advice(plan, style)]
    return "\n\n".join("\n".join(each) for each in sections) + "\n"

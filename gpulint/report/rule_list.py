"""The table of all rules."""

from gpulint import catalog
from gpulint.report.style import Style
from gpulint.report.text import dump_json

_NARROWEST_SUMMARY = 50


def render(style: Style) -> str:
    rules = catalog.rules().values()
    letters = max(len(rule.name) for rule in rules)
    column = len("GPU101  ") + letters + len("  warning  ")
    beside = style.width is None or style.width - column >= _NARROWEST_SUMMARY
    lines = []
    for rule in rules:
        severity = style.severity(rule.severity, f"{rule.severity.value:<7}")
        summary = (
            f"  {style.wrap(rule.summary, column, column)}" if beside else f"\n{'':8}{style.wrap(rule.summary, 8, 8)}"
        )
        lines.append(f"{style.bold(rule.code)}  {rule.name:<{letters}}  {severity}{style.code_spans(summary)}\n")
    return "".join(lines)


def render_json() -> str:
    rules = [
        {"code": rule.code, "name": rule.name, "severity": rule.severity.value, "summary": rule.summary}
        for rule in catalog.rules().values()
    ]
    return dump_json({"version": 1, "rules": rules})

"""Prints a report in the chosen format, importing no other."""

from collections.abc import Sequence

from gpulint.cli import console
from gpulint.linting import Report
from gpulint.report.style import Style

FOR_PEOPLE = ("full", "concise")


def render(report: Report, output_format: str, style: Style) -> str:
    if output_format == "json":
        from gpulint.report import json_format

        return json_format.render(report)
    if output_format == "sarif":
        from gpulint.report import sarif

        return sarif.render(report)
    if output_format == "github":
        from gpulint.report import github

        return github.render(report)
    if output_format == "concise":
        from gpulint.report import concise

        return concise.render(report, style)
    from gpulint.report import full

    return full.render(report, style)


def print_warnings(report: Report, paths: Sequence[str]) -> None:
    for warning in report.warnings:
        console.warn(warning)
    if not report.files:
        named = f"`{paths[0]}`" if len(paths) == 1 else "these paths"
        console.warn(f"nothing was checked: no Python file or notebook in {named}, or all are excluded")


def print_left_out(warnings: Sequence[str], problems: Sequence[str]) -> None:
    """Why fixes were not made. The files of a change set fail with one message."""
    for warning in warnings:
        console.warn(warning)
    for problem in dict.fromkeys(problems):
        console.error(problem)

"""The closing lines for people: what was found or fixed, and what to run next."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpulint.diagnostics import Safety, Severity
from gpulint.linting import Report
from gpulint.paths import as_argument, display_path
from gpulint.report.style import Style
from gpulint.report.text import count, place, printable

_MOST_PATH_CHARACTERS = 60


def of_check(
    report: Report, paths: Sequence[str], style: Style, *, flags: Sequence[str] = (), after_fix: bool = False
) -> str:
    """`paths` and `flags` are as the user typed them, for the commands that are suggested."""
    lines = [_totals(report, style, after_fix)]
    if report.baselined:
        lines.append(style.dim(f"The baseline hides {count(report.baselined, 'older finding')} (see --no-baseline)."))
    if report.cuts:
        where, first = count(len(report.cuts), "call"), place(report.cuts[0].location)
        lines.append(
            style.dim(f"A budget cut the analysis short at {where} (first: {first}), so findings may be missing.")
        )
    steps = _next_steps(report, paths, flags, after_fix)
    scripts = [path for result in report.results for path in result.one_gpu_programs if path in report.files]
    if scripts and all(finding.severity is Severity.NOTE for finding in report.findings):
        lines.append("This project trains on one GPU.")
        steps.append((_migration_of(scripts), "previews its conversion to several"))
    width = max((len(command) for command, _ in steps), default=0)
    lines += [f"  {style.cyan(command.ljust(width))}  {purpose}" for command, purpose in steps]
    return "".join(f"{line}\n" for line in lines)


def of_fixes(codes_by_path: Mapping[str, Sequence[str]], style: Style, verb: str = "Fixed") -> str:
    total = sum(map(len, codes_by_path.values()))
    if not total:
        return "Nothing to fix.\n"
    lines = [style.bold(style.green(f"{verb} {count(total, 'finding')} in {count(len(codes_by_path), 'file')}:"))]
    for path, codes in codes_by_path.items():
        tally = ", ".join(f"{number} {code}" for code, number in sorted(Counter(codes).items()))
        lines.append(f"  - {printable(display_path(path))}: {tally or 'part of a fix in another file'}")
    return "".join(f"{line}\n" for line in lines)


def _totals(report: Report, style: Style, after_fix: bool) -> str:
    checked = count(len(report.files), "file")
    if not report.findings:
        return style.bold(style.green(f"No {'new ' if report.baselined else ''}findings in {checked}."))
    totals = Counter(finding.severity for finding in report.findings)
    *others, last = [style.severity(level, count(totals[level], level.value)) for level in Severity if totals[level]]
    listed = f"{', '.join(others)} and {last}" if others else last
    affected = len({finding.location.path for finding in report.findings})
    where = checked if affected == len(report.files) else f"{affected:,} of {checked}"
    return f"{'Left:' if after_fix else 'Found'} {listed} in {where}."


def _next_steps(report: Report, paths: Sequence[str], flags: Sequence[str], after_fix: bool) -> list[tuple[str, str]]:
    if not report.findings:
        return []
    import shlex

    typed = "" if list(paths) == ["."] else shlex.join(map(as_argument, paths))
    words = ["gpulint fix", typed if len(typed) <= _MOST_PATH_CHARACTERS else "PATH ...", shlex.join(flags)]
    fix = printable(" ".join(filter(None, words)))
    fixes = Counter(finding.fix.safety for finding in report.findings if finding.fix)
    steps = []
    if fixes[Safety.SAFE] and not after_fix:
        steps.append((fix, f"applies {count(fixes[Safety.SAFE], 'safe fix')}"))
    if fixes[Safety.UNSAFE]:
        steps.append((f"{fix} --unsafe-fixes --diff", f"previews {count(fixes[Safety.UNSAFE], 'unsafe fix')}"))
    worst = min(report.findings, key=lambda finding: list(Severity).index(finding.severity))
    return [*steps, (f"gpulint explain {worst.code}", "says why, with an example")]


def _migration_of(scripts: Sequence[str]) -> str:
    import shlex

    script = min(map(display_path, scripts), key=lambda path: (path.count("/"), "train" not in path, path))
    return printable(f"gpulint migrate --diff {shlex.quote(as_argument(script))}")

"""The line at the end of pytest's report, which tells how much the passes are worth."""

import pytest

from gpulint.report.text import count


def of_tests(reports: list[pytest.TestReport]) -> str:
    runs = [vars(report)["gpulint"] for report in reports if not report.skipped or hasattr(report, "wasxfail")]
    backends = " and ".join(sorted({vars(report)["gpulint"]["backend"] for report in reports}))
    several, one = sum(run["busy"] > 1 for run in runs), sum(run["busy"] == 1 for run in runs)
    use = f"{several} used several GPUs, {one} one, and {len(runs) - several - one} none"
    hidden = sum(run["hidden"] for run in runs)
    hiding = f" Settings or comments hide {count(hidden, 'failure')}." if hidden else ""
    return f"gpulint: {count(len(runs), 'test')} ran on {backends}: {use}.{hiding}"

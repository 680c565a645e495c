"""The work grows in step with the code. Calls are counted, since times vary."""

import threading
from itertools import count

from gpulint.engine import Options, Workspace
from tests.benchmarks.speed import IMPORTS, PROGRAM


def calls_to_check(programs, folder):
    (folder / "many.py").write_text(IMPORTS + "".join(PROGRAM.format(n=number) for number in range(programs)))
    calls = count()
    threading.setprofile(lambda *event: next(calls))  # the analysis has a thread of its own
    try:
        assert len(Workspace().check([str(folder)], Options(cache=False)).findings) >= programs
    finally:
        threading.setprofile(None)
    return next(calls)


def test_four_times_the_models_cost_four_times_the_calls(tmp_path):
    _, few, many = (calls_to_check(each, tmp_path) for each in (1, 10, 40))
    assert 3 < many / few < 4.3

"""Comparing the ranks' events, in orders that real runs produce only by chance."""

import itertools

import pytest

from gpulint.verify.events import (
    Batch,
    Collective,
    Crash,
    Failure,
    FileUsed,
    GivingUp,
    Replication,
    TorchImported,
    Update,
)
from gpulint.verify.invariants.health import Health
from gpulint.verify.judging import judge
from gpulint.verify.launching.supervisor import Launch
from gpulint.verify.record import Record
from gpulint.verify.runtime.settings import Settings


def call(rank, operation, group="world", members=(0, 1), line=None, **details):
    site = ("train.py", line or rank + 1)
    return Collective(rank, "job", group, list(members), rank, operation, site, None, **details)


def failures(*events):
    """An int is a rank that finishes."""
    health = Health()
    for event in (call(0, "init_process_group"), call(1, "init_process_group"), *events):
        (health.collectives.depart if isinstance(event, int) else health.add)(event)
    health.collectives.declare_deadlock()
    return health.failures({}, is_complete=True)


def interleavings(first, second):
    for slots in itertools.combinations(range(len(first) + len(second)), len(first)):
        sources = iter(second), iter(first)
        yield [next(sources[position in slots]) for position in range(len(first) + len(second))]


def step(rank, before=1.0, gradient=1.0, after=2.0, basis="strategy", rate=0.1, batch=None, **details):
    """Of a model with one weight."""
    cause = Failure("GPU209", "", "", None) if basis == "assumed" else None
    kind = Replication([0, 1], [0, 1], [0, 1], basis, cause)
    sketches = ([(value, abs(value))] for value in (before, gradient, after))
    data = Batch(loaded=(rank + 1.0 if batch is None else batch, 1.0), is_fed_whole=True)
    return Update(rank, "job", rank, "", 1, 1, None, ["w"], [kind], [0], *sketches, [rate], data, **details)


def use(rank, action="save", path="model.pt", machine=0):
    return FileUsed(rank, action, path, ("train.py", 1), machine)


def drifting(rank, **details):
    return step(rank, gradient=1.0 + rank, after=2.0 + rank, basis="assumed", **details)


NAN = float("nan")
CASES = {
    "same order": ([call(0, "all_reduce"), call(0, "barrier"), 0], [call(1, "all_reduce"), call(1, "barrier"), 1], []),
    "other order": ([call(0, "all_reduce")], [call(1, "barrier")], ["GPU401"]),
    "other size": ([call(0, "gather", payload="1")], [call(1, "gather", payload="2")], ["GPU401"]),
    "other root": ([call(0, "broadcast", peer=0)], [call(1, "broadcast", peer=1)], ["GPU401"]),
    "abandoned": ([call(0, "barrier")], [1], ["GPU401"]),
    "merely slow": ([call(0, "barrier")], [], []),
    "subgroup": ([call(0, "barrier", "leaders", [0]), 0], [1], []),
    "two groups crossed": ([call(0, "barrier", "one")], [call(1, "barrier", "other")], ["GPU401"]),
    "message": ([call(0, "send", peer=1), 0], [call(1, "recv", peer=0), 1], []),
    "message from anyone": ([call(0, "send", peer=1), 0], [call(1, "recv"), 1], []),
    "both receive": ([call(0, "recv", peer=1)], [call(1, "recv", peer=0)], ["GPU401"]),
    "one card": ([call(0, "gather", card="7")], [call(1, "gather", card="7")], ["GPU304"]),
    "two cards": ([call(0, "gather", card="7")], [call(1, "gather", card="8")], []),
    "other size in one line": (
        [call(0, "gather", line=5, payload="1")],
        [call(1, "gather", line=5, payload="2")],
        ["GPU408"],
    ),
    "both send": ([call(0, "send", peer=1)], [call(1, "send", peer=0)], ["GPU408"]),
    "weights agree": ([step(0)], [step(1)], []),
    "weights round": ([step(0)], [step(1, after=2.0000001)], []),
    "weights overflow": ([step(0, 1, NAN, NAN, batch=NAN)], [step(1, 1, NAN, NAN, batch=NAN)], []),
    "tiny step on another gradient": ([step(0)], [step(1, gradient=3.0, after=2.0000001)], ["GPU209"]),
    "other start": ([step(0)], [step(1, before=5.0, after=6.0)], ["GPU410"]),
    "other rate": ([step(0)], [step(1, rate=0.2, after=3.0)], ["GPU411"]),
    "other state": ([step(0)], [step(1, after=3.0)], ["GPU406"]),
    "never averaged": ([drifting(0)], [drifting(1)], ["GPU209"]),
    "local SGD": ([drifting(0), drifting(0, before=2.5)], [drifting(1), drifting(1, before=2.5)], []),
    "overwritten": ([drifting(0), drifting(0, before=2.0)], [drifting(1), drifting(1, before=2.0)], ["GPU209"]),
    "stages": ([drifting(0, activations=["send"])], [drifting(1, activations=["recv"])], []),
    "an extra step": ([step(0, after=9.0), call(0, "barrier"), step(0)], [call(1, "barrier"), step(1)], []),
    "same batch": ([step(0, batch=1.0)], [step(1, batch=1.0)], ["GPU402"]),
    "same batch by chance": ([step(0, batch=1.0), step(0)], [step(1, batch=1.0), step(1)], []),
    "one file": ([use(0)], [use(1)], ["GPU403"]),
    "one file on two machines": ([use(0)], [use(1, machine=1)], []),
    "own files": ([use(0), use(0)], [use(1, path="other.pt")], []),
    "one file in turn": ([use(0), call(0, "barrier")], [call(1, "barrier"), use(1)], []),
    "read too early": ([use(0)], [use(1, "read")], ["GPU407"]),
    "read after polling": ([use(0)], [use(1, "wait"), use(1, "read")], []),
    "read after a message": ([use(0), call(0, "send", peer=1)], [call(1, "recv", peer=0), use(1, "read")], []),
}


@pytest.mark.parametrize(("first", "second", "expected"), CASES.values(), ids=CASES)
def test_the_outcome_does_not_depend_on_timing(first, second, expected):
    for events in interleavings(first, second):
        assert [failure.code for failure in failures(*events)] == expected, events


@pytest.mark.parametrize("guilty", [0, 1])
def test_the_headline_is_the_line_of_the_rank_that_strays(guilty):
    in_step = [call(rank, "all_reduce", line=10) for rank in (0, 1)]
    (failure,) = failures(*in_step, call(guilty, "broadcast", line=20), call(1 - guilty, "all_reduce", line=10))
    assert failure.site == ("train.py", 20)


def test_a_rank_that_raised_is_the_reason_although_the_program_caught_it():
    record = Record()
    for event in (TorchImported(0, "cpu", "2.13.0"), call(0, "init_process_group"), call(1, "init_process_group")):
        record.add(event)
    record.add(GivingUp(0, Crash("RuntimeError: Connection closed by peer", ("train.py", 3), None, None, "echo")))
    record.add(GivingUp(1, Crash("KeyError: 'loss'", ("train.py", 7), None, None, "")))
    record.status = 0
    check = judge("python train.py", record, Launch(Settings(), 1))
    assert (check.status, check.site) == ("not-run", ("train.py", 7))
    assert check.reason.endswith("a rank raised KeyError: 'loss'")

"""Comparing the ranks' events, in orders that real runs produce only by chance."""

import itertools

import pytest

from gpulint.verify.events import Collective, Gradients, Saved
from gpulint.verify.ranks import Ranks


def call(rank, operation, group="world", members=(0, 1), **details):
    return Collective(rank, "job", group, list(members), rank, operation, ("train.py", rank + 1), None, **details)


def codes(*events):
    """An int is a rank that finishes."""
    ranks = Ranks()
    handlers = {Collective: ranks.add, Gradients: ranks.add_gradients, Saved: ranks.add_save, int: ranks.depart}
    for event in (call(0, "init_process_group"), call(1, "init_process_group"), *events):
        handlers[type(event)](event)
    ranks.declare_deadlock()
    return [failure.code for failure in ranks.failures]


def interleavings(first, second):
    for slots in itertools.combinations(range(len(first) + len(second)), len(first)):
        sources = iter(second), iter(first)
        yield [next(sources[position in slots]) for position in range(len(first) + len(second))]


def gradients(rank, size):
    return Gradients(rank, "step 1", rank, 1, size, ("train.py", 1), None, None, None)


def save(rank, path="model.pt"):
    return Saved(rank, path, ("train.py", 1))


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
    "gradients differ": ([gradients(0, "1.0")], [gradients(1, "1.1")], ["GPU201"]),
    "gradients round": ([gradients(0, "1.0")], [gradients(1, "1.000001")], []),
    "gradients overflow": ([gradients(0, "nan")], [gradients(1, "nan")], []),
    "one file": ([save(0)], [save(1)], ["GPU403"]),
    "own files": ([save(0), save(0)], [save(1, "other.pt")], []),
    "one file in turn": ([save(0), call(0, "barrier")], [call(1, "barrier"), save(1)], []),
}


@pytest.mark.parametrize(("first", "second", "expected"), CASES.values(), ids=CASES)
def test_the_outcome_does_not_depend_on_timing(first, second, expected):
    for events in interleavings(first, second):
        assert codes(*events) == expected, events

"""Our tables of functions that use the disk, against those that are installed."""

from inspect import signature
from pathlib import Path
from pkgutil import resolve_name

import pytest

from gpulint.libraries import python

ARGUMENTS = [
    *((name, *path) for name, path in python.FILE_WRITERS.items()),
    *((name, 0, keyword) for name, keyword in python.FILE_READERS.items()),
    *((name, *row[:2]) for name, row in (python.PATH_CREATORS | python.PATH_REMOVERS).items()),
    *((name, *row[2:]) for name, row in (python.PATH_CREATORS | python.PATH_REMOVERS).items() if row[3]),
]


@pytest.mark.parametrize(("name", "position", "keyword"), ARGUMENTS)
def test_where_an_argument_stands(name, position, keyword):
    pytest.importorskip(name.partition(".")[0])
    try:
        parameters = list(signature(resolve_name(name)).parameters)
    except ValueError:
        pytest.skip("it is compiled and has no signature")
    assert parameters[position] == keyword


def test_the_methods_are_a_paths_and_not_a_strings():
    assert set(dir(Path)) - set(dir(str)) >= python.PATH_METHODS

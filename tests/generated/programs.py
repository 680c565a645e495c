"""Composes a working PyTorch program from a seed.

Its `main.py` leaves a model in `net`, and all that it computed in `results`.
"""

from typing import NamedTuple

from tests.generated import batches, layers, layout, scripts, steps, wrappers
from tests.generated.draft import Draft


class Program(NamedTuple):
    seed: int
    files: dict[str, str]
    command_lines: list[list[str]]
    """Arguments with which it works."""
    ingredients: list[str]
    traps: list[str]
    """The ingredients that make a tempting fix wrong."""

    def describe(self):
        return [
            f"ingredients: {'; '.join(dict.fromkeys(self.ingredients))}",
            f"traps: {'; '.join(dict.fromkeys(self.traps)) or 'none'}",
        ]


def generate(seed):
    draft = Draft(seed)
    scripts.choose_setting(draft)
    batches.add_arrival(draft)
    order = [layers.linear, *[steps.add_step] * draft.any_of(1, 2, 2, 3)]
    draft.chance.shuffle(order)
    for add in order:
        add(draft)
    batches.add_return(draft)
    wrappers.add_read(draft)
    scripts.add_handling(draft)
    files = layout.files_of(draft)
    return Program(seed, files, _command_lines(draft), draft.ingredients, draft.traps)


def _command_lines(draft):
    """Each option that works is on in one run and off in the other."""
    options = [f"--{name}" for name, works in draft.flags.items() if works]
    some = [option for option in options if draft.maybe()]
    return [some, [option for option in options if option not in some]] if options else [[]]

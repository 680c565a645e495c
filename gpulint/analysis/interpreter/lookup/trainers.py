"""The attributes of the transformers `Trainer`, of its arguments and of its state."""

from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Count, Rank, RankTest, Thing, Value, is_unknown
from gpulint.analysis.guesses.ranks import guess
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import transformers
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.transformers import ARGUMENTS, STATE, TRAINER
from gpulint.syntax.sites import Site

_PARTS = {"accelerator": ACCELERATOR, "args": ARGUMENTS, "state": STATE}


def trainer_attribute(flow: Flow, owner: Instance, name: str, site: Site) -> Value | None:
    """None where the ordinary lookup is right."""
    assert owner.slots is not None
    stored = owner.slots.get(name)
    if owner.library == TRAINER:
        if name not in _PARTS or not (stored is None or is_unknown(stored) or stored.is_guessed):
            return None
        part = owner.slots[name] = Instance(flow.journal.new_slots(), library=_PARTS[name], generic=True, maker=owner)
        return part
    if stored is not None:
        return None
    if name in transformers.MAIN_TESTS[owner.library]:
        return RankTest(site, transformers.MAIN_TESTS[owner.library][name], main=True)
    if owner.library == STATE:
        return None
    if name in transformers.RANKS:
        return Rank(transformers.RANKS[name], site)
    if name == "world_size":
        return Count()
    option = Thing(from_outside=True, marks=frozenset({Mark(Trait.OPTION, site, name)}))
    return guess(name, site.module, site.node) or owner.slots.setdefault(name, option)

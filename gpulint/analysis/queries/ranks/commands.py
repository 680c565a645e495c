"""What answer a launch's command line gives to a test of an option."""

from gpulint.analysis.guesses.names import holds_options
from gpulint.semantic.scopes import uses_of
from gpulint.source.launches import Settings, plain_word
from gpulint.source.shell import UNKNOWN
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_NEGATING = ("!=", "not in", "is")
OFF = ("false", "0", "none", "null", "no", "off", "")


def may_give(settings: Settings, site: Site, holds: bool) -> bool | None:
    """Whether the command line may give a test this answer. None where it leaves that to a default."""
    test = site.node
    if isinstance(test, nodes.Unary) and test.operator == "not":
        return may_give(settings, site.at(test.operand), not holds)
    if not isinstance(test, nodes.Compare):
        return _may_set_flag(settings, site, holds)
    subject, other = site.at(test.operands[0]), test.operands[-1]
    holds = holds is not (test.operators[0] in _NEGATING)
    if test.operators[0] not in ("==", "!=", "in", "not in"):
        return _may_set_flag(settings, subject, holds)
    wanted = {plain_word(str(each.value)) for each in nodes.walk(other) if isinstance(each, nodes.Constant)}
    given = _given_for(settings, subject)
    if not wanted or any(UNKNOWN in each for each in given):
        return bool(given) or None
    if any(value in wanted for name, value in settings if not name or value in given):
        return holds
    return False if holds else bool(given) or None


def _may_set_flag(settings: Settings, flag: Site, holds: bool) -> bool:
    if holds:
        return any(each not in OFF for each in _given_for(settings, flag))
    return not any(name == plain_word(nodes.last_name(flag.node)) and value not in OFF for name, value in settings)


def _given_for(settings: Settings, subject: Site) -> list[str]:
    """A flag may be shorter than the name that the code reads, as `-e` is, or longer, as `--no-train` is."""
    uses = uses_of(subject)
    read = [plain_word(each) for each in (*uses.words, *uses.strings) if not holds_options(each)]
    return [
        value for name, value in settings if name and any(each.startswith(name) or name.endswith(each) for each in read)
    ]

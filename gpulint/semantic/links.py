"""How a module brings other code into its process."""

import re
import sys
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpulint.libraries.loading import DOTTED_LOADERS, LOADERS
from gpulint.semantic.scopes import scope_of
from gpulint.semantic.uses import mentions_in
from gpulint.source.magics import Command
from gpulint.syntax import nodes


class Links(Struct, frozen=True, array_like=True, gc=False):
    imports: tuple[str, ...] = ()
    """Dotted, with leading dots if relative. The last part may be a member of the module."""
    is_script: bool = False
    loads_by_name: bool = False
    hints: tuple[str, ...] = ()
    """If it does, the words in its strings."""


def links_of(module: nodes.Module) -> Links:
    scope = scope_of(module)
    uses = scope.everything
    parts = [module.mentions, *(part for each in scope.definitions for part in mentions_in(each))]
    aliases = (each for part in parts for each in part.imports)
    loads_by_name = not LOADERS.isdisjoint(uses.words) or any(each.endswith(DOTTED_LOADERS) for each in uses.calls)
    return Links(
        distinct_imports(max(each.target, each.loads, key=len) for each in aliases),
        "__main__" in scope.top_level.strings,
        loads_by_name,
        _hints_in(uses.strings) if loads_by_name else (),
    )


def with_magics(links: Links, commands: Iterable[Command]) -> Links:
    """`%run` loads a file into the notebook's own process."""
    runs = [each.text for each in commands if not each.is_shell and each.text.startswith("run ")]
    return replace(links, loads_by_name=True, hints=_hints_in([*links.hints, *runs])) if runs else links


def distinct_imports(names: Iterable[str]) -> tuple[str, ...]:
    """Without the standard modules, whose bare names never mean a file of the project."""
    return tuple(sorted(set(names) - sys.stdlib_module_names))


def _hints_in(strings: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({word for each in strings for word in re.findall(r"[\w-]+", each)}))

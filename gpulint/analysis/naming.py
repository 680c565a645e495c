"""Values guessed from names, for where the flow of values ends."""

import re
from functools import cache

from gpulint.analysis.flow import Flow
from gpulint.analysis.searching import occurs
from gpulint.analysis.values import Count, Instance, Likely, Rank, RankTest, Value
from gpulint.knowledge import conventions, frameworks
from gpulint.knowledge.distributed import Scope
from gpulint.syntax import nodes

_OBJECTS = {"accelerator": frameworks.ACCELERATOR, "fabric": frameworks.FABRIC, "trainer": frameworks.TRAINER}
_IMPORTS_LIGHTNING = re.compile(r"(import|from) (pytorch_)?lightning\b")


@cache
def _meaning(name: str) -> str | None:
    name = name.lstrip("_").lower()
    if name in conventions.RANK_NAMES:
        return "rank"
    if conventions.MAIN_PROCESS_TEST.fullmatch(name):
        return "main"
    if conventions.MULTI_GPU_FLAG.fullmatch(name):
        return "flag"
    if name in conventions.GPU_COUNTS:
        return "count"
    return "object" if name in _OBJECTS else None


def by_convention(flow: Flow, name: str, node: nodes.Node) -> Value | None:
    meaning = _meaning(name)
    if meaning is None:
        return None
    name = name.lstrip("_").lower()
    if meaning == "rank":
        return Rank(conventions.RANK_NAMES[name], flow.site(node))
    if meaning == "main":
        return RankTest(flow.site(node), Scope.LOCAL if "local" in name else Scope.GLOBAL, main=True)
    if meaning == "object":
        if name == "trainer" and not occurs(_IMPORTS_LIGHTNING, flow.frame.namespace.module.text):
            return None
        return Instance(library=_OBJECTS[name], generic=True, slots=flow.slots())
    return Likely(True) if meaning == "flag" else Count()


def configured_test(flow: Flow, node: nodes.Node) -> RankTest | None:
    """The project's own main-process test, which outranks whatever its code seems to do."""
    if not flow.main_process_tests or nodes.last_name(node) not in flow.main_process_tests:
        return None
    return RankTest(flow.site(node), Scope.GLOBAL, main=True)

"""Fabric's methods that stand for a function of Lightning's."""

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Library, Value
from gpulint.analysis.interpreter.apis.table import method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.lightning import FABRIC


@method(FABRIC, "seed_everything")
def _seed(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    return flow.call(Library(f"lightning.{name}"), call)

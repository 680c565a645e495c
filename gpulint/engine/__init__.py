"""From paths to findings. Importing this package loads neither libcst nor the analysis."""

from gpulint.engine.options import Options, Progress
from gpulint.engine.reparsing import why_unreadable
from gpulint.engine.results import Result
from gpulint.engine.workspace import Overlay, Workspace

__all__ = ["Options", "Overlay", "Progress", "Result", "Workspace", "why_unreadable"]

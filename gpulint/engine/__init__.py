"""From paths to findings. Importing this package loads neither libcst nor the analysis."""

from gpulint.engine.checking import Result, check
from gpulint.engine.options import Options, Progress
from gpulint.engine.reparsing import still_parses

__all__ = ["Options", "Progress", "Result", "check", "still_parses"]

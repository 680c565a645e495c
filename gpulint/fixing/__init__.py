"""Works out what `gpulint fix` changes. It writes nothing."""

from gpulint.fixing.planner import Planner
from gpulint.fixing.plans import AppliedFix, FileChange, Origin, Plan

__all__ = ["AppliedFix", "FileChange", "Origin", "Plan", "Planner"]

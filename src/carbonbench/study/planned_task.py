"""Moved to carbonbench.study.plan."""

from carbonbench.study.plan import PlannedTask

__all__ = ["PlannedTask"]

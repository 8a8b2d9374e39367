"""Moved to carbonbench.study.data_checks."""

from carbonbench.study.data_checks import plan_tasks

__all__ = ["plan_tasks"]

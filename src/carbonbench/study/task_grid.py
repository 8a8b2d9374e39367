"""Moved to carbonbench.study.grid."""

from carbonbench.study.grid import expand_task, task_place

__all__ = ["expand_task", "task_place"]

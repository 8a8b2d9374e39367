"""Moved to carbonbench.harness.jobs.gateway."""

from carbonbench.harness.jobs.gateway import Gateway as Switchboard
from carbonbench.harness.jobs.gateway import connect_for_export

__all__ = ["Switchboard", "connect_for_export"]

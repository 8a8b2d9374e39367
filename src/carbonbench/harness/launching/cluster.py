"""What is checked before jobs go to a cluster."""

import re
import shutil
import subprocess
import sys
from typing import Any

from carbonbench.core import events
from carbonbench.core.errors import UserError
from carbonbench.metering.settings import Hardware


def check_cluster(executor_settings: Any, hardware: Hardware) -> None:
    if re.search(r"""[\s'"$]""", sys.executable):
        raise UserError(
            "Snakemake does not quote Python's path in the commands that it submits.",
            "Install CarbonBench under a path without spaces, quotes or $.",
            sys.executable,
        )
    if getattr(executor_settings, "status_command", None) == "sacct" and shutil.which("sacct"):
        _check_accounting()
    events.note("Jobs go to the cluster's queue, and report here once they start.")
    if not hardware.cpu_model:
        events.note(
            "The study declares no hardware.cpu_model, so it is for this machine's hardware, "
            "and a job that lands on other hardware will refuse to run."
        )


def _check_accounting() -> None:
    """The SLURM plugin uses `sacct` wherever it is installed, and waits for ever if it fails."""
    asked = subprocess.run(["sacct", "--allocations"], capture_output=True, text=True)
    if asked.returncode:
        raise UserError(
            f"`sacct` fails here ({asked.stderr.strip()}), so no job would be seen to end.",
            "Add `--slurm-status-command squeue` after the profile.",
        )

"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.harness.jobs.variables import REMEASURE, RETRY_FAILED

Config = Annotated[
    Path | None, typer.Argument(help="The study. Default: config/config.yaml, the quick start.")
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed episodes again.")]
Remeasure = Annotated[
    bool, typer.Option("--remeasure", help="Discard this study's shards, and run them afresh.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def redo_mode(retry_failed: bool, remeasure: bool) -> str | None:
    return REMEASURE if remeasure else RETRY_FAILED if retry_failed else None

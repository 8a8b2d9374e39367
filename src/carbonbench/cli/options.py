"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.harness.jobs.variables import REMEASURE, RETRY_FAILED

_IF_SEVERAL = "Needed if there are several."

Config = Annotated[
    Path | None,
    typer.Argument(
        metavar="CONFIG",
        help="A study's file, or suite/v1. Default: config/config.yaml, the quick start.",
    ),
]
Results = Annotated[
    Path, typer.Argument(metavar="DIR", help="A results folder, or the file of its study.")
]
Task = Annotated[str | None, typer.Option(metavar="NAME", help=f"A task. {_IF_SEVERAL}")]
Method = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"A method or a gate. {_IF_SEVERAL}")
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Run failed trainings and episodes again.")
]
Remeasure = Annotated[
    bool, typer.Option("--remeasure", help="Discard this study's results, and run it afresh.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def redo_mode(retry_failed: bool, remeasure: bool) -> str | None:
    return REMEASURE if remeasure else RETRY_FAILED if retry_failed else None

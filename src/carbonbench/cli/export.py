"""`carbonbench export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from carbonbench.core.text import printable

_ONE = "Needed if there are several."


def export(
    study: Annotated[Path, typer.Argument(help="A study's results folder, or its config.")],
    out: Annotated[Path, typer.Option(help="A new folder, or an earlier export to replace.")],
    method: Annotated[str | None, typer.Option(help=f"A method or a gate. {_ONE}")] = None,
    config: Annotated[str | None, typer.Option(help=f"As the tables label it. {_ONE}")] = None,
    task: Annotated[str | None, typer.Option(help=_ONE)] = None,
    shots: Annotated[
        int | None, typer.Option(min=1, help="Fit on at most this many rows of a class.")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, or the study's if it is here.")] = "auto",
    hold_out: Annotated[
        bool | None,
        typer.Option(
            help="Predict held-out rows, to calibrate the probabilities. By default it does, "
            "unless that would send requests to a hosted model.",
        ),
    ] = None,
    with_backbone: Annotated[
        bool, typer.Option("--with-backbone", help="Copy a hub model in, to load it offline.")
    ] = False,
    keep_examples: Annotated[
        bool, typer.Option("--keep-examples", help="Store the state whole, examples and all.")
    ] = False,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Go on if the data or code changed since.")
    ] = False,
) -> None:
    """Fit one config on all rows, and write a folder that `carbonbench.load` predicts from."""
    from carbonbench.audit.episode_view import results_folder
    from carbonbench.deploy import exporting, wording

    options = exporting.Options(
        shots=shots,
        device=device,
        hold_out=hold_out,
        with_backbone=with_backbone,
        keep_examples=keep_examples,
        allow_changes=allow_changes,
        tell=lambda step: print(printable(step), file=sys.stderr, flush=True),
    )
    manifest = exporting.export(results_folder(study), method, out, config, task, options)
    for line in wording.summary(manifest):
        print(printable(line))
    print(printable(f"\nUse it with: {wording.loading(manifest, str(out))}.predict([...])"))

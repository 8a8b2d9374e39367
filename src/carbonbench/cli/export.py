"""`carbonbench export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli.options import Method, Results, Task
from carbonbench.cli.paths import results_folder
from carbonbench.core.text import printable


def export(
    results: Results,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier export to replace.")
    ],
    method: Method = None,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL", help="A config, such as steps=2. Needed if there are several."
        ),
    ] = None,
    task: Task = None,
    shots: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Fit this many rows of the largest class, and the same share of the others.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="State its score in this utility. Default: the study's."),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="cpu, cuda, or auto: the study's, if it is here.")
    ] = "auto",
    holdout: Annotated[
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
    """Fit one config on all rows, and save the model.

    `carbonbench.load` predicts from the folder that this writes.
    """
    from carbonbench.deploy import exporting, wording

    options = exporting.Options(
        shots=shots,
        metric=metric,
        device=device,
        holdout=holdout,
        with_backbone=with_backbone,
        keep_examples=keep_examples,
        allow_changes=allow_changes,
        tell=lambda step: print(printable(step), file=sys.stderr, flush=True),
    )
    manifest = exporting.export(results_folder(results), method, out, config, task, options)
    for line in wording.summary(manifest):
        print(printable(line))
    print(printable(f"\nUse it with: {wording.loading(manifest, str(out))}.predict([...])"))

"""`carbonbench export`."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.api.paths import results_folder
from carbonbench.cli.options import Folder, Keep, MaxError, Method, Task, TrustCode, option, switch
from carbonbench.core.text import printable

_SHOTS = "Fit this many rows of the largest class, and the same share of the others."
_HOLDOUT = (
    "Predict held-out rows, to calibrate it. By default it does, unless that would "
    "send requests to a hosted model."
)


def export(
    results: Folder,
    out: Annotated[Path, option("DIR", "A new folder, or an earlier export to replace.")],
    method: Method = None,
    config: Annotated[
        str | None, option("LABEL", "A config, such as steps=2. Needed if there are several.")
    ] = None,
    task: Task = None,
    shots: Annotated[int | None, option("N", _SHOTS, min=1)] = None,
    metric: Annotated[
        str | None, option("NAME", "State its score in this utility. Default: the study's.")
    ] = None,
    runtime: Annotated[
        str | None, option("NAME", "Convert its encoder to onnx or int8, for a portable folder.")
    ] = None,
    keep: Keep = None,
    max_error: MaxError = None,
    device: Annotated[
        str, option("NAME", "cpu, cuda, or auto: the study's, if it is here.")
    ] = "auto",
    holdout: Annotated[bool | None, typer.Option(help=_HOLDOUT)] = None,
    with_backbone: Annotated[
        bool, switch("--with-backbone", "Copy a hub model in, to load it offline.")
    ] = False,
    keep_examples: Annotated[
        bool, switch("--keep-examples", "Store the state whole, examples and all.")
    ] = False,
    allow_changes: Annotated[
        bool, switch("--allow-changes", "Go on if the data or code changed since.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Fit one config on all rows, and save the model.

    `carbonbench.load` predicts from the folder that this writes.
    """
    folder = results_folder(results)
    # `Results.export` runs this in a child, to protect its caller. A command has none.
    from carbonbench.deploy import exporting

    options = exporting.Options(
        shots=shots,
        metric=metric,
        runtime=runtime,
        keep=keep,
        max_error=max_error,
        device=device,
        holdout=holdout,
        with_backbone=with_backbone,
        keep_examples=keep_examples,
        allow_changes=allow_changes,
        trust_code=trust_code,
    )
    manifest = exporting.export(folder, method, out, config, task, options)
    print(manifest)
    if manifest.abstention and (curve := manifest.abstention.curve_lines()):
        print("", *curve, sep="\n")
    print(printable(f"\nUse it with: {manifest.loading(str(out))}.predict([...])"))

"""`carbonbench compare`."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli.options import AsJson
from carbonbench.cli.paths import results_folder


def compare(
    a: Annotated[
        Path, typer.Argument(metavar="A", help="A results folder, or the file of its study.")
    ],
    b: Annotated[Path, typer.Argument(metavar="B", help="The one to set beside it.")],
    as_json: AsJson = False,
) -> None:
    """Set the results of two studies side by side.

    It shows what differs, how ranks change, and paired differences on the episodes in common.
    """
    from carbonbench.audit.compare.comparison import compare as compared
    from carbonbench.cli.comparison import print_comparison

    found = compared(results_folder(a), results_folder(b))
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_comparison(found)

"""`carbonbench compare`."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli.options import AsJson


def compare(
    a: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder, or a copy: A.")],
    b: Annotated[Path, typer.Argument(metavar="DIR", help="The one to set beside it: B.")],
    as_json: AsJson = False,
) -> None:
    """Two studies side by side: what differs, how ranks change, and paired differences."""
    from carbonbench.audit.compare.comparison import compare as compared
    from carbonbench.cli.comparison import print_comparison

    found = compared(a, b)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_comparison(found)

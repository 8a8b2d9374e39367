"""The options by which `init` and `data inspect` say what a study's `dataset` would."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from carbonbench.core.errors import UserError, suggest

if TYPE_CHECKING:
    from carbonbench.data.settings import Dataset

Input = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="COLUMN", help="An input column. Repeat it for several."),
]
Label = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of classes or other targets.")
]
Classes = Annotated[
    list[str] | None,
    typer.Option("--classes", metavar="NAME", help="A class to keep. Repeat it for each."),
]
Domain = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of domains, or `none`.")
]
Group = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="The column that tells rows which belong together, or `none`."
    ),
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")]
Root = Annotated[
    str | None, typer.Option(metavar="DIR", help="The folder of the files that a table lists.")
]
Family = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="classification, tagging, generation, regression or decision."
    ),
]


@contextmanager
def given_dataset(path: str, family: str | None, **keys: Any) -> Iterator["Dataset"]:
    """Where a message would have the user edit a study, it names the option instead."""
    from carbonbench.data.settings import Dataset
    from carbonbench.episodes.simulator_settings import VECTORS
    from carbonbench.families.registry import FAMILIES

    if not path:
        raise UserError("The path is empty.", "Name a file, a folder or a public data set.")
    readable = [name for name in FAMILIES if name != VECTORS]
    if family and family not in readable:
        raise UserError(f"Unknown family '{family}'.", suggest(family, readable))
    try:
        yield Dataset(path=path, **{key: value for key, value in keys.items() if value})
    except UserError as error:
        in_study = (
            rf"( in the study)?,? as in `dataset: {{path: \.\.\., ({'|'.join(keys)}): (\w+)}}`"
        )
        error.fix = re.sub(in_study, r" with `--\2 \3`", error.fix)
        error.fix = error.fix.replace("in `classes`", "with `--classes` before each")
        error.fix = re.sub(r"`input: \[(.+?)\]`", _as_options, error.fix)
        error.fix = re.sub(rf"`({'|'.join(keys)}): ([^`]+)`", _as_option, error.fix)
        raise


def _as_option(setting: re.Match[str]) -> str:
    return f"`--{setting[1]} {shlex.quote(setting[2])}`"


def _as_options(inputs: re.Match[str]) -> str:
    return f"`{' '.join(f'--input {shlex.quote(name)}' for name in inputs[1].split(', '))}`"

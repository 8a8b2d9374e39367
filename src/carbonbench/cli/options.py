"""Arguments that several commands share."""

import math
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from carbonbench.api.paths import check_study_file
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.text import printable

if TYPE_CHECKING:
    from carbonbench.data.settings import Dataset

STARTER = Path("study.yaml")
_IF_SEVERAL = "Needed if there are several."


def option(metavar: str, help: str, *flag: str, **limits: Any) -> Any:
    return typer.Option(*flag, metavar=metavar, help=help, **limits)


def switch(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


Config = Annotated[
    Path | None,
    argument(
        "CONFIG", "A study's file, or suite/v2. Default: config/config.yaml, the quick start."
    ),
]
Folder = Annotated[Path, argument("DIR", "A results folder, or the file of its study.")]
Task = Annotated[str | None, option("NAME", f"A task. {_IF_SEVERAL}")]
Method = Annotated[str | None, option("NAME", f"A method or a gate. {_IF_SEVERAL}")]
RetryFailed = Annotated[bool, switch("--retry-failed", "Run failed trainings and episodes again.")]
Remeasure = Annotated[
    bool, switch("--remeasure", "Discard this study's results, and run it afresh.")
]
TrustCode = Annotated[
    bool,
    switch("--trust-code", "Let a results folder from elsewhere run its plug-ins."),
]
AsJson = Annotated[bool, switch("--json", "Print JSON.")]
Keep = Annotated[
    float | None, option("SHARE", "The share of in-scope inputs to answer. Default: 0.95.")
]
MaxError = Annotated[
    float | None, option("SHARE", "Answer only where at most this share of answers is wrong.")
]

# By these, `init` and `data inspect` say what a study's `dataset` would.
Input = Annotated[
    list[str] | None, option("COLUMN", "An input column. Repeat it for several.", "--input")
]
Label = Annotated[str | None, option("COLUMN", "The column of classes or other targets.")]
Classes = Annotated[list[str] | None, option("NAME", "A class to keep. Repeat it for each.")]
Domain = Annotated[str | None, option("COLUMN", "The column of domains, or `none`.")]
Group = Annotated[
    str | None, option("COLUMN", "The column that tells rows which belong together, or `none`.")
]
Sheet = Annotated[str | None, option("NAME", "A workbook's sheet.")]
Root = Annotated[str | None, option("DIR", "The folder of the files that a table lists.")]
Family = Annotated[str | None, option("NAME", "The kind of task, such as tagging or regression.")]


def check_config(config: Path | None, trust_code: bool = False) -> None:
    if config:
        check_study_file(config)
        if trust_code:
            from carbonbench.api.running import trust

            for power in trust(config):
                print(printable(power), file=sys.stderr)
    elif STARTER.exists():
        note = f"Note: No study is named, so this is the quick start, and not {STARTER}."
        print(note, file=sys.stderr)


@contextmanager
def given_dataset(path: str, family: str | None, **keys: Any) -> Iterator["Dataset"]:
    """Where a message would have the user edit a study, it names the option instead."""
    from carbonbench.data.loading import pinned
    from carbonbench.data.settings import Dataset
    from carbonbench.families.registry import FAMILIES

    if not path:
        raise UserError("The path is empty.", "Name a file, a folder or a public data set.")
    readable = [name for name, kind in FAMILIES.items() if not kind.simulated_only]
    if family and family not in readable:
        raise UserError(f"Unknown family '{family}'.", suggest(family, readable))
    try:
        yield pinned(Dataset(path=path, **{key: value for key, value in keys.items() if value}))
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


def given_budget(written: list[str] | None) -> dict[str, float]:
    limits: dict[str, float] = {}
    for name, limit in map(_budget, written or []):
        if limits.setdefault(name, limit) != limit:
            raise UserError(f"There are two budgets for '{name}'.", "Keep one of them.")
    return limits


def _budget(written: str) -> tuple[str, float]:
    name, _, number = written.rpartition("=")
    try:
        limit = float(number)
    except ValueError:
        limit = math.nan
    if not (name.strip() and 0 <= limit < math.inf) or "=" in name:
        raise UserError(
            f"The budget '{written}' is not a cost and a number from 0 up.",
            "Write it as --budget joules=5, with no unit, and repeat the option for another cost.",
        )
    return name.strip(), limit

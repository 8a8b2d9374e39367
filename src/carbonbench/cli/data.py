"""`carbonbench data list`, `fetch` and `inspect`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from carbonbench.cli import options
from carbonbench.cli.options import AsJson, argument, option, switch
from carbonbench.cli.terminal import plain_console, print_json, print_table
from carbonbench.core.errors import UserError, listed
from carbonbench.core.text import printable

app = typer.Typer(no_args_is_help=True, help="List, fetch or inspect data sets.")


@app.command("list")
def list_catalogue(as_json: AsJson = False) -> None:
    """List the public data sets that a study can name."""
    from carbonbench.data.public.catalogue import catalogue

    entries = sorted(catalogue().items())
    if as_json:
        print_json([{"name": n, **e.model_dump(exclude={"files", "wheel"})} for n, e in entries])
        return
    rows = []
    for name, entry in entries:
        kinds = [", ".join(dict.fromkeys(of.values())) for of in (entry.inputs, entry.labels)]
        licence = entry.licence.partition(" (")[0] + " *" * ("(" in entry.licence)
        rows.append((name, *kinds, f"{entry.size / 1e6:.1f}", licence, entry.holds))
    print_table(("name", "modality", "families", "MB", "licence", "holds"), rows, whole_names=True)
    print("* With further terms. `carbonbench data inspect NAME` gives them, and the credit.")


@app.command()
def fetch(
    names: Annotated[list[str] | None, argument("NAME", "Names from `data list`.")] = None,
    everything: Annotated[bool, switch("--all", "Fetch the whole catalogue.")] = False,
    mirror: Annotated[
        Path | None, option("DIR", "Also copy the files here, for CARBONBENCH_DATA_MIRROR.")
    ] = None,
) -> None:
    """Download public data sets ahead of a run.

    After an interruption, it goes on from there.
    """
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from carbonbench.api.datasets import files_to_fetch
    from carbonbench.data.public import reading

    if not (names or everything):
        raise UserError("No data set is named.", "Name some from `data list`, or add --all.")
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    for files in files_to_fetch(names):
        name, entry = files.name, files.entry
        with Progress(*columns, console=plain_console(stderr=True), transient=True) as bar:
            on_bytes = partial(bar.advance, bar.add_task(name, total=entry.size))
            if mirror:
                files.fill_mirror(mirror, on_bytes)
            else:
                reading.fetch(files, on_bytes)
        print(f"{name} is ready. Licence: {entry.licence}. Credit: {entry.credit}.")
    if mirror:
        print(f"Where there is no network, set CARBONBENCH_DATA_MIRROR to {mirror.absolute()}")


@app.command()
def inspect(
    path: Annotated[str, argument("PATH", "A name from `data list`, a file or a folder.")],
    inputs: options.Input = None,
    label: options.Label = None,
    classes: options.Classes = None,
    domain: options.Domain = None,
    group: options.Group = None,
    sheet: options.Sheet = None,
    root: options.Root = None,
    family: options.Family = None,
    as_json: AsJson = False,
) -> None:
    """Read data as a study would, and describe what it holds."""
    from carbonbench.api.datasets import describe

    keys = {"input": inputs, "label": label, "classes": classes, "domain": domain, "group": group}
    with options.given_dataset(path, family, **keys, sheet=sheet, root=root) as dataset:
        facts = describe(dataset, family)
    if as_json:
        print_json(facts)
        return
    for key, value in facts.items():
        for line in _lines(key, value) if value else ():
            print(f"{key.replace('_', ' ') + ':':<17} {printable(line)}")


def _lines(key: str, value: Any) -> Iterator[str]:
    from carbonbench.data.summary import spread

    if key in ("columns", "offers"):
        yield "; ".join(f"{role}: {listed(names, 8)}" for role, names in value.items())
    elif key == "characters":
        yield "{least:,} to {most:,} a text, median {median:,.0f}".format(**value)
    elif key == "sample":
        yield from (f"{shown['input']!r:.90} -> {shown['label']!r:.60}" for shown in value)
    elif key == "warnings":
        yield from value
    elif isinstance(value, dict):
        named = [f"{name} ({size:,})" for name, size in sorted(value.items(), key=lambda p: p[1])]
        sizes = "of {least:,} to {most:,} examples".format(**spread(value.values()))
        few = f"{len(value):,}, {sizes}; the smallest: {listed(named)}"
        yield few if len(value) > 12 else listed(named, 12)
    else:
        yield f"{value:,}" if isinstance(value, int) else str(value)

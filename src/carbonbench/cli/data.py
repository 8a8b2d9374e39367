"""`carbonbench data list`, `fetch` and `inspect`."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from carbonbench.cli import data_options as options
from carbonbench.cli.options import AsJson
from carbonbench.cli.terminal import plain_console, plain_table
from carbonbench.core.errors import UserError, listed
from carbonbench.core.text import printable

app = typer.Typer(no_args_is_help=True, help="List, fetch or inspect data sets.")


@app.command("list")
def list_catalogue(as_json: AsJson = False) -> None:
    """List the public data sets that a study can name."""
    from carbonbench.data.public.catalogue import catalogue

    entries = sorted(catalogue().items())
    if as_json:
        facts = [{"name": n, **e.model_dump(exclude={"files", "wheel"})} for n, e in entries]
        print(json.dumps(facts, indent=2))
        return
    table = plain_table("name", "modality", "families", "MB", "licence", "holds")
    table.columns[0].no_wrap = True
    for name, entry in entries:
        kinds = [", ".join(dict.fromkeys(of.values())) for of in (entry.inputs, entry.labels)]
        licence = entry.licence.partition(" (")[0] + " *" * ("(" in entry.licence)
        table.add_row(name, *kinds, f"{entry.size / 1e6:.1f}", licence, entry.holds)
    plain_console().print(table)
    print("* With further terms. `carbonbench data inspect NAME` gives them, and the credit.")


@app.command()
def fetch(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Names from `data list`.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Fetch the whole catalogue.")] = False,
    mirror: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also copy the files here, for CARBONBENCH_DATA_MIRROR."),
    ] = None,
) -> None:
    """Download public data sets ahead of a run.

    After an interruption, it goes on from there.
    """
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from carbonbench.data.public import reading
    from carbonbench.data.public.catalogue import catalogue

    if not (names or everything):
        raise UserError("No data set is named.", "Name some from `data list`, or add --all.")
    chosen = [reading.files_of(name) for name in names or catalogue()]
    chosen += [reading.files_of(f.entry.lists_for) for f in chosen if f.entry.lists_for]
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    for name, files in {files.name: files for files in chosen}.items():
        with Progress(*columns, console=plain_console(stderr=True), transient=True) as bar:
            on_bytes = partial(bar.advance, bar.add_task(name, total=files.entry.size))
            if mirror:
                files.fill_mirror(mirror, on_bytes)
            else:
                reading.fetch(files, on_bytes)
        print(f"{name} is ready. Licence: {files.entry.licence}. Credit: {files.entry.credit}.")
    if mirror:
        print(f"Where there is no network, set CARBONBENCH_DATA_MIRROR to {mirror.absolute()}")


@app.command()
def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A name from `data list`, a file or a folder.")
    ],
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
    from carbonbench.data.examples import content_hash
    from carbonbench.data.loading import credit, load
    from carbonbench.data.public.catalogue import catalogue
    from carbonbench.data.summary import summary

    keys = {"input": inputs, "label": label, "classes": classes, "domain": domain, "group": group}
    with options.given_dataset(path, family, **keys, sheet=sheet, root=root) as dataset:
        data = load(dataset, family)
    facts = {**credit(dataset), **summary(data), "content_hash": content_hash(data.examples)}
    if entry := catalogue().get(path):
        offers = {"input": [*entry.inputs], "label": [*entry.labels], "domain": [*entry.domains]}
        facts |= {"subset": entry.subset, "offers": {k: v for k, v in offers.items() if v}}
    if as_json:
        print(json.dumps(facts, indent=2))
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

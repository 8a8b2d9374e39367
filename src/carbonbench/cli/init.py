"""`carbonbench init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli import data_options as options
from carbonbench.cli.paths import STARTER
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.text import printable


def init(
    data: Annotated[
        str, typer.Option(metavar="PATH", help="Your table or folder, or a name from `data list`.")
    ] = "banking77",
    inputs: options.Input = None,
    label: options.Label = None,
    classes: options.Classes = None,
    domain: options.Domain = None,
    group: options.Group = None,
    sheet: options.Sheet = None,
    root: options.Root = None,
    family: options.Family = None,
    deploy: Annotated[
        bool,
        typer.Option(
            "--deploy",
            help="Choose a model for all your rows and classes, by hold-outs, in place of "
            "comparing methods on few-shot episodes.",
        ),
    ] = False,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = STARTER,
    force: Annotated[bool, typer.Option("--force", help="Replace that file.")] = False,
) -> None:
    """Write a study that fits your data, with comments."""
    from carbonbench.study.starter import starter_study

    if out.is_dir():
        raise UserError("This is a folder.", f"Name a file, such as {out / 'study.yaml'}.", out)
    if out.exists() and not force:
        raise UserError("The file exists.", "Name another with --out, or add --force.", out)
    file = printable(shlex.quote(str(out)))
    keys = {"input": inputs, "label": label, "classes": classes, "domain": domain, "group": group}
    with options.given_dataset(data, family, **keys, sheet=sheet, root=root) as dataset:
        starter = starter_study(dataset, family, deploy, file)
    write_text(out, starter.text)
    print_warnings(starter.warnings)
    print(f"Wrote {out}: {printable(starter.description)}.")
    print(f"Run it with: carbonbench run {file}")
    if deploy:
        folder = shlex.quote(f"results/{starter.name}")
        print(f"Then choose with: carbonbench recommend {folder} --predictions 1000000")
    else:
        print("To choose a model to deploy on all your rows instead, add --deploy --force.")

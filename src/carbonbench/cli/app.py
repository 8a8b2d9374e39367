"""The `carbonbench` command."""

import io
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from carbonbench.cli import data
from carbonbench.cli.analyze import analyze
from carbonbench.cli.check import check
from carbonbench.cli.compare import compare
from carbonbench.cli.doctor import doctor
from carbonbench.cli.export import export
from carbonbench.cli.fit import fit
from carbonbench.cli.gc import gc
from carbonbench.cli.init import init
from carbonbench.cli.plan import plan
from carbonbench.cli.predict import predict
from carbonbench.cli.recommend import recommend
from carbonbench.cli.review import review
from carbonbench.cli.run import RunCommand, run
from carbonbench.cli.show import show
from carbonbench.cli.verify import verify
from carbonbench.core.exits import exit_on_mistake
from carbonbench.core.version import __version__

EXIT_STATUSES = {
    0: "Done, perhaps with warnings.",
    1: "`verify` found a mismatch, `check` found a breach, or something failed for no known cause.",
    2: "A mistake that you can mend. One message on standard error gives its place, cause and fix.",
    130: "Interrupted. The same command resumes.",
}
ENVIRONMENT = {
    "CARBONBENCH_DATA_MIRROR": "A folder of the public data sets, for a machine without a network.",
    "CARBONBENCH_CACHE": "Where data and converted models are kept. Default: your user cache.",
    "CARBONBENCH_POWERCAP": "Where the RAPL counters are. Default: /sys/class/powercap.",
    "HF_HOME": "Where Hugging Face keeps models.",
    "CUDA_VISIBLE_DEVICES": "The GPUs that a study may use, numbered as by nvidia-smi.",
}


def _listed(heading: str, meanings: Mapping[Any, str]) -> str:
    return "\n  ".join([f"\b\n{heading}:", *(f"{name}: {own}" for name, own in meanings.items())])


app = typer.Typer(
    epilog=f"{_listed('Exit status', EXIT_STATUSES)}\n\n{_listed('Environment', ENVIRONMENT)}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # The boxed help shows a switch as if it took a value.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COMMANDS = (
    *(fit, predict, review),
    *(init, plan, run, show, recommend, export, compare, verify, analyze, check, doctor, gc),
)
for command in COMMANDS:
    app.command(cls=RunCommand if command is run else None)(command)
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run few-shot methods on the same episodes, and learn which is best under a budget.

    \b
    For a model:
        carbonbench fit tickets.csv --out model
        carbonbench predict model new.csv --out answers.csv

    \b
    For a study:
        carbonbench init --data tickets.csv
        carbonbench run study.yaml
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' text may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_mistake():
        app(prog_name="carbonbench")

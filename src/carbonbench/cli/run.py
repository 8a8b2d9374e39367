"""`carbonbench run`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.cli.options import Config, Remeasure, RetryFailed, TrustCode, check_config
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.errors import UserError

INTERRUPTED = 130


class RunCommand(TyperCommand):
    def parse_args(self, context: Any, words: list[str]) -> list[str]:
        """Left alone, the parser would take the first word after `--` for a missing CONFIG."""
        cut = words.index("--") if "--" in words else len(words)
        flags = [flag for param in self.get_params(context) for flag in param.opts]
        flags = [flag for flag in flags if flag.startswith("-")]
        for word in words[:cut]:
            if word.startswith("-") and word not in flags:
                raise UserError(
                    f"`run` has no option {word}; its own are {', '.join(flags)}.",
                    "Put Snakemake's after --, as in: carbonbench run study.yaml -- --cores 4",
                )
        context.obj = words[cut + 1 :]
        return super().parse_args(context, words[:cut])


def run(
    context: typer.Context,
    config: Config = None,
    retry_failed: RetryFailed = False,
    remeasure: Remeasure = False,
    trust_code: TrustCode = False,
) -> None:
    """Run a study, reusing finished work.

    The records/config.yaml of a results folder runs that study again, into results/FOLDER-rerun.

    It uses all cores. Arguments after -- go to Snakemake, as in:

    \b
        carbonbench run study.yaml -- --cores 4
        carbonbench run study.yaml -- --profile profiles/slurm
    """
    from carbonbench.api.child import Crash
    from carbonbench.api.running import Workflow, redo_mode

    passed_on: list[str] = context.obj
    if config or not any(word.startswith("--configfile") for word in passed_on):
        check_config(config, trust_code)
    workflow = Workflow(config, passed_on, redo_mode(retry_failed, remeasure))
    try:
        with stopping_on_signals():
            workflow.run()
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: the same command resumes.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    except UserError as error:
        if workflow.results:
            print_results(workflow.results)
        if not isinstance(error, Crash):
            raise
        print(error, file=sys.stderr)
        raise typer.Exit(max(error.status, 1)) from None
    if workflow.results:
        print_results(workflow.results)
    elif not workflow.progress.folder:  # a dry run, or a query
        sys.stderr.write(workflow.log.read_text(errors="replace"))


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):  # A script's `&` ignores the first.
            before = signal.signal(number, signal.default_int_handler)
            handlers.callback(signal.signal, number, before)
        yield


def print_results(results: Path) -> None:
    from carbonbench.results.manifest import Manifest

    print_leaderboard(results)
    print_warnings(Manifest.read(results).warnings)
    print(f"Report: {results / 'report.html'}", flush=True)

"""`carbonbench run`."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from carbonbench.cli.options import Config, Remeasure, RetryFailed, redo_mode
from carbonbench.cli.paths import check_config
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.errors import UserError
from carbonbench.core.exits import MISTAKE

_INTERRUPTED = 130
_NEARLY_FULL_BYTES = 1_000_000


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
) -> None:
    """Run a study, reusing finished work.

    It uses all cores. Arguments after -- go to Snakemake, as in:

    \b
        carbonbench run study.yaml -- --cores 4
        carbonbench run study.yaml -- --profile profiles/slurm
    """
    from carbonbench.cli.progress import RunProgress
    from carbonbench.harness.launching.snakemake_process import SnakemakeProcess

    passed_on: list[str] = context.obj
    if config or not any(word.startswith("--configfile") for word in passed_on):
        check_config(config)
    snakemake = SnakemakeProcess(config, passed_on, redo_mode(retry_failed, remeasure))
    progress = RunProgress()
    with progress.bar:
        status = snakemake.run(progress.handle)
    if snakemake.interrupted:
        print("Stopped. Finished shards are kept: the same command resumes.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED)
    if progress.planned and (progress.started or not status):
        _print_if_finished(**progress.planned)
    elif not (status or progress.mistakes):
        sys.stderr.write(snakemake.log.read_text(errors="replace"))
    if not status:
        return
    for message in progress.mistakes:
        print(f"Error: {message}", file=sys.stderr)
    if progress.mistakes:
        raise typer.Exit(MISTAKE)
    _explain_failure(snakemake.log)
    raise typer.Exit(status if status > 0 else 1)


def _print_if_finished(folder: str, key: str) -> None:
    from carbonbench.harness.launching.stamps import stamp_path

    if stamp_path(results := Path(os.path.relpath(folder)), key, "report").exists():
        print_results(results)


def print_results(results: Path) -> None:
    from carbonbench.analysis.views.advice import recommendations
    from carbonbench.cli.leaderboard import print_leaderboard
    from carbonbench.results.manifest import Manifest

    manifest = Manifest.read(results)
    # A model to deploy has one interval, which is not the leaderboard's.
    if advised := list(recommendations(results, manifest)):
        from carbonbench.cli.recommendation import print_briefly

        print_briefly(advised)
    print_leaderboard(results, leaving_out=[found.tasks[0] for found in advised])
    print_warnings(manifest.warnings)
    if advised:
        print(f"To choose and export: carbonbench recommend {shlex.quote(str(results))}")
    print(f"Report: {results / 'report.html'}", flush=True)


def _explain_failure(log: Path) -> None:
    # A job on a full disk cannot even write down why it failed.
    if shutil.disk_usage(log.parent).free < _NEARLY_FULL_BYTES:
        fix = "Free some space, then run the same command again. Finished work is kept."
        raise UserError("No space left on device.", fix, log.parents[2])
    text = log.read_text(errors="replace")
    if refusals := dict.fromkeys(re.findall(r"sbatch: error: (.+?)'?\.?$", text, re.MULTILINE)):
        raise UserError(
            f"SLURM refused a job: {'; '.join(refusals)}.",
            "Mend the account, partition or resources in your profile or --set-resources.",
            log,
        )
    last_lines = text.splitlines()[-60:]
    print(*last_lines, f"Snakemake failed. Its whole log is {log}", sep="\n", file=sys.stderr)

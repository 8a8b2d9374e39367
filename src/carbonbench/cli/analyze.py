"""`carbonbench analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli.leaderboard import print_leaderboard


def analyze(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG",
            help="A CSV, TSV, JSON Lines or Parquet table with the columns method, episode, "
            "utility and at least one cost. Or a results folder.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A study, or a file that holds `analysis` alone."),
    ] = None,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Write no figures and no page.")
    ] = False,
) -> None:
    """Write the statistics and report for any per-episode log."""
    from carbonbench.api.analyze import analyze as write_results

    write_results(log, out, config, tables_only)
    print_leaderboard(out)
    print(f"Tables: {out / 'tables'}" if tables_only else f"Report: {out / 'report.html'}")

"""`carbonbench analyze`."""

from pathlib import Path
from typing import Annotated

from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.cli.options import argument, option, switch

_LOG = (
    "A CSV, TSV, JSON Lines or Parquet table with the columns method, episode and utility, and "
    "any costs. Or a results folder."
)


def analyze(
    log: Annotated[Path, argument("LOG", _LOG)],
    out: Annotated[Path, option("DIR", "The folder for the results.")],
    config: Annotated[
        Path | None, option("FILE", "A study, or a file that holds `analysis` alone.")
    ] = None,
    tables_only: Annotated[bool, switch("--tables-only", "Write no figures and no page.")] = False,
) -> None:
    """Write the statistics and report for any per-episode log.

    No model runs. From --config it applies `analysis`, `gates`, `track`, `protocol.on_failure`, the
    tasks' weights and the methods' roles. It refuses another utility, carbon factor, price or power
    than the run's, since the log already holds their effect. Change those with `run`.

    It replaces an earlier analysis in --out, and nothing else.
    """
    from carbonbench.api.analyze import analyze as write_results

    write_results(log, out, config, tables_only)
    print_leaderboard(out)
    print(f"Tables: {out / 'tables'}" if tables_only else f"Report: {out / 'report.html'}")

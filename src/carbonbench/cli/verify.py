"""`carbonbench verify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from carbonbench.cli.options import Results
from carbonbench.cli.paths import results_folder
from carbonbench.cli.terminal import plain_console, plain_table
from carbonbench.core.text import printable

if TYPE_CHECKING:
    from carbonbench.audit.costs import Rebased

_MOST_SHOWN = 5
_IDLE = "Also give net Joules with this as the {}'s idle draw."


def verify(
    results: Results,
    idle_gpu: Annotated[
        float | None, typer.Option(min=0, max=10_000, metavar="WATTS", help=_IDLE.format("GPU"))
    ] = None,
    idle_host: Annotated[
        float | None, typer.Option(min=0, max=10_000, metavar="WATTS", help=_IDLE.format("CPU"))
    ] = None,
) -> None:
    """Compute the results again from their raw records.

    It checks hashes, pairing, utilities, costs and every table, and exits with 1 on a mismatch.
    """
    from carbonbench.audit.costs import under_other_idle
    from carbonbench.audit.verify import verify as run_checks
    from carbonbench.metering.settings import IdleWatts

    folder = results_folder(results)
    found = run_checks(folder)
    for check in found.checks:
        count = len(check.mismatches)
        print(f"MISMATCH  {check.name}" if count else f"ok        {check.name}: {check.compared:,}")
        for mismatch in check.mismatches[:_MOST_SHOWN]:
            print(f"            {printable(mismatch)}")
        if count > _MOST_SHOWN:
            print(f"            and {count - _MOST_SHOWN:,} more")
    print("\nNot checked:", *found.unchecked, sep="\n  - ")
    if not found.passed:
        raise typer.Exit(1)
    if idle_gpu is not None or idle_host is not None:
        _print_rebased(under_other_idle(folder, IdleWatts(gpu=idle_gpu, host=idle_host)))


def _print_rebased(configs: list["Rebased"]) -> None:
    table = plain_table("Task", "Method", "Config", "Net J, as logged", "Under this baseline")
    for row in configs:
        names = map(printable, (row.task, row.method, row.config))
        table.add_row(*names, f"{row.logged:.6g}", f"{row.other:.6g}")
    print()
    plain_console().print(table)
    logged = sorted(configs, key=lambda row: (row.task, row.logged))
    same = logged == sorted(logged, key=lambda row: (row.task, row.other))
    print(f"This baseline {'keeps' if same else 'CHANGES'} the order of the configs by energy.")

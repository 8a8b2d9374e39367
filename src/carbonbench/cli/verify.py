"""`carbonbench verify`."""

from typing import Annotated

import typer

from carbonbench.api.paths import results_folder
from carbonbench.cli.options import Folder, option
from carbonbench.cli.terminal import print_table
from carbonbench.core.text import printable

_MOST_SHOWN = 5
_IDLE = "Also give net Joules with this as the {}'s idle draw."
_WATTS = {"min": 0, "max": 10_000}


def verify(
    results: Folder,
    idle_gpu: Annotated[float | None, option("WATTS", _IDLE.format("GPU"), **_WATTS)] = None,
    idle_host: Annotated[float | None, option("WATTS", _IDLE.format("CPU"), **_WATTS)] = None,
) -> None:
    """Compute the results again from their raw records.

    It checks hashes, pairing, utilities, costs and every table, and exits with 1 on a mismatch.
    It lists what it cannot check. Of a folder that another version wrote, it compares the tables
    and columns that both know, less those whose rule has since been corrected.
    """
    from carbonbench.audit.costs import keeps_order, under_other_idle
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
        configs = under_other_idle(folder, IdleWatts(gpu=idle_gpu, host=idle_host))
        print()
        print_table(
            ("Task", "Method", "Config", "Net J, as logged", "Under this baseline"),
            ((c.task, c.method, c.config, f"{c.logged:.6g}", f"{c.other:.6g}") for c in configs),
        )
        does = "keeps" if keeps_order(configs) else "CHANGES"
        print(f"This baseline {does} the order of the configs by energy.")

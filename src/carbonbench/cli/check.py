"""`carbonbench check`."""

from typing import Annotated

import typer

from carbonbench.cli.options import Config, check_config, option
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.text import printable


def check(
    config: Config = None,
    method: Annotated[str | None, option("NAME", "Only this entry of `methods`.")] = None,
) -> None:
    """Check that a method keeps the rules, on two episodes.

    It must be deterministic for a seed, keep nothing from an episode, answer a query without the
    others, leave the backbone unchanged, and have its costs counted. Exits with 1 on a breach.
    """
    check_config(config)
    from carbonbench.api.studies import check_methods

    checks, passed = check_methods(config, method), True
    for label, faults in checks.faults:
        print("FAIL" if faults else "ok  ", printable(label), flush=True)
        for fault in faults:
            print("     ", printable(fault))
        passed = passed and not faults
    print_warnings(checks.warnings)
    raise typer.Exit(int(not passed))

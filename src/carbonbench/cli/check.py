"""`carbonbench check`."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from carbonbench.cli.options import Config
from carbonbench.cli.paths import check_config
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import PACKAGE
from carbonbench.core.text import printable


def check(
    config: Config = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this entry of `methods`.")
    ] = None,
) -> None:
    """Check that a method keeps the rules, on two episodes.

    It must be deterministic for a seed, keep nothing from an episode, answer a query without the
    others, leave the backbone unchanged, and have its costs counted. Exits with 1 on a breach.
    """
    check_config(config)
    from carbonbench.core.store import Store
    from carbonbench.families.base import InvalidPredictions
    from carbonbench.harness.trials.trial import try_config
    from carbonbench.methods.registry import inspect_method
    from carbonbench.study.advice import undeclared
    from carbonbench.study.planner import default_config, make_plan

    store = Store()
    plan = make_plan(config or default_config(), store)
    if method is not None and method not in plan.study.methods:
        raise UserError(f"The study has no method '{method}'.", suggest(method, plan.study.methods))
    passed = True
    for run in plan.runs:
        if run.split != "test" or run.repeat or method not in (None, run.method):
            continue
        try:
            faults = [f"{rule}. {evidence}" for rule, evidence in try_config(plan, run, store)]
        except (UserError, InvalidPredictions) as error:
            faults = [f"It fails. {error}"]
        except Exception as error:  # the method's own, so its author needs to see where
            faults = ["It fails.", *_from_the_method_on(error)]
        print("FAIL" if faults else "ok  ", printable(run.label), flush=True)
        for fault in faults:
            print("     ", printable(fault))
        passed = passed and not faults
    tried = {run.method: run.cell.setup.method for run in plan.runs if method in (None, run.method)}
    print_warnings(undeclared({name: inspect_method(where) for name, where in tried.items()}))
    raise typer.Exit(int(not passed))


def _from_the_method_on(error: Exception) -> list[str]:
    """Its traceback, without the harness's frames that lead to the method."""
    shown = traceback.TracebackException.from_exception(error)
    ours = [Path(frame.filename).is_relative_to(PACKAGE / "harness") for frame in shown.stack]
    if any(ours) and not ours[-1]:
        del shown.stack[: -ours[::-1].index(True)]
    return "".join(shown.format()).splitlines()

"""`carbonbench check`."""

import traceback
from typing import Annotated

import typer

from carbonbench.cli.options import Config
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.text import printable


def check(
    config: Config = None,
    method: Annotated[str | None, typer.Option(help="Only this entry of `methods`.")] = None,
) -> None:
    """Try each config on two episodes, for the rules that a method must keep. Exits 1 on a breach.

    It is deterministic for a seed, nothing survives an episode, a query does not depend on the
    others, the backbone is unchanged, and its costs are counted.
    """
    from carbonbench.core.store import Store
    from carbonbench.families.base import InvalidPredictions
    from carbonbench.harness.trials.trial import try_config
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
        except Exception:  # the method's own, so its author needs to see where
            faults = ["It fails.", *traceback.format_exc().splitlines()]
        print("FAIL" if faults else "ok  ", printable(run.label), flush=True)
        for fault in faults:
            print("     ", printable(fault))
        passed = passed and not faults
    raise typer.Exit(int(not passed))

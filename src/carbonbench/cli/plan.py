"""`carbonbench plan`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from carbonbench.cli.options import AsJson, Config, Remeasure, RetryFailed, redo_mode
from carbonbench.cli.paths import check_config
from carbonbench.cli.terminal import print_warnings

if TYPE_CHECKING:
    from carbonbench.core.store import Store
    from carbonbench.study.plan import Plan


def plan(
    config: Config = None,
    retry_failed: RetryFailed = False,
    remeasure: Remeasure = False,
    half_width: Annotated[
        float,
        typer.Option(
            min=0.001, max=0.5, metavar="X", help="Count the episodes that give a mean +/- X."
        ),
    ] = 0.02,
    gap: Annotated[
        float,
        typer.Option(
            min=0.001, max=0.99, metavar="X", help="Count the episodes that decide a gap of X."
        ),
    ] = 0.1,
    as_json: AsJson = False,
) -> None:
    """Say what would run, at what cost, and how precise it will be.

    It checks the whole study and its data, and runs no model.
    """
    check_config(config)
    from carbonbench.cli import forecasts
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.variables import REMEASURE
    from carbonbench.harness.launching.preparation import shards_to_run, trainings_to_run
    from carbonbench.harness.trials.pilot import pilots
    from carbonbench.study.forecast import forecast, forecast_trainings
    from carbonbench.study.inventory import Inventory
    from carbonbench.study.planner import default_config, make_plan
    from carbonbench.study.precision import expected_precision

    store, redo = Store(), redo_mode(retry_failed, remeasure)
    planned = make_plan(config or default_config(), store)
    inventory = Inventory.take(planned, store)
    again = inventory.summaries.keys() & shards_to_run(inventory, redo)
    runs = forecast(inventory, store, again, f"--{redo}")
    to_train = trainings_to_run(inventory, redo)
    trainings = forecast_trainings(inventory, store, to_train, resumes=redo != REMEASURE)
    hosted = _hosted(planned, store, shards_to_run(inventory, redo))
    precision = expected_precision(planned, pilots(planned, store), half_width, gap)
    warnings = [*planned.warnings, *inventory.warnings(), *planned.advice]
    warnings += planned.suite.cautions if planned.suite else []
    if as_json:
        facts = {
            "runs": list(map(asdict, runs)),
            "trainings": list(map(asdict, trainings)),
            "precision": list(map(asdict, precision)),
            **hosted,
            "sensors": planned.sensors,
            "warnings": warnings,
        }
        print(json.dumps(facts, indent=2))
        return
    forecasts.print_runs(runs)
    forecasts.print_trainings(trainings)
    if hosted:
        forecasts.print_hosted(**hosted["hosted"])
    for part, choice in planned.sensors.items():
        print(f"Sensor for the {part}: {choice}")
    forecasts.print_precision(precision, planned.study.analysis.confidence, half_width, gap)
    print_warnings(warnings)


def _hosted(plan: "Plan", store: "Store", to_run: list[str]) -> dict[str, Any]:
    if not any(run.cell.setup.is_hosted for run in plan.runs):
        return {}
    from carbonbench.harness.jobs.spending import spent_usd
    from carbonbench.harness.trials.hosted_forecast import forecast_hosted

    runs, prices = list(map(asdict, forecast_hosted(plan, store, to_run))), plan.study.prices
    spent, limit = spent_usd(store, plan.study.name), prices and prices.limit_usd
    return {"hosted": {"runs": runs, "spent_usd": spent, "limit_usd": limit}}

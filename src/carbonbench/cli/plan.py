"""`carbonbench plan`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from carbonbench.cli.options import AsJson, Config, Remeasure, RetryFailed, redo_mode
from carbonbench.cli.paths import check_config
from carbonbench.cli.terminal import duration, plain_console, plain_table, print_warnings
from carbonbench.core.text import printable
from carbonbench.report.wording import counted

if TYPE_CHECKING:
    from carbonbench.core.store import Store
    from carbonbench.study.forecast import Forecast, TrainingForecast
    from carbonbench.study.plan import Plan
    from carbonbench.study.precision import Precision

_MOST_ROWS = 100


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
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.variables import REMEASURE
    from carbonbench.harness.launching.preparation import shards_to_run, trainings_to_run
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
    precision = expected_precision(planned, half_width, gap)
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
    _print_runs(runs)
    for training in trainings:
        print(_training_line(training))
    if hosted:
        _print_hosted(**hosted["hosted"])
    for part, choice in planned.sensors.items():
        print(f"Sensor for the {part}: {choice}")
    print(f"\nIntervals to expect, at {planned.study.analysis.confidence * 100:g}% confidence:")
    for task in precision:
        print(_precision_line(task, half_width, gap))
    print_warnings(warnings)


def _print_runs(runs: list["Forecast"]) -> None:
    table = plain_table("Task", "Method", "Config", "Cached", "To run", "Why", "Time", "Energy")
    for run in sorted(runs, key=lambda run: not run.to_run)[:_MOST_ROWS]:
        task = run.task if run.split == "test" else f"{run.task} ({run.split})"
        task += f", repeat {run.repeat}" if run.repeat else ""
        rough = "~" * _is_rough(run)
        time = "unknown" if run.seconds is None else rough + duration(run.seconds)
        energy = "unknown" if run.joules is None else rough + _joules(run.joules)
        pending = [run.reason, time, energy] if run.to_run else []
        table.add_row(
            *map(printable, [task, run.method, run.config, run.cached, run.to_run, *pending])
        )
    plain_console().print(table)
    if len(runs) > _MOST_ROWS:
        print(f"... and {len(runs) - _MOST_ROWS:,} more rows, which --json prints.")
    to_run = sum(run.to_run for run in runs)
    cached = counted(sum(run.cached for run in runs), "shard")
    print(f"\n{cached} cached, {to_run:,} to run. A shard is one job: some episodes of one config.")
    known = [run for run in runs if run.to_run and run.seconds is not None]
    if known:
        seconds, joules = sum(r.seconds or 0 for r in known), sum(r.joules or 0 for r in known)
        legend = " ~ marks a guess from other knobs." * any(map(_is_rough, known))
        print(
            f"From past shards: {duration(seconds)} of jobs, which may run side by side, and "
            f"{_joules(joules)} (modelled), start-up included.{legend}"
        )
    if unknown := to_run - sum(run.to_run for run in known):
        print(
            f"No estimate for {counted(unknown, 'shard')}, since nothing similar has run in this "
            "folder. A run with a few `episodes` gives one."
        )


def _is_rough(run: "Forecast") -> bool:
    return "rough" in (run.evidence or "")


def _hosted(plan: "Plan", store: "Store", to_run: list[str]) -> dict[str, Any]:
    if not any(run.cell.setup.is_hosted for run in plan.runs):
        return {}
    from carbonbench.harness.jobs.spending import spent_usd
    from carbonbench.harness.trials.hosted_forecast import forecast_hosted

    runs, prices = list(map(asdict, forecast_hosted(plan, store, to_run))), plan.study.prices
    spent, limit = spent_usd(store, plan.study.name), prices and prices.limit_usd
    return {"hosted": {"runs": runs, "spent_usd": spent, "limit_usd": limit}}


def _print_hosted(runs: list[dict[str, Any]], spent_usd: float, limit_usd: float | None) -> None:
    print("\nHosted models, before any replies that are kept already:" if runs else "")
    for run in runs[:_MOST_ROWS]:
        line = "unknown, until a few episodes have run"
        if run["requests"] is not None:
            line = f"{run['requests']:,} requests and {_price([run])}, by {run['evidence']}"
        print(f"  {printable(run['label'])}: {line}.")
    priced = [run for run in runs if run["usd_low"] is not None]
    if len(priced) > 1:
        print(f"  In all {_price(priced)}{', for those with a price' * (len(priced) < len(runs))}.")
    spent = f"Spent on priced models so far: {_dollars(spent_usd)}"
    if limit_usd is None:
        print(f"{spent}. `prices.limit_usd` would set a limit.")
    else:
        short = spent_usd + sum(run["usd_high"] for run in priced) > limit_usd
        print(f"{spent}, of a limit of ${limit_usd:g}{', which may stop the run' * short}.")


def _price(runs: list[dict[str, Any]]) -> str:
    if runs[0]["usd_low"] is None:
        return "no declared price"
    ends = (_dollars(sum(run[end] for run in runs)) for end in ("usd_low", "usd_high"))
    return f"about {' to '.join(dict.fromkeys(ends))}"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}"


def _training_line(training: "TrainingForecast") -> str:
    work = "Building" if training.is_index else "Training on dev for"
    line = f"{work} {printable(training.label)}: {training.state}"
    if training.seconds:
        line += f"; in all ~{duration(training.seconds)}"
    return line + (f" and ~{_joules(training.joules)}." if training.joules else ".")


def _joules(joules: float) -> str:
    return f"{joules:,.0f} J" if joules >= 100 else f"{joules:.2g} J"


def _precision_line(task: "Precision", half_width: float, gap: float) -> str:
    return (
        f"  {printable(task.task)}, {counted(task.episodes, 'episode')}, "
        f"{'by its last results' if task.pilot else 'at worst (a first run tells more)'}:\n"
        f"    a config's mean +/- {task.half_width:.3f}, and a method's score +/- "
        f"{task.score_half_width:.3f};\n"
        f"    a mean +/- {half_width:g} takes {task.episodes_for_half_width:,} episodes, and "
        f"deciding a gap of {gap:g} takes {task.episodes_for_gap:,}."
    )

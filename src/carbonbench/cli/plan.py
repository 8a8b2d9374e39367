"""`carbonbench plan`. A large plan is summed up, so that it stays readable."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from carbonbench.analysis.wording import percent
from carbonbench.api.progress import duration
from carbonbench.cli.options import (
    AsJson,
    Config,
    Remeasure,
    RetryFailed,
    TrustCode,
    check_config,
    option,
)
from carbonbench.cli.terminal import print_json, print_table, print_warnings
from carbonbench.core.errors import counted, listed
from carbonbench.core.text import printable

if TYPE_CHECKING:
    from carbonbench.api.studies import HostedSpending
    from carbonbench.harness.trials.hosted_forecast import HostedForecast
    from carbonbench.harness.trials.pilot import Precision
    from carbonbench.study.forecast import Forecast, TrainingForecast

_MOST_ROWS = 40
_MOST_TRAININGS = 8


def plan(
    config: Config = None,
    retry_failed: RetryFailed = False,
    remeasure: Remeasure = False,
    half_width: Annotated[
        float, option("X", "Count the episodes that give a mean +/- X.", min=0.001, max=0.5)
    ] = 0.02,
    gap: Annotated[
        float, option("X", "Count the episodes that decide a gap of X.", min=0.001, max=0.99)
    ] = 0.1,
    as_json: AsJson = False,
    trust_code: TrustCode = False,
) -> None:
    """Say what would run, at what cost, and how precise it will be.

    It checks the whole study and its data, and runs no model. Time and energy are estimated from
    past shards of the same config or, marked ~, of the same method and model. Calls of a backbone
    that configs will share are counted for each, so the sum can be too high. A race is listed up to
    its next round.

    The intervals to expect rest on the study's finished episodes if there are ten or more, and
    otherwise on the widest spread that a utility can have.
    """
    check_config(config, trust_code)
    from carbonbench.api.running import redo_mode
    from carbonbench.api.studies import preview

    found = preview(config, redo_mode(retry_failed, remeasure), half_width, gap)
    if as_json:
        print_json({k: v for k, v in asdict(found).items() if v is not None and k != "confidence"})
        return
    print_runs(found.runs)
    if found.races:
        print(
            f"That is the next round of {printable(listed(found.races))}. A race may add more, "
            "up to its `max`."
        )
    _print_trainings(found.trainings)
    if found.hosted:
        _print_hosted(found.hosted)
    for part, choice in found.sensors.items():
        print(f"Sensor for the {part}: {choice}")
    _print_precision(found.precision, found.confidence, half_width, gap)
    print_warnings(found.warnings)


def print_runs(runs: list[Forecast]) -> None:
    by_method = len(runs) > _MOST_ROWS
    rows: dict[object, list[Forecast]] = defaultdict(list)
    for index, run in enumerate(runs):
        rows[run.method if by_method else index].append(run)
    print_table(
        ("Task", "Method", "Config", "Shards cached", "To run", "Why", "Time", "Energy"),
        map(_row, sorted(rows.values(), key=lambda own: not _to_run(own))),
    )
    if by_method:
        print("--json gives a row for each task and config.")
    cached, to_run = counted(sum(run.cached for run in runs), "shard"), _to_run(runs)
    print(f"\n{cached} cached, {to_run:,} to run. A shard is some episodes of one config.")
    known = [run for run in runs if run.to_run and run.seconds is not None]
    unknown = to_run - _to_run(known)
    if known:
        seconds, joules = sum(r.seconds or 0 for r in known), sum(r.joules or 0 for r in known)
        scope = f", for {_to_run(known):,} of them" * bool(unknown)
        legend = " ~ marks a guess from other knobs." * any(map(_is_rough, known))
        print(
            f"From past shards{scope}: {duration(seconds)} of jobs, which may run side by side, "
            f"and {_joules(joules)} (modelled), start-up included.{legend}"
        )
    if unknown:
        print(
            f"No estimate for {counted(unknown, 'shard')}, since nothing similar has run in this "
            "folder. A run with a few `episodes` gives one."
        )


def _row(runs: list[Forecast]) -> list[object]:
    first, task = runs[0], _one_or_count({run.task for run in runs}, "task")
    if len(runs) == 1:
        task += f" ({first.split})" * (first.split != "test")
        task += f", repeat {first.repeat}" * bool(first.repeat)
    config = _one_or_count({run.config for run in runs}, "config")
    row: list[object] = [task, first.method, config, sum(r.cached for r in runs), _to_run(runs)]
    if pending := [run for run in runs if run.to_run]:
        rough = "~" * any(map(_is_rough, pending))
        row.append(listed(dict.fromkeys(run.reason for run in pending), 2))
        for cost, shown in (("seconds", duration), ("joules", _joules)):
            parts = [getattr(run, cost) for run in pending]
            row.append("unknown" if None in parts else rough + shown(sum(parts)))
    return row


def _one_or_count(names: set[str], noun: str) -> str:
    return min(names) if len(names) == 1 else counted(len(names), noun)


def _to_run(runs: list[Forecast]) -> int:
    return sum(run.to_run for run in runs)


def _is_rough(run: Forecast) -> bool:
    return "rough" in (run.evidence or "")


def _print_trainings(trainings: list[TrainingForecast]) -> None:
    if len(trainings) > _MOST_TRAININGS:
        states = Counter(training.state for training in trainings)
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        print(f"Trainings, indexes and tables: {counts}. The figures above leave them out.")
        return
    for training in trainings:
        is_built = training.is_index or training.is_table or training.is_derived
        work = "Building" if is_built else "Training on dev for"
        line = f"{work} {printable(training.label)}: {training.state}"
        if training.seconds:
            line += f"; in all ~{duration(training.seconds)}"
        print(line + (f" and ~{_joules(training.joules)}." if training.joules else "."))


def _print_precision(
    tasks: list[Precision], confidence: float, half_width: float, gap: float
) -> None:
    print(f"\nIntervals to expect, at {percent(confidence)} confidence:")
    alike: dict[str, list[str]] = defaultdict(list)
    for task in tasks:
        alike[
            f"{counted(task.episodes, 'episode')}, "
            f"{'by its stored results' if task.pilot else 'at worst (a first run tells more)'}:\n"
            f"    a config's mean +/- {task.half_width:.3f}, and a method's best in a budget +/- "
            f"{task.score_half_width:.3f};\n"
            f"    a mean +/- {half_width:g} takes {task.episodes_for_half_width:,} episodes, and "
            f"deciding a gap of {gap:g} takes {task.episodes_for_gap:,}."
        ].append(task.task)
    for expected, names in alike.items():
        print(f"  {printable(listed(names, 10))}, with {expected}")


def _print_hosted(hosted: HostedSpending) -> None:
    runs, limit = hosted.runs, hosted.limit_usd
    print("\nHosted models, before any replies that are kept already:" if runs else "")
    for run in runs[:_MOST_ROWS]:
        line = "unknown, until a few episodes have run"
        if run.requests is not None:
            line = f"{run.requests:,} requests and {_price([run])}, by {run.evidence}"
        print(f"  {printable(run.label)}: {line}.")
    if len(runs) > _MOST_ROWS:
        print(f"  And {len(runs) - _MOST_ROWS:,} more, which --json prints.")
    priced = [run for run in runs if run.usd_low is not None]
    if len(priced) > 1:
        print(f"  In all {_price(priced)}{', for those with a price' * (len(priced) < len(runs))}.")
    spent = f"Spent on priced models so far: {_dollars(hosted.spent_usd)}"
    if limit is None:
        print(f"{spent}. `prices.limit_usd` would set a limit.")
    else:
        short = hosted.spent_usd + sum(run.usd_high or 0 for run in priced) > limit
        print(f"{spent}, of a limit of ${limit:g}{', which may stop the run' * short}.")


def _price(runs: list[HostedForecast]) -> str:
    if runs[0].usd_low is None:
        return "no declared price"
    ends = sum(run.usd_low or 0 for run in runs), sum(run.usd_high or 0 for run in runs)
    return f"about {' to '.join(dict.fromkeys(map(_dollars, ends)))}"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}"


def _joules(joules: float) -> str:
    return f"{joules:,.0f} J" if joules >= 100 else f"{joules:.2g} J"

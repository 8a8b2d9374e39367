"""What a run would do, why, and at what cost by the evidence of past shards."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from carbonbench.core.store import Store
from carbonbench.metering.sensors.base import PARTS
from carbonbench.metering.sensors.model import power_model
from carbonbench.study.data_specs import Span
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan, Run
from carbonbench.study.specs import Training, checkpoint_address
from carbonbench.study.summary import EntrySummary

_EVIDENCE = ("its own shards", "the same config on other episodes", "other knobs (rough)")


@dataclass(frozen=True)
class Forecast:
    task: str
    split: str
    method: str
    config: str
    repeat: int
    cached: int  # shards
    to_run: int
    reason: str | None
    # For the shards to run, start-up included. None where nothing like them has run.
    seconds: float | None
    joules: float | None
    evidence: str | None


@dataclass(frozen=True)
class TrainingForecast:
    label: str
    is_index: bool
    state: str
    # Of the whole training, roughly, by those of the same method and model.
    seconds: float | None
    joules: float | None


def forecast(
    inventory: Inventory, store: Store, redo: set[str], redo_reason: str
) -> list[Forecast]:
    """One for each run of the plan. `redo` holds finished shards that are to run again."""
    plan = inventory.plan
    last_plan = Plan.frozen(plan.folder)
    earlier = {run.label: run for run in last_plan.runs} if last_plan else {}
    history = _history(store, "shards") if inventory.pending_shards or redo else {}
    to_run = {*inventory.pending_shards, *redo}
    unfinished, forecasts = set(inventory.pending_shards), []
    for run in plan.runs:
        spans = {run.cell.address(span): span for span in plan.spans(run)}
        # Runs that differ only in their labels share shards, which then run once.
        pending = {address: span for address, span in spans.items() if address in to_run}
        to_run -= pending.keys()
        cached = len(spans.keys() - redo - unfinished)
        reason = None
        if pending.keys() & redo:
            reason = redo_reason
        elif pending.keys() & inventory.damaged:
            reason = "a stored shard is damaged"
        elif pending:
            reason = _reason(run, earlier.get(run.label), plan, last_plan)
        estimate = _estimate(plan, run, list(pending.values()), history)
        names = (run.task, run.split, run.method, run.config, run.repeat)
        forecasts.append(Forecast(*names, cached, len(pending), reason, *estimate))
    return forecasts


def forecast_trainings(
    inventory: Inventory, store: Store, to_run: list[str], resumes: bool
) -> list[TrainingForecast]:
    plan, forecasts = inventory.plan, []
    history = _history(store, "trainings") | _history(store, "indexes") if to_run else {}
    for address, training in plan.trainings.items():
        stored = inventory.summaries.get(address)
        estimate: tuple[float | None, float | None] = (0.0, 0.0)
        state = "failed" if stored and stored.failures else "cached"
        if address in to_run:
            checkpoint = store.inspect(checkpoint_address(address))
            begun = stored or EntrySummary.model_validate(checkpoint.summary if checkpoint else {})
            done = begun.done if resumes else 0
            state = f"resumes after step {done:,}" if done else "to run"
            past = next(filter(None, map(history.get, training.setup.likeness)), [])
            estimate = _estimate_training(plan, training, past)
        label = plan.trained_for(training)
        forecasts.append(TrainingForecast(label, bool(training.memory_split), state, *estimate))
    return forecasts


def _reason(run: Run, before: Run | None, plan: Plan, last_plan: Plan | None) -> str:
    if not last_plan:
        return "not run yet"
    if not before:
        if run.task not in last_plan.tasks:
            return "new task"
        return "new config" if run.method in last_plan.study.methods else "new method"
    now, then = run.cell.keyed, before.cell.keyed
    changed = sorted(part for part in now.keys() | then.keys() if now.get(part) != then.get(part))
    if "data" in changed:
        changed.remove("sampling")  # The draws follow from the data.
    if "training" in changed and len(changed) > 1:
        changed.remove("training")  # It follows from the others.
    if changed:
        return f"{' and '.join(changed)} changed"
    if plan.study.protocol.shard_size != last_plan.study.protocol.shard_size:
        return "shard size changed"
    if run.episodes != before.episodes:
        return "more episodes" if run.episodes > before.episodes else "a shorter last shard"
    return "unfinished, or removed"


def _history(store: Store, kind: str) -> dict[str, list[EntrySummary]]:
    history = defaultdict(list)
    for summary in EntrySummary.under(store, kind):
        for likeness in summary.likeness:
            history[likeness].append(summary)
    return history


def _estimate(
    plan: Plan, run: Run, spans: list[Span], history: dict[str, list[EntrySummary]]
) -> tuple[float | None, float | None, str | None]:
    if not spans:
        return 0.0, 0.0, None
    episodes = sum(len(span.episodes) for span in spans)
    for likeness, evidence in zip([run.cell.key, *run.cell.setup.likeness], _EVIDENCE, strict=True):
        if past := history.get(likeness):
            seconds, joules = _scaled(plan, past, episodes, start_ups=len(spans))
            return seconds, None if run.cell.setup.is_hosted else joules, evidence
    return None, None, None


def _estimate_training(
    plan: Plan, training: Training, past: list[EntrySummary]
) -> tuple[float | None, float | None]:
    alike = [s for s in past if s.finished and bool(s.episodes) == bool(training.episodes)]
    return _scaled(plan, alike, training.episodes or 1, start_ups=0) if alike else (None, None)


def _scaled(
    plan: Plan, past: list[EntrySummary], episodes: int, start_ups: int
) -> tuple[float, float | None]:
    """The seconds and Joules of that many, at the past jobs' pace."""
    cpu_seconds, seconds = (
        episodes * sum(getattr(s, clock) for s in past) / sum(s.episodes or 1 for s in past)
        + start_ups * fmean(getattr(s.start_up, clock, 0.0) for s in past)
        for clock in ("cpu_seconds", "seconds")
    )
    assert past[-1].cpu, "every metered job records it"
    power = power_model(plan.study.hardware, past[-1].cpu, past[-1].gpu)
    parts = [power.joules(part, cpu_seconds, seconds) for part in PARTS]
    return seconds, None if None in parts else sum(filter(None, parts))

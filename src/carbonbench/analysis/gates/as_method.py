"""A gate's rows in the log, so that each of its configs is ranked like any method's."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carbonbench.analysis.gates.replay import GateReplay
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.columns import PARTS
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.proxy_cost import logged
from carbonbench.core.errors import UserError
from carbonbench.metering.costs import COSTS, LATENCIES
from carbonbench.policy.rules import Rule, fails, fitted_by, is_read, taken_by
from carbonbench.policy.settings import Aim, is_score_entry
from carbonbench.results.columns import METERED
from carbonbench.results.manifest import Manifest
from carbonbench.stats.scores import within


def ranked_log(log: Log, replays: Sequence[GateReplay], manifest: Manifest) -> Log:
    """Without the scores' runs, which predict nothing, and with the gates'."""
    frame = log.frame
    scores = list(filter(is_score_entry, frame["method"].unique()))
    if not (scores and "shift_score" in frame):
        return log
    added = [
        _rows(replay, runs, aim, policy.rule, manifest)
        for replay in replays
        for runs in _runs_by_split(log, replay)
        for aim, policy in replay.gate.items()
        if policy.rule
    ]
    joined = pd.concat([frame[~frame["method"].isin(scores)], *added])
    labels = {*frame.select_dtypes("category"), *joined.filter(["knobs"])}
    return replace(log, frame=joined.astype(dict.fromkeys(labels, "category")))


def _runs_by_split(log: Log, replay: GateReplay) -> Iterator[GateRuns]:
    """With failed episodes too, since the rule for those is applied later."""
    for split, tasks in log.frame.groupby("split")["task"].unique().items():
        if own := [task for task in replay.planned.weights if task in tasks]:
            yield GateRuns.of(log, replay.planned.without_references(), str(split), own)


def _rows(
    replay: GateReplay, runs: GateRuns, aim: Aim, rule: Rule, manifest: Manifest
) -> pd.DataFrame:
    """Each is the chosen action's row, or a score's where that failed, at the gate's costs."""
    log, frame, analysis, evidence = replay.log, runs.frame, replay.analysis, runs.evidence
    choices, fitted, read = rule.choose(evidence), fitted_by(rule), is_read(rule, evidence)
    failed, every = fails(rule, evidence), np.arange(len(choices))
    broken = runs.deciding[every, (read & np.isnan(evidence.scores)).argmax(axis=1)]
    chosen = np.where(failed, broken, runs.places[every, choices])
    backbone, *others = {action.knobs.get("backbone") for action in replay.planned.actions}
    knobs = {aim.kind: aim.value} | ({"backbone": backbone} if backbone and not others else {})
    changes: dict[str, Any] = {
        **{"method": replay.name, "config": aim.label, "knobs": json.dumps(knobs)},
        "status": np.where(failed & runs.ok[chosen], "invalid", frame["status"].iloc[chosen]),
        METERED: (metered := runs.metered),
    }
    costs = (*log.costs, *analysis.weighted_costs)
    measured = [c for c in costs if np.isnan(logged(frame, c)[runs.paid_for]).any()]
    priced_as = np.arange(len(frame))
    priced_as[runs.paid_for] = runs.paid_for[runs.donors]
    scores = replay.scores_read(rule)
    # An action that a score has fitted is loaded with that score.
    used = [
        at
        for at in sorted({*taken_by(rule), *fitted})
        if not any(replay.planned.scores[score].fits(replay.members[at]) for score in scores)
    ]
    for cost in costs:
        own, at = Price.of(frame, cost, analysis), priced_as if cost in measured else slice(None)
        price = Price(own.total[at], own.adapt[at])
        if cost in LATENCIES:
            changes[cost] = price.total[chosen]  # The chosen action alone answers requests.
            continue
        if cost in COSTS and not COSTS[cost].additive:
            scored = np.where(read, runs.deciding, chosen[:, None])
            ran = np.column_stack([chosen, scored, runs.places[:, fitted]])
            changes[cost] = price.total[ran].max(axis=1)
            continue
        changes[cost] = total = runs.trials(price).under(rule).taking(choices, fitted).cost
        if cost in analysis.costs and (cap := analysis.costs[cost].cap):
            _check_cap(total, cap, cost, replay.name, log)
        if f"{cost}_infer" in frame:
            infer = np.where(failed, 0.0, logged(frame, f"{cost}_infer")[at][chosen])
            changes |= {f"{cost}_adapt": total - infer, f"{cost}_infer": infer}
        if (column := f"{cost}_startup") in frame:
            changes[column] = _paid_once(runs, column, used, scores).sum()
        if (column := f"{cost}_offline") in frame:
            # Calibration needs every action's run on dev, and every score's.
            on_dev = [replay.dev.places[:, replay.actions], replay.dev.deciding]
            trained = _trained(replay, runs, cost, manifest)
            changes[column] = trained + _cost_of_all(own, np.hstack(on_dev), replay.dev)
    if {"energy_delay", "joules", "seconds"} <= changes.keys():
        changes["energy_delay"] = changes["joules"] * changes["seconds"]
    rows = frame.iloc[chosen].assign(**changes)
    parts = [f"{cost}_{part}" for cost in measured for part in PARTS]
    columns = rows.columns.intersection([*measured, *parts])
    rows[columns] = rows[columns].groupby(runs.donors).transform("mean", skipna=False).to_numpy()
    # One action may be metered where another is not. Its costs alone would bias the gate's.
    rows.loc[~metered, columns] = np.nan
    return rows


def _cost_of_all(price: Price, places: np.ndarray, runs: GateRuns) -> float:
    """With each run that was not metered at the mean cost of those like it that were."""
    costs, total = price.total[places], 0.0
    metered = runs.frame[METERED].to_numpy(bool)[places] | ~np.isnan(costs)
    for task in np.unique(runs.task):
        own = runs.task == task
        counts = metered[own].sum(axis=0)
        sums = np.where(metered[own], costs[own], 0.0).sum(axis=0)
        total += (sums * (own.sum() / np.where(counts, counts, np.nan))).sum()
    return total


def _trained(replay: GateReplay, runs: GateRuns, cost: str, manifest: Manifest) -> float:
    """Each training and index once. Another tool's log does not say which are shared."""
    gate = replay.planned
    if not manifest.trainings:
        own = [at for at, score in enumerate(gate.scores) if not score.of]
        return _paid_once(runs, f"{cost}_offline", replay.actions, own).sum()
    members = (*gate.actions, *gate.scores)
    used = {(task, member.name, member.config) for task in gate.weights for member in members}
    jobs = (job for job in manifest.trainings.values() if used.intersection(job.serves))
    return np.array([job.costs.model_dump().get(cost) for job in jobs], float).sum()


def _paid_once(runs: GateRuns, column: str, actions: list[int], scores: list[int]) -> np.ndarray:
    places = np.hstack([runs.places[:, actions], runs.deciding[:, scores]])[runs.metered]
    return logged(runs.frame, column)[places].mean(axis=0) if len(places) else np.array([np.nan])


def _check_cap(values: np.ndarray, cap: float, cost: str, name: str, log: Log) -> None:
    if not within(np.nan_to_num(values), cap).all():
        raise UserError(
            f"With its scores, the gate '{name}' takes '{cost}' to {np.nanmax(values):g}, over its "
            f"cap of {cap:g}.",
            f"Set `analysis.costs.{cost}.cap` to a limit that no episode can pass, or remove it.",
            log.path,
        )

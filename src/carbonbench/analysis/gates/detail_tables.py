"""What lies behind a gate's objective: its actions, its cost's parts, its tasks and its scores."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from carbonbench.analysis.gates.estimates import Estimator
from carbonbench.analysis.gates.policy_table import aim_columns
from carbonbench.analysis.gates.replay import Replay
from carbonbench.analysis.gates.sheet import Sheet
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.proxy_cost import logged, terms_of
from carbonbench.analysis.tables.files import csv_text
from carbonbench.analysis.tables.rows import Row, mean_columns
from carbonbench.policy.calibration import FixedCalibrator
from carbonbench.policy.proxy import PRICES, weights_of
from carbonbench.policy.rules import Fixed, fitted_by
from carbonbench.policy.settings import Aim
from carbonbench.stats.auc import auc
from carbonbench.stats.settings import PROXY, Analysis
from carbonbench.stats.units import natural_key

CHOICES = ("task", "episode", "repeat", "gate_config", "score", "method", "config")


def action_rows(replay: Replay, aim: Aim) -> Iterator[Row]:
    if outcome := replay.gate[aim].outcome:
        shares = replay.gated.mean(outcome.shares)
        for index, action in enumerate(replay.planned.actions):
            row = aim_columns(replay, aim) | {"method": action.name, "config": action.config}
            yield row | {"tunes": bool(replay.tunes[index]), "share": float(shares[index])}


def part_rows(replay: Replay, aim: Aim, log: Log) -> Iterator[Row]:
    """They sum to the gate's cost. Shared work is the action's."""
    policy, sheet, price = replay.gate[aim], replay.test, replay.price
    if policy.rule is None or policy.outcome is None:
        return
    parts = {"adapt": price.adapt, "infer": price.total - price.adapt}
    if log.proxy and replay.planned.settings.cost == PROXY:
        priced = terms_of(log.frame, log.proxy) * weights_of(log.proxy)
        parts = dict(zip(PRICES.values(), priced.T, strict=True))
    shares = policy.outcome.shares
    ran = shares * ~np.isnan(sheet.evidence.score)[:, None]
    spent = {name: (ran * values[sheet.places]).sum(axis=1) for name, values in parts.items()}
    with_score = (shares * replay.gated.cost).sum(axis=1)
    spent["score"] = with_score - (ran * replay.plain.cost).sum(axis=1)
    if fitted_by(policy.rule):
        spent["candidates not taken"] = policy.outcome.cost - with_score
    for part, values in spent.items():
        yield aim_columns(replay, aim) | {"part": part, "cost": float(replay.gated.mean(values))}


def task_rows(replay: Replay, analysis: Analysis) -> Iterator[Row]:
    for number, task in enumerate(replay.planned.weights):
        kept = replay.test.task == number
        sheet = replay.test.where(kept)
        estimator, severity = Estimator(sheet, analysis), _severity(sheet)
        for aim in replay.aims:
            for policy in (replay.gate[aim], replay.best_fixed[aim]):
                if outcome := policy.outcome:
                    yield {
                        **aim_columns(replay, aim),
                        **{"task": task, "severity": severity, "policy": policy.name},
                        **mean_columns(
                            "utility", estimator.share(1 - outcome.loss[kept]), analysis
                        ),
                        "cost": float(sheet.weights @ outcome.cost[kept]),
                        "share_tuned": float(sheet.weights @ outcome.shares[kept] @ replay.tunes),
                    }


def _severity(sheet: Sheet) -> float | None:
    if "severity" not in sheet.frame:
        return None
    levels = pd.to_numeric(pd.unique(sheet.labels("severity")), errors="coerce")
    return float(levels[0]) if len(levels) == 1 and np.isfinite(levels[0]) else None


def score_rows(replay: Replay) -> Iterator[Row]:
    """Tuning pays where the action that tunes best on dev beats the best one that does not."""
    gate, rivals = replay.planned, []
    for tunes in (True, False):
        if own := [action for action in replay.actions if replay.tunes[action] == tunes]:
            rule = FixedCalibrator(replay.on_dev, own).best(0.0, own)
            rivals += [rule.action] if isinstance(rule, Fixed) else []
    shifted = np.isin(list(gate.weights), gate.shifted)
    for column, member in enumerate([gate.score, *gate.other_scores]):
        for split, sheet in (("dev", replay.dev), ("test", replay.test)):
            scores, loss, places = sheet.score(column), sheet.loss(), sheet.scores[:, column]
            known = ~np.isnan(scores)
            targets = {
                "shifted": shifted[sheet.task],
                "tuning_pays": loss[:, rivals[0]] < loss[:, rivals[-1]],
            }
            yield {
                **{"gate": replay.name, "score": member.knobs.get("score", member.name)},
                **{"method": member.name, "decides": not column, "split": split},
                **{"n": len(scores), "failures": int((~known).sum())},
                **{
                    f"auc_{name}": auc(scores[known], positive[known], sheet.weights[known])
                    for name, positive in targets.items()
                },
                "share_tuning_pays": float(sheet.weights @ targets["tuning_pays"]),
                "cost": float(sheet.weights @ replay.price.total[places]),
                "seconds": float(sheet.weights @ logged(sheet.frame, "seconds")[places]),
            }


def choice_text(replay: Replay) -> str:
    """What the frozen gate chose on each test episode. It chose nothing where its score failed."""
    sheet, rows = replay.test, []
    episodes = list(zip(*map(sheet.labels, CHOICES[:3]), sheet.score().tolist(), strict=True))
    order = sorted(range(len(episodes)), key=lambda i: (sheet.task[i], natural_key(episodes[i][1])))
    for aim, policy in replay.gate.items():
        if policy.rule is None:
            continue
        choices = policy.rule.choose(sheet.evidence)
        for index in order:
            *names, score = episodes[index]
            action = replay.members[choices[index]]
            taken = (None, None) if math.isnan(score) else (action.name, action.config)
            rows.append(dict(zip(CHOICES, (*names, aim.label, score, *taken), strict=True)))
    return csv_text(rows, CHOICES)

"""A study's gates, replayed, with the files that they leave under `gates/`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from carbonbench.analysis.gates.replay import GateReplay
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.tables.files import csv_text
from carbonbench.policy.frozen import FOLDER
from carbonbench.policy.rules import fails, is_read
from carbonbench.policy.settings import PlannedGate
from carbonbench.results.manifest import Manifest
from carbonbench.stats.settings import Analysis
from carbonbench.stats.units import natural_key

CHOICES = ("task", "episode", "repeat", "gate_config", "score", "method", "config")


@dataclass
class GateFindings:
    replays: list[GateReplay] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by gate

    @cached_property
    def files(self) -> dict[str, str]:
        """Text, by its path in the results folder."""
        files = {}
        for replay in self.replays:
            files[f"{FOLDER}/{replay.name}.json"] = replay.frozen().model_dump_json(indent=2) + "\n"
            files[f"{FOLDER}/{replay.name}.csv"] = _choice_text(replay)
        return files


def gate_findings(log: Log, manifest: Manifest) -> GateFindings:
    found, analysis = GateFindings(), manifest.analysis
    for name, gate in manifest.gates.items():
        splits = everyone = _splits(log, gate, manifest)
        if gate.references:
            # A reference that ran fewer episodes must not hold the gate to those.
            alone = _splits(log, gate.without_references(), manifest)
            is_short = any(len(a.task) < len(b.task) for a, b in zip(everyone, alone, strict=True))
            splits = alone if is_short else everyone
        # This is no error, so that the other results still get their report.
        if obstacle := _obstacle(*splits, analysis):
            found.left_out[name] = obstacle
            continue
        raced = any(manifest.task(task).raced for task in gate.weights)
        found.replays.append(replay := GateReplay(name, log, *splits, analysis, raced=raced))
        if splits is not everyone and not _obstacle(*everyone, analysis):
            replay.add_references(*everyone)
    return found


def _splits(log: Log, gate: PlannedGate, manifest: Manifest) -> tuple[GateRuns, GateRuns]:
    dev, test = (GateRuns.of(log, gate, split, list(gate.weights)) for split in ("dev", "test"))
    if manifest.on_failure == "exclude":
        return dev.without_failures(), test.without_failures()
    return dev, test


def _obstacle(dev: GateRuns, test: GateRuns, analysis: Analysis) -> str | None:
    gate, cost = dev.gate, dev.gate.settings.cost
    price = Price.of(dev.frame, cost, analysis)
    for runs in (dev, test):
        if len(np.unique(runs.task)) < len(gate.weights):
            return "every dev or test episode of one of its tasks was excluded"
        for index in np.flatnonzero(~price.known[runs.paid_for[runs.metered]].all(axis=0)):
            name = [*gate.members, *gate.scores][index].name
            return (
                f"'{cost}' is unknown for {name}. Choose another `cost`, or let a "
                "plug-in call its backbone and `declare` its own arithmetic"
            )
        if len(np.unique(runs.task[runs.priced(price)])) < len(gate.weights):
            return (
                f"it needs '{cost}' on dev and on test, and too few episodes were metered. Raise "
                "`protocol.metered`, or use `cost: proxy`"
            )
        needs_size = gate.settings.kind in ("analytic", "pac_bayes")
        if needs_size and np.isnan(runs.evidence.support_size).any():
            return "it needs the support's size, and the log has no `n_support`"
    # A regression gate does without the scores that fail.
    unscored = np.isnan(dev.evidence.scores)
    if unscored.all() or (gate.settings.kind != "regression" and unscored.any(axis=1).all()):
        return "no dev episode has a `shift_score`"
    if gate.settings.kind == "pac_bayes" and np.isnan(dev.evidence.support_loss).all():
        return "none of its actions logs a `support_loss`, as tuning methods do"
    return None


def _choice_text(replay: GateReplay) -> str:
    """What the frozen gate chose on each test episode. It chose nothing where a score failed.

    Its `score` is empty where it went by none, or by several.
    """
    runs, evidence, rows = replay.test, replay.test.evidence, []
    episodes = list(zip(*map(runs.labels, CHOICES[:3]), strict=True))
    order = sorted(range(len(episodes)), key=lambda i: (runs.task[i], natural_key(episodes[i][1])))
    for aim, policy in replay.gate.items():
        if (rule := policy.rule) is None:
            continue
        scores = evidence.score
        if replay.planned.settings.kind == "regression":
            read = is_read(rule, evidence)
            scores = np.where(
                read.sum(axis=1) == 1, evidence.scores.sum(axis=1, where=read), np.nan
            )
        taken = [(action.name, action.config) for action in replay.members]
        choices, failed, label = rule.choose(evidence), fails(rule, evidence), aim.label
        for at, score in zip(order, scores[order].tolist(), strict=True):
            action = (None, None) if failed[at] else taken[choices[at]]
            rows.append(dict(zip(CHOICES, (*episodes[at], label, score, *action), strict=True)))
    return csv_text(rows, CHOICES)

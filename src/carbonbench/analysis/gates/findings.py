"""A study's gates, replayed, with the files that they leave under `gates/`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from carbonbench.analysis.gates.replay import GateReplay
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.tables.files import csv_text
from carbonbench.policy.frozen import FOLDER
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
    found = GateFindings()
    for name, gate in manifest.gates.items():
        dev, test = (GateRuns.of(log, gate, split, list(gate.weights)) for split in ("dev", "test"))
        if manifest.on_failure == "exclude":
            dev, test = dev.without_failures(), test.without_failures()
        # This is no error, so that the other results still get their report.
        if obstacle := _obstacle(dev, test, manifest.analysis):
            found.left_out[name] = obstacle
        else:
            found.replays.append(GateReplay(name, log, dev, test, manifest.analysis))
    return found


def _obstacle(dev: GateRuns, test: GateRuns, analysis: Analysis) -> str | None:
    gate = dev.gate
    price = Price.of(dev.frame, gate.settings.cost, analysis)
    for runs in (dev, test):
        if len(np.unique(runs.task)) < len(gate.weights):
            return "every dev or test episode of one of its tasks was excluded"
        unknown = np.isnan(price.total + price.adapt)[runs.paid_for].any(axis=0)
        for index in np.flatnonzero(unknown):
            name = [*gate.members, gate.score][index].name
            return (
                f"'{gate.settings.cost}' is unknown for {name}. Choose another `cost`, or let a "
                "plug-in call its backbone and `declare` its own arithmetic"
            )
        if gate.settings.kind != "threshold" and np.isnan(runs.evidence.support_size).any():
            return "it needs the support's size, and the log has no `n_support`"
    if dev.unscored.all():
        return "no dev episode has a `shift_score`"
    if gate.settings.kind == "pac_bayes" and np.isnan(dev.evidence.support_loss).all():
        return "none of its actions logs a `support_loss`, as tuning methods do"
    return None


def _choice_text(replay: GateReplay) -> str:
    """What the frozen gate chose on each test episode. It chose nothing where its score failed."""
    runs, rows = replay.test, []
    episodes = list(zip(*map(runs.labels, CHOICES[:3]), runs.score().tolist(), strict=True))
    order = sorted(range(len(episodes)), key=lambda i: (runs.task[i], natural_key(episodes[i][1])))
    for aim, policy in replay.gate.items():
        if policy.rule is None:
            continue
        choices = policy.rule.choose(runs.evidence)
        for index in order:
            *names, score = episodes[index]
            action = replay.members[choices[index]]
            taken = (None, None) if runs.unscored[index] else (action.name, action.config)
            rows.append(dict(zip(CHOICES, (*names, aim.label, score, *taken), strict=True)))
    return csv_text(rows, CHOICES)

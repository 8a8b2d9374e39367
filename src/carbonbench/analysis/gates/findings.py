"""All that the report holds on a study's gates."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from carbonbench.analysis.gates import detail_tables, plots, words
from carbonbench.analysis.gates.policy_table import policy_rows
from carbonbench.analysis.gates.replay import Replay
from carbonbench.analysis.gates.sheet import Price, Sheet
from carbonbench.analysis.gates.stability import stability_rows
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.summary import Board, Plot
from carbonbench.analysis.tables.rows import Row
from carbonbench.policy.frozen import FOLDER
from carbonbench.results.manifest import Manifest
from carbonbench.stats.settings import Analysis


@dataclass
class GateFindings:
    replays: list[Replay] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, str] = field(default_factory=dict)  # text, by its path in the results folder
    boards: list[Board] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def gate_findings(log: Log, manifest: Manifest) -> GateFindings:
    found, analysis = GateFindings(), manifest.analysis
    for name, gate in manifest.gates.items():
        dev, test = (Sheet.of(log, gate, split, list(gate.weights)) for split in ("dev", "test"))
        if manifest.on_failure == "exclude":
            dev, test = dev.without_failures(), test.without_failures()
        # This is no error, so that the other results still get their report.
        if obstacle := _obstacle(dev, test, analysis):
            found.cautions.append(f"The gate '{name}' is left out, since {obstacle}.")
            continue
        found.replays.append(replay := Replay.of(name, dev, test, analysis))
        tables = _tables(replay, log, analysis)
        for table, rows in tables.items():
            found.tables[table] += rows
        found.files[f"{FOLDER}/{name}.json"] = replay.frozen().model_dump_json(indent=2) + "\n"
        found.files[f"{FOLDER}/{name}.csv"] = detail_tables.choice_text(replay)
        found.boards.append(words.board_of(replay, tables, analysis))
        found.plots += plots.plots_of(name, tables, analysis.confidence)
        found.cautions += words.cautions_of(replay, tables)
    found.plots += plots.compared(found.tables["gate"])
    return found


def _tables(replay: Replay, log: Log, analysis: Analysis) -> dict[str, list[Row]]:
    aims = replay.aims
    return {
        "gate": [row for aim in aims for row in policy_rows(replay, aim, analysis)],
        "gate_actions": [row for aim in aims for row in detail_tables.action_rows(replay, aim)],
        "gate_costs": [row for aim in aims for row in detail_tables.part_rows(replay, aim, log)],
        "gate_strata": list(detail_tables.task_rows(replay, analysis)),
        "gate_scores": list(detail_tables.score_rows(replay)),
        "gate_weights": list(stability_rows(replay, log, analysis)),
    }


def _obstacle(dev: Sheet, test: Sheet, analysis: Analysis) -> str | None:
    gate = dev.gate
    price = Price.of(dev.frame, gate.settings.cost, analysis)
    for sheet in (dev, test):
        if len(np.unique(sheet.task)) < len(gate.weights):
            return "every dev or test episode of one of its tasks was excluded"
        places = np.column_stack([sheet.places, sheet.scores[:, 0]])
        unknown = np.isnan(price.total + price.adapt)[places].any(axis=0)
        for index in np.flatnonzero(unknown):
            name = [*gate.actions, *gate.references, gate.score][index].name
            return (
                f"'{gate.settings.cost}' is unknown for {name}. Choose another `cost`, or let a "
                "plug-in call its backbone and `declare` its own arithmetic"
            )
        if gate.settings.kind != "threshold" and np.isnan(sheet.evidence.support_size).any():
            return "it needs the support's size, and the log has no `n_support`"
    if np.isnan(dev.evidence.score).all():
        return "no dev episode has a `shift_score`"
    if gate.settings.kind == "pac_bayes" and np.isnan(dev.evidence.support_loss).all():
        return "none of its actions logs a `support_loss`, as tuning methods do"
    return None

"""Which stages answered a cascade's queries, and what that saved against its last stage alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from statistics import fmean

import numpy as np

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.tables.rows import Row, mean_columns
from carbonbench.analysis.tables.table import CONFIG, METHOD, TASK, Column, Table, interval
from carbonbench.core.types import ANSWERED_BY, CALIBRATED_ON
from carbonbench.metering.costs import PHASES
from carbonbench.policy.handover import rows_needed
from carbonbench.results.columns import METERED
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import PREDICTIONS

_BILLED = ("usd", "joules", "seconds", "tokens", "flops")
_RUN = ["episode", "repeat"]


def stage_rows(study: AnalysedLog) -> Iterator[Row]:
    cascades = [info for info in study.manifest.configs if info.members]
    if not (
        cascades and study.folder and (results := ResultsFolder(study.folder)).has(PREDICTIONS)
    ):
        return
    for info in cascades:
        names, by_task = {"method": info.method, "config": info.config}, defaultdict(list)
        for own in results.predictions(True, split="test", repeat=0, status="ok", **names):
            by_task[own.task].append(own.artefacts or {})
        for task, episodes in by_task.items():
            places = np.concatenate([own[ANSWERED_BY] for own in episodes])
            for place, (method, config) in enumerate(info.members):
                yield {
                    **{"task": task, **names, "stage": method, "stage_config": config},
                    "answered": float((places == place).mean()),
                    "calibration_rows": round(fmean(own[CALIBRATED_ON] for own in episodes)),
                    "rows_needed": rows_needed(info.knobs["tolerance"]),
                }


def saving_rows(study: AnalysedLog) -> Iterator[Row]:
    """Costs are those of the episodes in which both were metered, and finished."""
    frame = study.log.frame
    cascades = [info for info in study.manifest.configs if info.members]
    for panel, info in product(study.panels, cascades):
        entries = {entry.key: entry for entry in panel.entries}
        keys = (info.method, info.config), info.members[-1]
        if not entries.keys() >= set(keys):
            continue
        tested = (frame["task"] == panel.task) & (frame["split"] == "test")
        rows = frame[tested & frame[METERED] & (frame["status"] == "ok")]
        own, alone = (
            rows[(rows["method"] == method) & (rows["config"] == config)].set_index(_RUN)
            for method, config in keys
        )
        own, alone = own.align(alone, "inner", axis=0)
        lost = entries[keys[1]].utility.minus(entries[keys[0]].utility)
        for cost in _BILLED:
            adapt, infer = (f"{cost}_{phase}" for phase in PHASES)
            known = infer in own and own[infer].notna().all() and alone[infer].notna().all()
            if not (known and alone[infer].sum() > 0):
                continue
            each, without = (side[infer].sum() / side["n_queries"].sum() for side in (own, alone))
            more = (own[adapt] - alone[adapt]).mean(skipna=False)
            pays = (gain := without - each) > 0 and np.isfinite(more)
            yield {
                **{"task": panel.task, "method": info.method, "config": info.config},
                **mean_columns("utility_lost", lost, study.analysis),
                **{"cost": cost, "per_prediction": each, "last_stage_alone": without},
                "saved": 1 - each / without,
                "more_to_adapt": more if np.isfinite(more) else None,
                "predictions_to_pay_off": math.ceil(max(more, 0) / gain) if pays else None,
            }


TABLES = [
    Table(
        "stages",
        "The share of a cascade's queries that each of its stages answered.",
        "stage of a cascade's config on a task",
        [
            *(TASK, METHOD, CONFIG),
            Column("stage", str, "The stage's entry."),
            Column("stage_config", str, "Its config's label."),
            Column("answered", float, "Its share of the test queries. A dropped stage has 0."),
            Column(
                "calibration_rows",
                int,
                "The dev or held-out rows behind the thresholds, in the mean episode. Related rows "
                "count for fewer.",
            ),
            Column(
                "rows_needed",
                int,
                "The fewest that can show the tolerance. With fewer, the last stage answers all.",
            ),
        ],
        stage_rows,
    ),
    Table(
        "savings",
        "What a cascade saves on each prediction, and loses, against its last stage alone.",
        "cost of a cascade's config on a task, where its last stage ran there too",
        [
            *(TASK, METHOD, CONFIG),
            interval("utility_lost", "The last stage's utility less the cascade's."),
            Column("cost", str, "The cost's name."),
            Column("per_prediction", float, "The cascade's mean cost of one.", "the cost's"),
            Column("last_stage_alone", float, "The same, of its last stage.", "the cost's"),
            Column("saved", float, "The share of that which the cascade saves."),
            Column(
                "more_to_adapt",
                float,
                "What the early stages and their thresholds add to each adaptation. Thresholds "
                "from dev are an offline cost.",
                "the cost's",
            ),
            Column("predictions_to_pay_off", int, "The predictions that make up for that."),
        ],
        saving_rows,
    ),
]

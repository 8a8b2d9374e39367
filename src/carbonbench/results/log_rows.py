"""The rows of `episodes.parquet`.

Labels and utility are applied here, so changing them reruns no model.
"""

import json
from typing import Any

import pyarrow as pa

from carbonbench.core.episode import Episode
from carbonbench.core.hashing import digest
from carbonbench.core.types import Predictions
from carbonbench.episodes.block_settings import Continual
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.costs import ADDITIVE, COSTS, NOTES, OFFLINE, ONE_OFF, PHASES
from carbonbench.metering.hosted import HOSTED_COLUMNS
from carbonbench.metering.ledger import ACTIVITIES, CLOCKS
from carbonbench.study.plan import Plan, Run

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
# The utility on every other query, and on the rest, for a gate's split-half oracle.
HALVES = ("utility_even", "utility_odd")
# The seconds that its job's fixed probe took.
PROBE = "probe_s"
IDENTITY = {
    **dict.fromkeys(("task", "split", "method", "config", "knobs"), _TEXT),
    **dict.fromkeys(("episode", "repeat"), _WHOLE),
}
SCHEMA = pa.schema(
    {
        **IDENTITY,
        **{"shard": _WHOLE, "seed": _WHOLE, "status": _TEXT, "utility": _REAL, "n_queries": _WHOLE},
        **{"track": _TEXT, "regime": _TEXT, "domain": _TEXT, "severity": _REAL},
        **{"round": _WHOLE, "position": _WHOLE, "episode_shape": _TEXT, "head_shape": _TEXT},
        **dict.fromkeys(("episode_hash", "output_hash", "error", "run", "node", "started"), _TEXT),
        **{"job": _WHOLE, "flags": _TEXT, "tokenizer": _TEXT, "flop_estimator": _TEXT},
        **dict.fromkeys(("energy_source", "energy_source_gpu", "energy_source_host"), _TEXT),
        "energy_block": _TEXT,
        **dict.fromkeys(COSTS, _REAL),
        **{f"{cost}_{phase}": _REAL for cost in ADDITIVE for phase in PHASES},
        **{f"{cost}_startup": _REAL for cost in ONE_OFF},
        **{f"{cost}_offline": _REAL for cost in OFFLINE},
        **{f"{clock}_{activity}": _REAL for clock in CLOCKS for activity in ACTIVITIES},
        **dict.fromkeys([*NOTES.values(), *HALVES], _REAL),
        **dict.fromkeys(HOSTED_COLUMNS, _REAL),
        "n_support": _WHOLE,
        PROBE: _REAL,
    }
)


def identity(run: Run, episode: int) -> dict[str, Any]:
    names = {"task": run.task, "split": run.split, "method": run.method, "config": run.config}
    knobs = json.dumps(run.knobs, sort_keys=True, ensure_ascii=False)
    return {**names, "knobs": knobs, "episode": episode, "repeat": run.repeat}


def scored(family: Any, utility: str, episode: Episode, record: dict[str, Any]) -> dict[str, Any]:
    if record["status"] != "ok":
        return {"utility": 0.0, "output_hash": None}
    predictions, (support, _) = Predictions(record["labels"], record["scores"]), episode.as_seen()
    return {
        "utility": FAMILIES[family].utility(utility, support, episode.truth, predictions),
        "output_hash": digest([predictions.labels, predictions.scores]),
    }


def in_halves(
    family: Any, utility: str, episode: Episode, record: dict[str, Any]
) -> dict[str, Any]:
    if record["status"] != "ok" or len(episode.queries) < 2:
        return dict.fromkeys(HALVES)
    (support, _), labels, scores = episode.as_seen(), record["labels"], record["scores"]
    return {
        half: FAMILIES[family].utility(
            utility,
            support,
            episode.truth[start::2],
            Predictions(labels[start::2], scores and scores[start::2]),
        )
        for start, half in enumerate(HALVES)
    }


def circumstances(job: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: job[name] for name in ("run", "node", "started")},
        "flags": ",".join(job["flags"]) or None,
        PROBE: None if job.get("hosted") else job[PROBE],
        **{name: (job["backbone"] or {}).get(name) for name in ("tokenizer", "flop_estimator")},
    }


def outcome(
    plan: Plan, run: Run, episode: Episode, record: dict[str, Any], job: dict[str, Any]
) -> dict[str, Any]:
    study = plan.study
    task = study.tasks[run.task]
    return {
        **{name: record.get(name) for name in ("seed", "status", "error", "episode_hash")},
        **circumstances(job),
        "shard": episode.index // plan.shard_size(run),
        **scored(task.family, task.utility_name, episode, record),
        **(in_halves(task.family, task.utility_name, episode, record) if plan.gates else {}),
        "n_queries": len(episode.queries),
        "n_support": len(episode.support),
        "track": study.track.data,
        "regime": task.regime,
        "domain": episode.domain,
        "severity": _severity(plan.tasks[run.task].severity, task.continual, episode),
        "round": episode.round,
        "position": episode.position,
        "episode_shape": "variable" if plan.tasks[run.task].variable else "fixed",
        "head_shape": "variable" if run.cell.setup.params_vary else "fixed",
    }


def _severity(full: float | None, continual: Continual | None, episode: Episode) -> float | None:
    if full is None or continual is None:
        return full
    # Rounded, since it names a stratum.
    return round(full * continual.severity_share(episode.position or 0), 6)

"""A log's costs, computed again from the jobs' raw records."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from carbonbench.audit.outcomes import place_of
from carbonbench.audit.verification import Check
from carbonbench.core.errors import UserError
from carbonbench.metering.books import Books
from carbonbench.metering.calibration import findings
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.settings import IdleWatts
from carbonbench.report.stages import LOG
from carbonbench.results import records
from carbonbench.results.log_rows import SCHEMA, circumstances
from carbonbench.results.manifest import Manifest

Row = dict[str, Any]
_NAMES = ("task", "split", "method", "config", "repeat")


@dataclass(frozen=True)
class Rebased:
    """A config's mean net Joules on test, as logged and under another idle baseline."""

    task: str
    method: str
    config: str
    logged: float
    other: float


def check_costs(folder: Path, manifest: Manifest, check: Check) -> None:
    calibration = _calibration(folder)
    books = _books(calibration, manifest, manifest.idle_watts)
    with pa.OSFile(str(folder / LOG)) as file:
        extra = sorted(set(pq.read_schema(file).names) - set(SCHEMA.names))
    if not check.from_other_code:
        check.mismatches += [f"The log's column '{name}' follows from no record" for name in extra]
    _check_watts(folder, check)
    stated_costs = {key: training.costs for key, training in manifest.trainings.items()}
    check.compare(
        "manifest.json", {"trainings": stated_costs}, {"trainings": _offline(folder, books)}
    )
    for row, found in _recomputed(folder, books):
        check.compare(place_of(row), row, found)
    check.compare("manifest.json", manifest.energy, books.energy())
    totals, stated = books.totals(), manifest.model_dump()
    check.compare("manifest.json", stated, {"totals": totals, "calibration": findings(calibration)})
    joules = totals["whole"]["joules"]
    for factor in manifest.carbon["whole_study"]:
        grams = None if joules is None else _factor(factor).grams(joules)
        check.compare("manifest.json", factor, {"co2_g": grams})


def _check_watts(folder: Path, check: Check) -> None:
    """The model's Watts cannot be checked, but no config may have its own."""
    usual: dict[str, float | None] = {}
    with (folder / records.JOBS).open("rb") as lines, gzip.open(folder / records.TRAININGS) as more:
        trained = (job for line in more for job in json.loads(line)["jobs"])
        for number, job in enumerate(chain(map(json.loads, lines), trained)):
            for device in ("cpu", "gpu"):
                watts = job["power"][f"{device}_watts"]
                if watts != usual.setdefault(json.dumps(job[device]), watts):
                    cause = f"Job {number} has other Watts than earlier ones on the same {device}"
                    check.mismatches.append(cause)


def under_other_idle(folder: Path, other: IdleWatts) -> list[Rebased]:
    manifest = Manifest.read(folder)
    calibration = _calibration(folder) if (folder / records.CALIBRATION).exists() else {}
    channels = [c for tape in calibration.get("readings", []) for c in tape["channels"]]
    given = other.model_dump(exclude_none=True)
    for part in given.keys() - {channel["part"] for channel in channels if channel["measured"]}:
        raise UserError(
            f"The {part}'s energy was not measured here, so it has no idle baseline.",
            f"Leave out --idle-{part}.",
            folder,
        )
    books = _books(calibration, manifest, manifest.idle_watts.model_copy(update=given))
    _offline(folder, books)
    pairs: dict[tuple, dict[int, list]] = defaultdict(lambda: defaultdict(list))
    for row, found in _recomputed(folder, books):
        if row["split"] == "test" and None not in (row["joules"], found["joules"]):
            config = pairs[row["task"], row["method"], row["config"]]
            config[row["episode"]].append((row["joules"], found["joules"]))
    return [
        Rebased(
            *names,
            *(
                fmean(fmean(run[side] for run in runs) for runs in episodes.values())
                for side in (0, 1)
            ),
        )
        for names, episodes in pairs.items()
    ]


def _calibration(folder: Path) -> Row:
    return json.loads((folder / records.CALIBRATION).read_bytes())


def _books(calibration: Row, manifest: Manifest, idle: IdleWatts) -> Books:
    return Books(calibration, _factor(manifest.carbon), idle, manifest.prices)


def _factor(stated: Row) -> CarbonFactor:
    return CarbonFactor(stated["intensity_g_per_kwh"], stated["pue"], stated["source"])


def _offline(folder: Path, books: Books) -> dict[str, Row]:
    """Enters the trainings, which the episodes' rows refer to. Returns their costs."""
    with gzip.open(folder / records.TRAININGS) as lines:
        return {record["key"]: books.add_training(record) for record in map(json.loads, lines)}


def _recomputed(folder: Path, books: Books) -> Iterator[tuple[Row, Row]]:
    """Each row of the log, with what its job's records give. Both are read a shard at a time."""
    with (folder / records.JOBS).open("rb") as jobs, gzip.open(folder / records.RAW) as raws:
        lines = enumerate(zip(map(json.loads, jobs), raws, strict=True))
        shards = groupby(lines, lambda line: [line[1][0][n] for n in (*_NAMES, "episodes")])
        logged = groupby(
            records.stream_rows(folder / LOG), lambda row: [row[n] for n in (*_NAMES, "shard")]
        )
        for (_, own), (_, rows) in zip(shards, logged, strict=True):
            # The later job's, where a failed episode was run again.
            found = {
                episode: costs | circumstances(job) | {n: job[n] for n in _NAMES} | {"job": number}
                for number, (job, raw) in own
                for episode, costs in books.add(job, json.loads(raw)).episodes.items()
            }
            yield from ((row, found.get(row["episode"], {"job": "none"})) for row in rows)

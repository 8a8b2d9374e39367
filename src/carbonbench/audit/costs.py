"""A log's costs, computed again from the jobs' raw records."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from statistics import fmean

import numpy as np

from carbonbench.audit.outcomes import place_of
from carbonbench.audit.verification import Check
from carbonbench.core.errors import UserError
from carbonbench.metering.accounts import Columns
from carbonbench.metering.settings import IdleWatts
from carbonbench.results import log_rows
from carbonbench.results.accounting import StudyAccount
from carbonbench.results.columns import LOG_SCHEMA
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import CALIBRATION, MANIFEST
from carbonbench.results.manifest import OfflineCosts
from carbonbench.results.records import RunNames


@dataclass(frozen=True)
class Rebased:
    """A config's mean net Joules on test, as logged and under another idle baseline."""

    task: str
    method: str
    config: str
    logged: float
    other: float


def check_costs(results: ResultsFolder, check: Check) -> None:
    manifest = results.manifest
    account, offline = _with_trainings(results, manifest.idle_watts)
    if not check.from_other_code:
        extra = sorted(set(results.log_columns()) - set(LOG_SCHEMA.names))
        check.mismatches += [f"The log's column '{name}' follows from no record" for name in extra]
    _check_watts(results, check)
    stated = {key: training.costs.model_dump() for key, training in manifest.trainings.items()}
    found = {key: costs.model_dump() for key, costs in offline.items()}
    check.compare(MANIFEST, {"trainings": stated}, {"trainings": found})
    for row, costs in _recomputed(results, account):
        check.compare(place_of(row), row, costs)
    check.compare(MANIFEST, manifest.energy.model_dump(), account.energy().model_dump())
    totals = {stage: own.model_dump() for stage, own in account.totals().items()}
    whole = {"totals": totals, "calibration": account.calibration().model_dump()}
    check.compare(MANIFEST, manifest.model_dump(), whole)
    for own in manifest.carbon.whole_study:
        check.compare(MANIFEST, own.model_dump(), account.emissions(own.factor).model_dump())


def _check_watts(results: ResultsFolder, check: Check) -> None:
    """The model's Watts cannot be checked, but no config may have its own."""
    usual: dict[object, float | None] = {}
    trained = (job for training in results.trainings() for job in training.jobs)
    for number, job in enumerate(chain(results.jobs(), trained)):
        for device in ("cpu", "gpu"):
            watts = attrgetter(f"power.{device}_watts")(job)
            if watts != usual.setdefault(getattr(job, device), watts):
                cause = f"Job {number} has other Watts than earlier ones on the same {device}"
                check.mismatches.append(cause)


def under_other_idle(folder: Path, other: IdleWatts) -> list[Rebased]:
    results, given = ResultsFolder(folder), other.model_dump(exclude_none=True)
    idle = results.manifest.idle_watts.model_copy(update=given)
    readings = results.calibration().readings if results.has(CALIBRATION) else []
    for part in given.keys() - {c.part for read in readings for c in read.channels if c.measured}:
        raise UserError(
            f"The {part}'s energy was not measured here, so it has no idle baseline.",
            f"Leave out --idle-{part}.",
            folder,
        )
    # By config and episode: each repeat's Joules, as logged and as found.
    pairs: dict[tuple[str, str, str], dict[int, list]] = defaultdict(lambda: defaultdict(list))
    for row, found in _recomputed(results, _with_trainings(results, idle)[0]):
        if row["split"] == "test" and None not in (row["joules"], found["joules"]):
            config = pairs[row["task"], row["method"], row["config"]]
            config[row["episode"]].append((row["joules"], found["joules"]))
    return [
        Rebased(*names, *map(fmean, np.transpose([np.mean(runs, 0) for runs in episodes.values()])))
        for names, episodes in pairs.items()
    ]


def keeps_order(configs: list[Rebased]) -> bool:
    """Whether each task's configs rank by energy as they did."""
    logged = sorted(configs, key=attrgetter("task", "logged"))
    return logged == sorted(logged, key=attrgetter("task", "other"))


def _with_trainings(
    results: ResultsFolder, idle: IdleWatts
) -> tuple[StudyAccount, dict[str, OfflineCosts]]:
    manifest = results.manifest
    account = StudyAccount(results.calibration(), manifest.carbon.factor, idle, manifest.prices)
    return account, {own.key: account.add_training(own) for own in results.trainings()}


def _recomputed(results: ResultsFolder, account: StudyAccount) -> Iterator[tuple[Columns, Columns]]:
    """Each row of the log, with what its job's records give. Both are read a shard at a time."""
    shard_of = attrgetter(*RunNames.model_fields, "episodes")
    jobs = enumerate(zip(results.jobs(), results.readings(), strict=True))
    shards = groupby(jobs, lambda line: shard_of(line[1][0]))
    logged = groupby(results.log_rows(), itemgetter(*RunNames.model_fields, "shard"))
    for (_, own), (_, rows) in zip(shards, logged, strict=True):
        # The later job's, where a failed episode was run again.
        found: dict[int, Columns] = {}
        for number, (job, raw) in own:
            shared = log_rows.of_job(job, number)
            found |= {at: row | shared for at, row in account.add_job(job, raw).episodes.items()}
        yield from ((row, found.get(row["episode"], {"job": "none"})) for row in rows)

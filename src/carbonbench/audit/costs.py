"""A log's costs, computed again from the jobs' raw records."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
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
from carbonbench.results.columns import ACCOUNTED, LOG_SCHEMA
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import CALIBRATION, MANIFEST
from carbonbench.results.manifest import CalibrationInfo
from carbonbench.results.records import RunNames

_NO_JOB = {"job": "none"}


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
    account, offline = _opened_account(results, manifest.idle_watts)
    if not check.from_other_code:
        extra = sorted(set(results.log_columns()) - set(LOG_SCHEMA.names))
        check.mismatches += [f"The log's column '{name}' follows from no record" for name in extra]
    _check_watts(results, check)
    trained = {"trainings": manifest.trainings, "embeddings": manifest.embeddings}
    stated = {
        kind: {key: own[key].costs.model_dump() for key in own} for kind, own in trained.items()
    }
    check.compare(MANIFEST, stated, offline)
    for row, costs in _recomputed(results, account):
        check.compare(place_of(row), row, costs)
    check.compare(MANIFEST, manifest.energy.model_dump(), account.energy().model_dump())
    totals = {stage: own.model_dump() for stage, own in account.totals().items()}
    calibration = account.calibration() or CalibrationInfo()
    whole = {"totals": totals, "calibration": calibration.model_dump()}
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
    calibration = results.calibration() if results.has(CALIBRATION) else None
    readings = calibration.readings if calibration else []
    for part in given.keys() - {c.part for read in readings for c in read.channels if c.measured}:
        raise UserError(
            f"The {part}'s energy was not measured here, so it has no idle baseline.",
            f"Leave out --idle-{part}.",
            folder,
        )
    # By config and episode: each repeat's Joules, as logged and as found.
    pairs: dict[tuple[str, str, str], dict[int, list]] = defaultdict(lambda: defaultdict(list))
    for row, found in _recomputed(results, _opened_account(results, idle)[0]):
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


def _opened_account(
    results: ResultsFolder, idle: IdleWatts
) -> tuple[StudyAccount, dict[str, dict[str, Columns]]]:
    """With all that episodes' costs refer to. Also the costs of `trainings` and `embeddings`."""
    manifest, calibration = results.manifest, results.calibration()
    account = StudyAccount(calibration, manifest.carbon.factor, idle, manifest.prices)
    offline: dict[str, dict[str, Columns]] = {"trainings": {}, "embeddings": {}}
    for own in results.trainings():
        costs = account.add_table(own) if own.embeds else account.add_training(own)
        offline["embeddings" if own.embeds else "trainings"][own.key] = costs.model_dump()
    for job, raw in zip(results.jobs(), results.readings(), strict=True):
        if job.metered and not calibration:
            raise UserError("Jobs were metered, but there is no calibration.", "Run the study.")
        if job.metered:
            account.add_calls(job, raw)
    return account, offline


def _recomputed(results: ResultsFolder, account: StudyAccount) -> Iterator[tuple[Columns, Columns]]:
    """Each row of the log, with what its job's records give. Both are read a shard at a time."""
    names = tuple(RunNames.model_fields)
    jobs = enumerate(zip(results.jobs(), results.readings(), strict=True))
    shards = groupby(jobs, lambda line: attrgetter(*names, "episodes")(line[1][0]))
    rows, nothing = results.log_rows(), dict.fromkeys(ACCOUNTED)
    row = next(rows, None)
    for (*run, span), own in shards:
        found: dict[int, Columns] = {}
        unmetered: dict[int, Columns] = {}  # by job, whose record need not name its episodes
        for number, (job, raw) in own:
            shared, costs = log_rows.of_job(job, number), account.add_job(job, raw).episodes
            # The later job's, where a failed episode was run again.
            found |= {at: nothing | columns | shared for at, columns in costs.items()}
            unmetered |= {} if job.metered else {number: nothing | shared}
        episodes = range(*map(int, span.split("-")))
        while row and [row[name] for name in names] == run and row["episode"] in episodes:
            yield row, found.get(row["episode"]) or unmetered.get(row["job"], _NO_JOB)
            row = next(rows, None)
    yield from ((left, _NO_JOB) for left in chain(filter(None, [row]), rows))

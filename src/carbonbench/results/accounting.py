"""A whole study's costs. The merge and `verify` both work them out here, from the raw records."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import asdict, replace
from itertools import pairwise
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from carbonbench.metering.accounts import CallCost, Columns, JobAccount, Pricing, one_source
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.costs import ADDITIVE, OFFLINE, OFFLINE_COUNTS, PHASES, total
from carbonbench.metering.curve import EnergyCurve, curves_of
from carbonbench.metering.flags import BUSY_HOST, FOREIGN_PROCESS
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.raw import CalibrationRecord, Meter, Readings, ShardRaw, Stage
from carbonbench.metering.sensors.base import PARTS, Part
from carbonbench.metering.settings import IdleWatts, Prices
from carbonbench.results.manifest import (
    CalibrationInfo,
    Emissions,
    EnergyInfo,
    OfflineCosts,
    PerUnit,
    SensorInfo,
    StageTotal,
)
from carbonbench.results.records import (
    LoggedCalibration,
    LoggedJob,
    LoggedTraining,
    LoggedTrainingJob,
)

_IDLE_PIECES = 5
_DISTURBED = {BUSY_HOST, FOREIGN_PROCESS}  # those that a job raises itself, before any merge
_NOTHING_NOTED: Columns = Ledger().notes()
_WITH_EMBEDDING = [cost for cost in ADDITIVE if cost != "params"]
# No cost may gain from a table, so what would include embedding a looked-up support is unknown.
_WITHOUT_SUPPORT: Columns = dict.fromkeys(
    [
        *(f"{cost}{part}" for cost in _WITH_EMBEDDING for part in ("", "_adapt")),
        *("energy_delay", "seconds_embedding", "cpu_seconds_embedding"),
    ]
)


class JobCosts(NamedTuple):
    episodes: dict[int, Columns]
    fell_back: bool  # whether the model stood in for a sensor


class StudyAccount:
    """Add the trainings and every job's calls first, since the jobs' episodes refer to them."""

    def __init__(
        self,
        calibration: LoggedCalibration | None,  # None where nothing is metered
        carbon: CarbonFactor,
        idle: IdleWatts,
        prices: Prices | None,
    ) -> None:
        self._calibration = calibration
        declared = {part: watts for part in PARTS if (watts := getattr(idle, part)) is not None}
        self._pricing = Pricing(carbon, _at_rest(calibration) | declared, prices)
        self._spent: dict[str, list[Columns]] = defaultdict(list)  # by stage
        self._added: set[Hashable] = set()
        self._sources: set[str] = set()
        self._measured: set[Part] = set()
        self._models: set[tuple[Part, str]] = set()
        self._offline: dict[str | None, Columns] = {None: dict.fromkeys(OFFLINE, 0.0)}
        # By scope: the measurement that each call is billed, and when it was taken.
        self._calls: dict[str | None, dict[tuple[int, str], CallCost]] = defaultdict(dict)
        self._taken: dict[Hashable, tuple[bool, str, str, float]] = {}
        if calibration:
            window = calibration.idle[0], calibration.long[1]
            whole = Stage(window=window, cpu_seconds=calibration.cpu_seconds)
            account = JobAccount(calibration.readings, calibration.power, self._pricing)
            self._spend("calibration", [account.stage(whole)])

    def add_training(self, training: LoggedTraining) -> OfflineCosts:
        self._offline[training.key] = costs = self._add_stretches(training, "offline")
        return OfflineCosts(**costs)

    def add_table(self, table: LoggedTraining) -> OfflineCosts:
        """Of embeddings. It counts in the study's footprint, and in no config's costs."""
        return OfflineCosts(**self._add_stretches(table, "embedding"))

    def add_calls(self, job: LoggedJob, raw: ShardRaw) -> None:
        """Each backbone call is billed its earliest measurement, so a new config changes none.

        One that other work may have disturbed gives way to one that it did not.
        """
        if not raw.scope:
            return
        for call, cost in self._account(job, raw.readings).calls(raw).items():
            taken = not _DISTURBED.isdisjoint(job.flags), job.started, job.node, cost.began
            if taken <= self._taken.get((raw.scope, call), taken):
                self._taken[raw.scope, call], self._calls[raw.scope][call] = taken, cost

    def add_job(self, job: LoggedJob, raw: ShardRaw) -> JobCosts:
        account = self._account(job, raw.readings)
        for worker in raw.start_ups:
            # Configs may have shared a worker.
            if self._is_new(job.node, worker.loading.window):
                self._spend("loading", [account.stage(worker.loading)])
                self._spend("warm_up", [account.stage(worker.warm_up)])
        # Runs that differ only in their labels share a job, which was paid for once.
        is_new = self._is_new(job.key, job.episodes, job.started)
        if raw.unmetered:
            if is_new:
                self._spend("unmetered", [account.stage(raw.unmetered)])
            noted = {int(at): _NOTHING_NOTED | own for at, own in raw.noted.items()}
            return JobCosts(noted, fell_back=False)
        calls = account.calls(raw)
        billed = {call: self._calls[raw.scope].get(call, own) for call, own in calls.items()}
        rows = account.episodes(raw, job.hosted, billed)
        for meter in raw.meters if job.also_local else ():
            _price_local_time(rows[meter.episode], meter, self._pricing.prices)
        if is_new:
            # The footprint is what was spent, so a call counts each time that it was computed.
            made = (own.costs for at, own in calls.items() if self._is_new(job.node, own.began, at))
            self._spend("episodes", [*account.own_work(raw), *made] if calls else [*rows.values()])
        ran = (row for row in rows.values() if row["seconds"] and not job.hosted)
        self._sources |= {row["energy_source"] or "unknown" for row in ran}
        self._measured |= account.measured
        self._models |= account.models
        prepared_by = [job.training, job.index, *job.derived, *job.of_members]
        paid = _summed([self._offline[key] for key in prepared_by], OFFLINE)
        offline = {f"{cost}_offline": value for cost, value in paid.items()}
        unknown = _WITHOUT_SUPPORT if job.looks_up_support else {}
        rows = {at: row | offline | unknown for at, row in rows.items()}
        return JobCosts(rows, bool(account.fallbacks))

    def energy(self) -> EnergyInfo:
        # Blocks are measured too, so with whole episodes they are no mixture of devices.
        blocks = self._sources == {"measured", "apportioned"}
        models = {part: sorted(m for own, m in self._models if own == part) for part in PARTS}
        idle = {part: self._pricing.idle_watts.get(part) for part in sorted(self._measured)}
        return EnergyInfo.model_validate(
            {
                "source": "apportioned" if blocks else one_source(self._sources) or "unknown",
                **{f"{part}_model": "; ".join(used) for part, used in models.items() if used},
                "idle_watts_subtracted": idle or "none, as nothing was measured",
            }
        )

    def totals(self) -> dict[str, StageTotal]:
        """By stage, and for the `whole` study."""
        stages = {stage: _summed(rows) for stage, rows in self._spent.items()}
        stages["whole"] = _summed(list(stages.values()))
        return {stage: StageTotal(**costs) for stage, costs in stages.items()}

    def emissions(self, factor: CarbonFactor) -> Emissions:
        joules = self.totals()["whole"].joules
        return Emissions(**asdict(factor), co2_g=None if joules is None else factor.grams(joules))

    def calibration(self) -> CalibrationInfo | None:
        if (record := self._calibration) is None:
            return None
        began, ended, units = record.long
        short = fmean(end - start for start, end, _ in record.short)
        curves = curves_of(record.readings)
        return CalibrationInfo(
            workload=record.workload,
            seconds_a_unit=PerUnit(short_windows=short, long_window=(ended - began) / units),
            cpu_governors=record.cpu_governors or "none shown",
            gpu_state=record.gpu_state,
            **{str(part): _sensor_info(curve, record) for part, curve in curves.items()},
        )

    def _add_stretches(self, training: LoggedTraining, stage: str) -> Columns:
        spent = []
        for job in training.jobs:
            account = self._account(job, job.raw.readings)
            self._spend("loading", [account.stage(job.raw.loading)])
            spent += [dict(stretch) | account.stage(stretch) for stretch in job.raw.stretches]
        self._spend(stage, spent)
        costs = _summed(spent, OFFLINE)
        if not (training.jobs[-1].model_free or any(stretch["counted"] for stretch in spent)):
            costs |= dict.fromkeys(OFFLINE_COUNTS)
        return costs

    def _account(self, job: LoggedJob | LoggedTrainingJob, readings: list[Readings]) -> JobAccount:
        power = job.power
        if job.gpu and not job.metered:
            # No sensor was read. Without torch the GPU did nothing, and with it at most its limit.
            busy = power.gpu_watts or job.gpu.power_limit_watts
            power = replace(power, gpu_watts=busy if "torch" in job.versions else 0.0)
        return JobAccount(readings, power, self._pricing)

    def _is_new(self, *identity: Hashable) -> bool:
        is_new = identity not in self._added
        self._added.add(identity)
        return is_new

    def _spend(self, stage: str, rows: list[Columns]) -> None:
        self._spent[stage].append(_summed(rows))


def _at_rest(calibration: LoggedCalibration | None) -> dict[Part, float | None]:
    if calibration is None:
        return {}
    curves = curves_of(calibration.readings)
    return {part: own.watts(*calibration.idle) for part, own in curves.items() if own.measured}


def _price_local_time(row: Columns, meter: Meter, prices: Prices | None) -> None:
    """Beside what the service charged. Its tokens and the local ones are counted together."""
    if not (prices and prices.device_hour):
        return
    for phase in PHASES:
        waited = sum(request.seconds for request in meter.requests if request.phase == phase)
        local = max(row[f"seconds_{phase}"] - waited, 0.0) * prices.device_hour / 3600
        for column in (f"usd_{phase}", "usd"):
            row[column] = total([row[column], local])


def _summed(rows: list[Columns], costs: Iterable[str] = tuple(StageTotal.model_fields)) -> Columns:
    return {cost: total(row[cost] for row in rows) for cost in costs}


def _sensor_info(curve: EnergyCurve, record: CalibrationRecord) -> SensorInfo:
    edges = np.linspace(*record.idle, _IDLE_PIECES + 1).tolist()
    pieces = [watts for piece in pairwise(edges) if (watts := curve.watts(*piece)) is not None]
    short = [j for start, end, _ in record.short if (j := curve.joules(start, end)) is not None]
    began, ended, units = record.long
    long, moved = curve.joules(began, ended), curve.segments[curve.segments > 0]
    return SensorInfo(
        sensor=curve.sensor,
        idle_watts=curve.watts(*record.idle),
        idle_watts_sd=stdev(pieces) if len(pieces) > 1 else None,
        seconds_between_readings=float(np.median(np.diff(curve.times))) if len(moved) else None,
        smallest_step_joules=float(moved.min()) if len(moved) else None,
        gross_joules_a_unit=PerUnit(
            short_windows=fmean(short) if short else None, long_window=long and long / units
        ),
    )

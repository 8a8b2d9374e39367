"""A study's costs, job by job. The merge and `verify` both keep these books, from raw records."""

from collections import defaultdict
from typing import Any

from carbonbench.metering.accounts import Account, Row, Tariff, one_source, total
from carbonbench.metering.calibration import idle_watts
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.costs import OFFLINE, OFFLINE_COUNTS
from carbonbench.metering.sensors.base import PARTS, Part
from carbonbench.metering.sensors.model import PowerModel
from carbonbench.metering.settings import IdleWatts, Prices

_TOTALLED = ("joules", "joules_gross", "seconds")


class Books:
    """A job, like the calibration, holds its `power` model."""

    def __init__(
        self, calibration: Row, carbon: CarbonFactor, idle: IdleWatts, prices: Prices | None
    ) -> None:
        declared: dict[Any, float] = idle.model_dump(exclude_none=True)
        self.tariff = Tariff(carbon, idle_watts(calibration) | declared, prices)
        self._spent: dict[str, list[Row]] = defaultdict(list)
        self._entered: set[tuple[str, ...]] = set()
        self._sources: set[str] = set()
        self._measured: set[Part] = set()
        self._models: set[tuple[Part, str]] = set()
        self._offline: dict[str | None, Row] = {None: dict.fromkeys(OFFLINE, 0.0)}
        raw = {"readings": calibration["readings"], "meters": [], "start_ups": []}
        window = [calibration["idle"][0], calibration["long"][1]]
        account = Account(raw, PowerModel(**calibration["power"]), self.tariff)
        self._enter("calibration", [account.stage({**calibration, "window": window})])

    def add(self, job: Row, raw: Row) -> Account:
        account = Account(raw, PowerModel(**job["power"]), self.tariff, job.get("hosted"))
        paid = [self._offline[job["training"]], self._offline[job.get("index")]]
        offline = {f"{cost}_offline": total([row[cost] for row in paid]) for cost in OFFLINE}
        for row in account.episodes.values():
            row.update(offline)
        # Runs that differ only in their labels share a job, which was paid for once.
        if (identity := (job["key"], job["episodes"], job["started"])) not in self._entered:
            self._entered.add(identity)
            self._enter("loading", account.loading)
            self._enter("warm_up", account.warm_ups)
            self._enter("episodes", list(account.episodes.values()))
        ran = (row for row in account.episodes.values() if row["seconds"] and not job.get("hosted"))
        self._sources |= {row["energy_source"] or "unknown" for row in ran}
        self._measured |= account.measured
        self._models |= account.models
        return account

    def energy(self) -> dict[str, Any]:
        """Where the jobs' Joules came from. A model or a baseline that none used is left out."""
        # Blocks are measured too, so with whole episodes they are no mixture of devices.
        blocks = self._sources == {"measured", "apportioned"}
        models = {part: sorted(m for own, m in self._models if own == part) for part in PARTS}
        idle = {part: self.tariff.idle_watts.get(part) for part in sorted(self._measured)}
        return {
            "source": "apportioned" if blocks else one_source(self._sources) or "unknown",
            **{f"{part}_model": "; ".join(used) for part, used in models.items() if used},
            "idle_watts_subtracted": idle or "none, as nothing was measured",
        }

    def add_training(self, training: Row) -> Row:
        """Its costs, over all its `jobs`, each of which holds its `raw` records."""
        spent, jobs = [], training["jobs"]
        for job in jobs:
            raw = {"readings": job["raw"]["readings"], "meters": [], "start_ups": []}
            account = Account(raw, PowerModel(**job["power"]), self.tariff)
            self._enter("loading", [account.stage(job["raw"]["loading"])])
            spent += [stretch | account.stage(stretch) for stretch in job["raw"]["stretches"]]
        self._enter("offline", spent)
        counted = jobs[-1]["model_free"] or any(stretch["counted"] for stretch in spent)
        self._offline[training["key"]] = {
            cost: total([row[cost] for row in spent]) for cost in OFFLINE
        } | ({} if counted else dict.fromkeys(OFFLINE_COUNTS))
        return self._offline[training["key"]]

    def totals(self) -> dict[str, Row]:
        """By stage, and for the `whole` study. A total with an unknown part is unknown."""
        stages = {stage: _summed(rows) for stage, rows in self._spent.items()}
        return {**stages, "whole": _summed(list(stages.values()))}

    def _enter(self, stage: str, rows: list[Row]) -> None:
        self._spent[stage].append(_summed(rows))


def _summed(rows: list[Row]) -> Row:
    return {cost: total([row[cost] for row in rows]) for cost in _TOTALLED}

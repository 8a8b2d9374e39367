"""From a job's raw records to its costs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean
from typing import Any

from carbonbench.metering.attribution import Share, Window, attribute
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.costs import ADDITIVE, FEDERATED, ONE_OFF, PHASES
from carbonbench.metering.curve import curves_of
from carbonbench.metering.hosted import hosted_costs
from carbonbench.metering.ledger import CLOCKS
from carbonbench.metering.parties import joules_by_party
from carbonbench.metering.sensors.base import PARTS, Part
from carbonbench.metering.sensors.model import PowerModel
from carbonbench.metering.settings import Prices

Row = dict[str, Any]


@dataclass(frozen=True)
class Tariff:
    """What is applied after the fact, so that changing it reruns no model."""

    carbon: CarbonFactor
    idle_watts: dict[Part, float | None] = field(default_factory=dict)
    prices: Prices | None = None


class Account:
    """`raw` holds a job's `meters` (one an episode), `start_ups` (one a worker) and `readings`.

    `hosted` is the name under which its hosted model, if it has one, is priced.
    """

    def __init__(
        self, raw: dict[str, Any], power: PowerModel, tariff: Tariff, hosted: str | None = None
    ) -> None:
        self._power, self._tariff = power, tariff
        self._curves = curves_of(raw["readings"])
        self._parts = [part for part in PARTS if part in power.basis]
        self.episodes: dict[int, Row] = {}
        # Episodes in which a sensor's readings could not be trusted, so that the model stood in.
        self.fallbacks: set[int] = set()
        # What its Joules rest on: the parts that a sensor measured, and each model, in words.
        self.measured: set[Part] = set()
        self.models: set[tuple[Part, str]] = set()
        for _, own in groupby(raw["meters"], lambda meter: meter["worker"]):
            meters = list(own)
            if hosted:
                self.episodes |= {m["episode"]: self._hosted_episode(m, hosted) for m in meters}
                continue
            for meter, share in zip(meters, self._shares(meters), strict=True):
                self.episodes[meter["episode"]] = self._episode(meter, share)
        self.loading = [self.stage(worker["loading"]) for worker in raw["start_ups"]]
        self.warm_ups = [self.stage(worker["warm_up"]) for worker in raw["start_ups"]]
        start_up = {f"{cost}_startup": self._start_up(cost) for cost in ONE_OFF}
        for row in self.episodes.values():
            row.update(start_up)

    def _shares(self, meters: list[Row]) -> Iterator[Share | None]:
        windows = [
            Window(*meter["window"], *(meter["costs"][f"seconds_{phase}"] for phase in PHASES))
            for meter in meters
            if meter["window"]
        ]
        shares = iter(attribute(self._curves, windows) if self._curves and windows else [])
        return (next(shares, None) if meter["window"] else None for meter in meters)

    def _episode(self, meter: Row, share: Share | None) -> Row:
        row, read = dict.fromkeys(FEDERATED) | meter["costs"], share.joules if share else {}
        if share and len(read) < len(self._curves):
            self.fallbacks.add(meter["episode"])
        for index, phase in enumerate(PHASES):
            seconds, cpu_seconds = (row[f"{clock}_{phase}"] for clock in CLOCKS)
            gross = {part: joules[index] for part, joules in read.items()}
            costs = self._energy(gross, seconds, cpu_seconds)
            costs["usd"] = self._usd(row, phase)
            row.update({f"{cost}_{phase}": value for cost, value in costs.items()})
        for cost in ADDITIVE:
            row[cost] = total([row[f"{cost}_{phase}"] for phase in PHASES])
        row |= joules_by_party(row)
        row["energy_delay"] = None if row["joules"] is None else row["joules"] * row["seconds"]
        sources = {
            part: share.source
            if share and part in read and self._curves[part].measured
            else "modelled"
            for part in self._parts
            if meter["window"] and row[f"joules_{part}"] is not None
        }
        row.update({f"energy_source_{part}": sources.get(part) for part in PARTS})
        row["energy_source"] = None if row["joules"] is None else one_source(set(sources.values()))
        row["energy_block"] = f"{meter['worker']}.{share.block}" if share else None
        return row

    def _hosted_episode(self, meter: Row, name: str) -> Row:
        prices = self._tariff.prices.hosted.get(name) if self._tariff.prices else None
        return self._episode(meter, None) | hosted_costs(meter["requests"], prices)

    def stage(self, stage: Row) -> Row:
        """Work outside any episode: its `window` and its `cpu_seconds`."""
        began, ended = stage["window"]
        read = {part: curve.joules(began, ended) for part, curve in self._curves.items()}
        gross = {part: joules for part, joules in read.items() if joules is not None}
        clocks = {"seconds": ended - began, "cpu_seconds": stage["cpu_seconds"]}
        return clocks | self._energy(gross, **clocks)

    def _energy(self, read: dict[Part, float], seconds: float, cpu_seconds: float) -> Row:
        gross: dict[Part, float | None] = {}
        net: dict[Part, float | None] = {}
        for part in PARTS:
            gross[part] = net[part] = read.get(part, self._power.joules(part, cpu_seconds, seconds))
            if part in read and self._curves[part].measured:
                idle = self._tariff.idle_watts.get(part)
                # Never clipped: that would inflate the mean of small costs.
                net[part] = None if idle is None else read[part] - idle * seconds
                self.measured.add(part)
            elif part in read:
                self.models.add((part, f"{self._curves[part].sensor}'s estimate from CPU load"))
            elif part in self._parts and seconds:
                self.models.add((part, self._power.basis[part]))
        joules = total(list(net.values()))
        return {
            "joules": joules,
            "joules_gross": total(list(gross.values())),
            **{f"joules_{part}": net[part] for part in PARTS},
            "co2_g": None if joules is None else self._tariff.carbon.grams(joules),
        }

    def _usd(self, row: Row, phase: str) -> float | None:
        names = ("seconds", "tokens", "tokens_stateless", "tokens_generated")
        prices = self._tariff.prices
        return prices.usd(*(row[f"{name}_{phase}"] for name in names)) if prices else None

    def _start_up(self, cost: str) -> float | None:
        """Loading, and what a first episode costs beyond a later one, as for compiling."""
        groups = (self.loading, self.warm_ups, self.episodes.values())
        values = [[row[cost] for row in rows] for rows in groups]
        if not all(values) or any(None in group for group in values):
            return None
        loading, first, later = map(fmean, values)
        return loading + max(first - later, 0.0)


def total(values: list[float | None]) -> float | None:
    return None if None in values else sum(value or 0.0 for value in values)


def one_source(sources: set[str]) -> str | None:
    return "mixed" if len(sources) > 1 else next(iter(sources), None)

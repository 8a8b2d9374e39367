"""From a job's raw records to its costs."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from statistics import fmean
from typing import Any, NamedTuple

from carbonbench.metering.attribution import EpisodeWindow, Share, attribute
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.costs import ADDITIVE, FEDERATED, ONE_OFF, PHASES, latencies, total
from carbonbench.metering.curve import curves_of
from carbonbench.metering.hosted import hosted_costs
from carbonbench.metering.ledger import CLOCKS
from carbonbench.metering.parties import joules_by_party
from carbonbench.metering.raw import BackboneCall, Meter, Readings, ShardRaw, Stage
from carbonbench.metering.sensors.base import PARTS, Part
from carbonbench.metering.sensors.model import PowerModel
from carbonbench.metering.settings import Prices

# By their names in the log, which follow from the registry of costs.
Columns = dict[str, Any]


@dataclass(frozen=True)
class Pricing:
    """What is applied after the fact, so that changing it reruns no model."""

    carbon: CarbonFactor
    idle_watts: dict[Part, float | None] = field(default_factory=dict)
    prices: Prices | None = None


class CallCost(NamedTuple):
    """One measurement of a backbone call."""

    began: float  # its episode, on the job's clock
    costs: Columns  # clocks and energy
    sources: dict[Part, str]


# By episode and `BackboneCall.key`.
CallCosts = Mapping[tuple[int, str], CallCost]


class JobAccount:
    """Costs a job's episodes and stages, and keeps track of what their Joules rest on."""

    def __init__(self, readings: list[Readings], power: PowerModel, pricing: Pricing) -> None:
        self._curves, self._power, self._pricing = curves_of(readings), power, pricing
        self._parts = [part for part in PARTS if part in power.basis]
        # Episodes in which a sensor's readings could not be trusted, so that the model stood in.
        self.fallbacks: set[int] = set()
        self.measured: set[Part] = set()
        self.models: set[tuple[Part, str]] = set()  # each in words

    def stage(self, stage: Stage) -> Columns:
        read = {part: curve.joules(*stage.window) for part, curve in self._curves.items()}
        gross = {part: joules for part, joules in read.items() if joules is not None}
        clocks = {"seconds": stage.seconds, "cpu_seconds": stage.cpu_seconds}
        return clocks | self._energy(gross, **clocks)

    def calls(self, raw: ShardRaw) -> CallCosts:
        """This job's measurement of each backbone call that its episodes made."""
        used = {(meter.episode, call.key) for meter in raw.meters for call in meter.calls}
        return {
            (meter.episode, call.key): self._call(call, meter, share)
            for meters in (*raw.lenders, raw.meters)
            for meter, share in self._shares(meters)
            for call in meter.calls
            if not call.replayed and (meter.episode, call.key) in used
        }

    def own_work(self, raw: ShardRaw) -> list[Columns]:
        """What each episode spent beside its backbone calls."""
        return [self._episode(meter, share, None) for meter, share in self._shares(raw.meters)]

    def episodes(
        self, raw: ShardRaw, hosted: str | None = None, billed: CallCosts | None = None
    ) -> dict[int, Columns]:
        """`hosted` is the name under which its hosted model, if it has one, is priced.

        `billed` holds the measurement that each call is billed, by default this job's.
        """
        billed = self.calls(raw) if billed is None else billed
        if hosted:
            prices = self._pricing.prices.hosted.get(hosted) if self._pricing.prices else None
            rows = {
                meter.episode: self._episode(meter, None, {}) | hosted_costs(meter.requests, prices)
                for meter in raw.meters
            }
        else:
            shares = self._shares(raw.meters)
            rows = {meter.episode: self._episode(meter, own, billed) for meter, own in shares}
        loading = [self.stage(worker.loading) for worker in raw.start_ups]
        warm_ups = [self.stage(worker.warm_up) for worker in raw.start_ups]
        usual = [self.stage(worker.usual) for worker in raw.start_ups if worker.usual]
        groups = loading, warm_ups, usual or list(rows.values())
        start_up = {f"{cost}_startup": _start_up(cost, groups) for cost in ONE_OFF}
        return {episode: row | start_up for episode, row in rows.items()}

    def _shares(self, every: list[Meter]) -> Iterator[tuple[Meter, Share | None]]:
        for _, own in groupby(every, lambda meter: meter.worker):
            meters = list(own)
            windows = [
                EpisodeWindow(*meter.window, *(meter.costs[f"seconds_{p}"] or 0.0 for p in PHASES))
                for meter in meters
                if meter.window
            ]
            shares = iter(attribute(self._curves, windows) if self._curves and windows else [])
            yield from ((meter, next(shares, None) if meter.window else None) for meter in meters)

    def _episode(self, meter: Meter, share: Share | None, billed: CallCosts | None) -> Columns:
        """Its own work, and the `billed` measurement of each call in place of its own."""
        row: Columns = dict.fromkeys(FEDERATED) | meter.costs
        read = share.joules if share else {}
        if share and len(read) < len(self._curves):
            self.fallbacks.add(meter.episode)
        for index, phase in enumerate(PHASES):
            gross = {part: joules[index] for part, joules in read.items()}
            costs = self._energy(gross, *(row[f"{clock}_{phase}"] for clock in CLOCKS))
            row |= {f"{cost}_{phase}": value for cost, value in costs.items()}
        sources, served = self._sources(share), list(meter.served)
        ends = list(accumulate(served))[:-1]
        for call in meter.calls:
            own = None if call.replayed else self._call(call, meter, share)
            one = None if billed is None else billed[meter.episode, call.key]
            if own != one:
                seconds = _add_call(row, call.phase, own, -1) + _add_call(row, call.phase, one, 1)
                if served and call.phase == "infer":
                    served[bisect_left(ends, call.at)] += seconds
                sources = _joint_sources(sources, one.sources) if one else sources
        row |= latencies(served) if served else {}
        row |= {f"usd_{phase}": self._usd(row, phase) for phase in PHASES}
        row |= {cost: total(row[f"{cost}_{phase}"] for phase in PHASES) for cost in ADDITIVE}
        row |= joules_by_party(row)
        row["energy_delay"] = None if row["joules"] is None else row["joules"] * row["seconds"]
        known = [part for part in sources if meter.window and row[f"joules_{part}"] is not None]
        sources = {part: sources[part] for part in known}
        row |= {f"energy_source_{part}": sources.get(part) for part in PARTS}
        row["energy_source"] = None if row["joules"] is None else one_source(set(sources.values()))
        row["energy_block"] = f"{meter.worker}.{share.block}" if share else None
        return row

    def _call(self, call: BackboneCall, meter: Meter, share: Share | None) -> CallCost:
        """No sensor resolves a call, so it has its seconds' share of its phase's readings."""
        index, whole = PHASES.index(call.phase), meter.costs[f"seconds_{call.phase}"]
        fraction = call.seconds / whole if whole else 0.0
        read = {part: own[index] * fraction for part, own in share.joules.items()} if share else {}
        clocks = {"seconds": call.seconds, "cpu_seconds": call.cpu_seconds}
        began = meter.window[0] if meter.window else 0.0
        return CallCost(began, clocks | self._energy(read, **clocks), self._sources(share))

    def _sources(self, share: Share | None) -> dict[Part, str]:
        return {
            part: share.source
            if share and part in share.joules and self._curves[part].measured
            else "modelled"
            for part in self._parts
        }

    def _energy(self, read: dict[Part, float], seconds: float, cpu_seconds: float) -> Columns:
        gross: dict[Part, float | None] = {}
        net: dict[Part, float | None] = {}
        for part in PARTS:
            gross[part] = net[part] = read.get(part, self._power.joules(part, cpu_seconds, seconds))
            if part in read and self._curves[part].measured:
                idle = self._pricing.idle_watts.get(part)
                # Never clipped: that would inflate the mean of small costs.
                net[part] = None if idle is None else read[part] - idle * seconds
                self.measured.add(part)
            elif part in read:
                self.models.add((part, f"{self._curves[part].sensor}'s estimate from CPU load"))
            elif part in self._parts and seconds:
                self.models.add((part, self._power.basis[part]))
        joules = total(net.values())
        return {
            "joules": joules,
            "joules_gross": total(gross.values()),
            **{f"joules_{part}": net[part] for part in PARTS},
            "co2_g": None if joules is None else self._pricing.carbon.grams(joules),
        }

    def _usd(self, row: Columns, phase: str) -> float | None:
        names = ("seconds", "tokens", "tokens_stateless", "tokens_generated")
        prices = self._pricing.prices
        return prices.usd(*(row[f"{name}_{phase}"] for name in names)) if prices else None


def _add_call(row: Columns, phase: str, call: CallCost | None, sign: int) -> float:
    """Returns the seconds that this adds."""
    if call is None:
        return 0.0
    for cost, amount in call.costs.items():
        row[f"{cost}_{phase}"] = total([row[f"{cost}_{phase}"], amount and sign * amount])
        if cost in CLOCKS:
            row[f"{cost}_embedding"] = max(row[f"{cost}_embedding"] + sign * amount, 0.0)
    return sign * call.costs["seconds"]


def _joint_sources(own: dict[Part, str], call: dict[Part, str]) -> dict[Part, str]:
    """Where sensors read both, the call's resolution counts, as it is most of the energy."""
    return {
        part: call[part] if (source == "modelled") == (call[part] == "modelled") else "mixed"
        for part, source in own.items()
    }


def one_source(sources: set[str]) -> str | None:
    return "mixed" if len(sources) > 1 else next(iter(sources), None)


def _start_up(cost: str, groups: Sequence[list[Columns]]) -> float | None:
    """Loading, and what a first episode costs beyond a later one, as for compiling."""
    values = [[row[cost] for row in rows] for rows in groups]
    if not all(values) or any(None in group for group in values):
        return None
    loading, first, later = map(fmean, values)
    return loading + max(first - later, 0.0)

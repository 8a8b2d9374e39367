"""A log as arrays: for each task its ordered episodes, and every config on those that it ran."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import (
    LABELS,
    PARTS,
    POSITION,
    STRATA,
    is_energy,
    is_timed,
    may_be_exact,
)
from carbonbench.analysis.reading.disturbance import leeway, moves_of
from carbonbench.analysis.reading.log import Log
from carbonbench.core.errors import UserError
from carbonbench.results.columns import METERED
from carbonbench.results.manifest import Manifest
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.rules import cost_rule, utility_rule
from carbonbench.stats.scores import TOLERANCE
from carbonbench.stats.settings import PROXY, Analysis, CostSettings
from carbonbench.stats.units import PooledUnits, episode_order, natural_key

Key = tuple[str, str]  # method, config


@dataclass(frozen=True, eq=False)
class ConfigResult:
    """One config: its utility on the episodes that it ran, and its costs on the metered ones.

    `costs` lacks any cost that is null on a metered episode, and all if there is none.
    """

    method: str
    config: str
    knobs: dict[str, Any]
    reference: bool
    utility: Mean
    costs: dict[str, Mean]
    parts: dict[str, float]  # the means of columns such as joules_adapt
    runs: frozenset[str]  # of its metered episodes
    tokenizers: frozenset[str]

    @property
    def key(self) -> Key:
        return self.method, self.config

    @property
    def name(self) -> str:
        return self.method if self.config == "default" else f"{self.method} ({self.config})"

    @property
    def backbone(self) -> str | None:
        return None if self.knobs.get("backbone") is None else str(self.knobs["backbone"])


@dataclass(frozen=True, eq=False)
class Panel:
    """Only `failures` names a `broken` config, or any config once all episodes are excluded."""

    task: str
    episodes: list[str]
    entries: list[ConfigResult]
    weight: float = 1.0
    failures: dict[Key, int] = field(default_factory=dict)
    excluded: int = 0
    strata: dict[str, np.ndarray] = field(default_factory=dict)  # "" where an episode has none
    dev: "Panel | None" = None
    diagnostic: "Panel | None" = None
    # Where `episodes` are stratified rounds or continual blocks: the entries, episode by episode.
    by_episode: "Panel | None" = None
    # Of a mixture of tasks: the one with the largest unit, in whose units it is counted.
    coarsest: "Panel | None" = None
    # The configs that ended in `error` on every episode, which is a mistake and no result.
    broken: frozenset[Key] = frozenset()
    # Its results decided how many episodes ran, so only bounds that hold at all times are valid.
    raced: bool = False
    # Of a task: how many episodes each config ran, and how many of those were metered.
    ran: dict[Key, int] = field(default_factory=dict)
    metered: dict[Key, int] = field(default_factory=dict)

    @property
    def in_blocks(self) -> bool:
        return self.by_episode is not None and POSITION in self.by_episode.strata

    @property
    def unit(self) -> str:
        if self.coarsest:
            return self.coarsest.unit
        return "block" if self.in_blocks else "round" if self.by_episode else "episode"

    @property
    def unit_size(self) -> int:
        """How many episodes each of `episodes` stands for."""
        if self.coarsest:
            return self.coarsest.unit_size
        return len((self.by_episode or self).episodes) // max(len(self.episodes), 1)

    def by_method(self) -> dict[str, list[ConfigResult]]:
        methods: dict[str, list[ConfigResult]] = {}
        for entry in self.entries:
            methods.setdefault(entry.method, []).append(entry)
        return methods

    def levels(self, stratum: str) -> set[str]:
        return set((self.by_episode or self).strata.get(stratum, [])) - {""}

    def where(self, stratum: str, level: str) -> "Panel":
        if self.by_episode and stratum not in self.strata:
            if self.in_blocks:
                return self.among(stratum, [level])
            return self._episode_by_episode().where(stratum, level)
        kept = np.flatnonzero(self.strata[stratum] == level)
        if len(kept) == len(self.episodes):
            return self
        entries = _narrowed(self.entries, lambda mean: mean.take(kept))
        episodes = [self.episodes[i] for i in kept]
        return Panel(self.task, episodes, entries, self.weight, dev=self.dev, raced=self.raced)

    def among(self, stratum: str, levels: Sequence[str]) -> "Panel":
        """Each block's mean over its episodes at these levels, since those are not independent."""
        fine = self._episode_by_episode()
        kept = np.flatnonzero(np.isin(fine.strata[stratum], levels))
        present = set(blocks := fine.strata["round"][kept])
        names = [name for name in self.episodes if name in present]
        entries = _by_unit(fine.entries, kept, pd.Index(names).get_indexer(blocks), len(names))
        return Panel(self.task, names, entries, self.weight, dev=self.dev, raced=self.raced)

    def _episode_by_episode(self) -> "Panel":
        assert self.by_episode
        keys = {entry.key for entry in self.entries}
        own = [entry for entry in self.by_episode.entries if entry.key in keys]
        return replace(self.by_episode, entries=own, dev=self.dev)


def panels_of(log: Log, manifest: Manifest, on_failure: str) -> list[Panel]:
    """The test panel of each task, in the study's order or else by name."""
    # The first tables ranked such configs, and `verify` must make those tables again.
    broken = _broken(log.frame) if manifest.tables_version > 1 else {}
    splits = {
        key: _panel(log, places, manifest, on_failure, broken.get(key[0], frozenset()))
        for key, places in log.frame.groupby(["task", "split"], sort=False).indices.items()
    }
    tasks = _ordered([task for task, split in splits if split == "test"], list(manifest.tasks))
    return [
        replace(
            splits[task, "test"],
            dev=splits.get((task, "dev")),
            diagnostic=splits.get((task, "diagnostic")),
        )
        for task in tasks
    ]


def pooled(panels: Sequence[Panel], name: str, analysis: Analysis) -> Panel:
    """The weighted mixture of tasks, for the configs that ran on all of them."""
    if len(panels) == 1:
        return replace(panels[0], task=name)
    pooling = pooling_of(panels, analysis)
    weights = [panel.weight for panel in panels]
    by_key = [{entry.key: entry for entry in panel.entries} for panel in panels]
    entries = []
    for first in panels[0].entries:
        same = [found[first.key] for found in by_key if first.key in found]
        if len(same) == len(panels):
            costs = [cost for cost in first.costs if all(cost in entry.costs for entry in same)]
            entry = replace(
                first,
                utility=pooling.mean([entry.utility for entry in same], weights),
                costs={c: pooling.mean([entry.costs[c] for entry in same], weights) for c in costs},
                runs=frozenset().union(*(entry.runs for entry in same)),
                tokenizers=frozenset().union(*(entry.tokenizers for entry in same)),
            )
            entries.append(entry)
    devs = [panel.dev for panel in panels if panel.dev and panel.dev.entries]
    chooses = analysis.choose_knobs_on == "dev" and len(devs) == len(panels)
    dev = pooled(devs, name, analysis) if chooses else None
    units = [str(unit) for unit in range(pooling.size)]
    coarsest, raced = max(panels, key=lambda p: p.unit_size), any(p.raced for p in panels)
    entries = _narrowed(entries, lambda mean: mean)
    return Panel(name, units, entries, dev=dev, coarsest=coarsest, raced=raced)


def pooling_of(panels: Sequence[Panel], analysis: Analysis) -> PooledUnits:
    ids, raced = [panel.episodes for panel in panels], any(panel.raced for panel in panels)
    return PooledUnits.of(ids, analysis.interval == "anytime", raced)


def _narrowed(entries: list[ConfigResult], narrow: Callable[[Mean], Mean]) -> list[ConfigResult]:
    """Without the configs and costs that this leaves with no episode."""
    kept = []
    for entry in entries:
        if (utility := narrow(entry.utility)).size:
            costs = {cost: own for cost, mean in entry.costs.items() if (own := narrow(mean)).size}
            kept.append(replace(entry, utility=utility, costs=costs))
    return kept


def _ordered(names: Sequence[Any], declared: list[Any]) -> list[Any]:
    known = [name for name in dict.fromkeys(declared) if name in names]
    return known + sorted(set(names) - set(known), key=natural_key)


def _broken(frame: pd.DataFrame) -> dict[Any, frozenset[Key]]:
    """By task. Where that would be all of its configs they stay, so that there is a report."""
    configs = [frame[column] for column in ("task", "method", "config")]
    raised = (frame["status"] == "error").groupby(configs).all()
    return {
        task: frozenset(() if own.all() else (key[1:] for key in own.index[own]))
        for task, own in raised.groupby(level=0)
    }


def _panel(
    log: Log, places: np.ndarray, manifest: Manifest, on_failure: str, broken: frozenset[Key]
) -> Panel:
    """Of the log's rows at these places. Its many costs are copied for the metered ones alone."""
    rows = log.frame.filter([*LABELS, "utility", METERED, PROXY]).iloc[places]
    task, is_metered = rows["task"].iloc[0], rows[METERED].to_numpy()
    codes, ids = pd.factorize(rows["episode"])
    failed = (rows["status"] != "ok").to_numpy()
    raced = manifest.task(task).raced and rows["split"].iloc[0] == "test"
    anytime = raced or manifest.analysis.interval == "anytime"
    order = episode_order(ids.tolist(), anytime)
    groups = rows.groupby(["method", "config"], sort=False).indices
    if on_failure == "exclude":
        spoiled = [codes[own][failed[own]] for key, own in groups.items() if key not in broken]
        order = order[~np.isin(order, np.concatenate([[], *spoiled]))]
    position = np.full(len(ids), -1)
    position[order] = np.arange(len(order))
    positions = position[codes]
    repeats = pd.factorize(rows["repeat"], sort=True)[0]
    entries, failures, ran, metered = [], {}, {}, {}
    for key in _ordered(list(groups), [(info.method, info.config) for info in manifest.configs]):
        own = groups[key]
        failures[key] = len(np.unique(codes[own][failed[own]]))
        ran[key] = len(np.unique(codes[own]))
        metered[key] = len(np.unique(codes[own][is_metered[own]]))
        own = own[positions[own] >= 0]
        own = own[np.lexsort((repeats[own], positions[own]))]
        if len(own) and key not in broken:
            every, own = _Sample(rows.iloc[own], positions[own]), own[is_metered[own]]
            costed = _Sample(log.frame.iloc[places[own]], positions[own])
            entries.append(_entry(log, every, costed, manifest, raced))
    strata = {
        stratum: rows[stratum].groupby(codes).first().to_numpy(object, na_value="")[order]
        for stratum in STRATA
        if stratum in rows and rows[stratum].notna().any()
    }
    weight = manifest.task(task).weight
    excluded = len(ids) - len(order)
    panel = Panel(task, ids[order].tolist(), entries, weight, failures, excluded, strata)
    panel = replace(panel, broken=broken, raced=raced, ran=ran, metered=metered)
    if "round" not in rows or rows["round"].isna().any():
        return panel
    rounds = rows["round"].groupby(codes).first().to_numpy(object)
    partial = set(np.delete(rounds, order))
    if POSITION in rows and rows[POSITION].notna().all():
        strata |= {"round": rounds[order]}
        strata |= {POSITION: rows[POSITION].groupby(codes).first().to_numpy(object)[order]}
        # What follows a failure in a block is changed by it, so all of the block is left out.
        whole = np.array([name not in partial for name in rounds[order]], bool)
        panel = replace(panel, strata={n: np.where(whole, own, "") for n, own in strata.items()})
    return _in_rounds(panel, rounds[order], partial, anytime)


def _in_rounds(panel: Panel, rounds: np.ndarray, broken: set[str], anytime: bool) -> Panel:
    """Episodes of different strata are not alike, and those of a block are not independent.

    Whole rounds across the strata, and whole blocks, are both.
    """
    kept = np.flatnonzero([name not in broken for name in rounds])
    units, names = pd.factorize(rounds[kept])
    order = episode_order(names.tolist(), anytime)
    entries = _by_unit(panel.entries, kept, np.argsort(order)[units], len(names))
    constant = {name: own[: len(names)] for name, own in panel.strata.items() if len(set(own)) == 1}
    changes: dict[str, Any] = {"excluded": len(broken), "strata": constant, "by_episode": panel}
    return replace(panel, episodes=names[order].tolist(), entries=entries, **changes)


def _by_unit(
    entries: list[ConfigResult], kept: np.ndarray, units: np.ndarray, size: int
) -> list[ConfigResult]:
    """Means of the `kept` episodes, each of which lies in one of `size` units.

    A unit that a config ran or metered only in part is not like the others, and is left out.
    """
    pooling = PooledUnits([units], size)
    return _narrowed(
        entries if len(kept) else [], lambda mean: pooling.mean([mean.take(kept)], [1], whole=True)
    )


class _Sample:
    """Rows of one config, sorted by their episodes' `positions`. Repeats are averaged."""

    def __init__(self, rows: pd.DataFrame, positions: np.ndarray) -> None:
        self.rows, self._positions = rows, positions
        self._firsts = np.flatnonzero(np.diff(positions, prepend=-1))
        self.units = positions[self._firsts]

    def averaged(self, values: Any) -> np.ndarray:
        repeats = np.diff(self._firsts, append=len(self._positions))
        return np.add.reduceat(np.asarray(values), self._firsts) / repeats

    def distinct(self, column: str) -> frozenset[str]:
        return frozenset(self.rows[column].dropna().unique() if column in self.rows else ())

    @cached_property
    def shards(self) -> np.ndarray | None:
        return self._numbered("shard")

    @cached_property
    def blocks(self) -> np.ndarray | None:
        return self._numbered("shard", "run", "energy_block")

    def _numbered(self, *columns: str) -> np.ndarray | None:
        rows = self.rows
        if columns[-1] not in rows or rows[columns[-1]].isna().any():
            return None
        codes = [rows[c].cat.codes.to_numpy(int)[self._firsts] + 1 for c in columns if c in rows]
        return pd.factorize(np.ravel_multi_index(codes, [own.max() + 1 for own in codes]))[0]


def _entry(
    log: Log, ran: _Sample, metered: _Sample, manifest: Manifest, raced: bool
) -> ConfigResult:
    rows, analysis = ran.rows, manifest.analysis
    method, config = rows["method"].iloc[0], rows["config"].iloc[0]
    costs: dict[str, Mean] = {}
    for cost in (*log.costs, *analysis.weighted_costs):
        sample = ran if cost == PROXY and rows[cost].notna().all() else metered
        settings = analysis.costs.get(cost, CostSettings())
        declared = settings.cap or settings.variance_proxy or settings.exact is not None
        if (terms := analysis.weighted_costs.get(cost)) and not declared:
            if terms.keys() <= costs.keys():
                factors = [term.weight / term.scale for term in terms.values()]
                costs[cost] = weighted_sum([costs[term] for term in terms], factors)
            continue
        values = sample.averaged(sample.rows[cost])
        if not len(values) or np.isnan(values).any():
            continue
        constant = np.ptp(values) <= 2 * TOLERANCE * abs(values[0])
        # A gate that took one action on every episode may take another on the next.
        exact = constant and method not in manifest.gates
        exact = exact and may_be_exact(cost, analysis, sample.rows).all()
        rule = cost_rule(values, analysis, settings, bool(exact), is_timed(cost, analysis), raced)
        rule = replace(rule, leeway=leeway(moves_of(sample.rows, cost, analysis)))
        blocks = sample.blocks if is_energy(cost) else None
        costs[cost] = Mean(values, rule, sample.shards, blocks, units=sample.units)
    utility = ran.averaged(rows["utility"].where(rows["status"] == "ok", 0.0).clip(0, 1))
    parts = [
        name for cost in log.costs for part in PARTS if (name := f"{cost}_{part}") in log.frame
    ]
    roles = {info.role for info in manifest.configs if info.method == method}
    return ConfigResult(
        method,
        config,
        _knobs(replace(log, frame=rows), config),
        "reference" in roles,
        Mean(utility, utility_rule(analysis, raced), units=ran.units),
        costs,
        {
            part: float(own.mean()) if len(own := metered.averaged(metered.rows[part])) else np.nan
            for part in parts
        },
        metered.distinct("run"),
        metered.distinct("tokenizer"),
    )


def _knobs(log: Log, config: str) -> dict[str, Any]:
    """From the `knobs` column or, without one, from a label such as `rank=8, steps=2`."""
    first = log.frame.iloc[0]
    if pd.isna(first.get("knobs")):
        pairs = [part.split("=", 1) for part in config.split(",") if "=" in part]
        knobs = {name.strip(): value.strip() for name, value in pairs}
    else:
        try:
            knobs = {**json.loads(first["knobs"])}
        except (ValueError, TypeError):
            raise UserError(
                f"The knobs in {log.row_word} {first.name} are not a JSON object.",
                'Write them as {"rank": 8}, or remove the column.',
                log.path,
            ) from None
    return knobs if pd.isna(first.get("backbone")) else {**knobs, "backbone": first["backbone"]}

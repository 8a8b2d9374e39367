"""One split of a gate's tasks, with its members' rows side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import CONFIG, STRATA
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.proxy_cost import logged
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.metering.costs import PROXY_PARTS
from carbonbench.policy.gated import GatedTrials
from carbonbench.policy.members import Member
from carbonbench.policy.rules import Evidence
from carbonbench.policy.settings import PlannedGate, is_gain_entry
from carbonbench.policy.trials import Trials
from carbonbench.results.columns import METERED
from carbonbench.stats.settings import Analysis


@dataclass(frozen=True)
class Price:
    """A cost of each of the log's rows, and the part of it that came before the queries."""

    total: np.ndarray
    adapt: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, cost: str, analysis: Analysis) -> "Price":
        total, early = logged(frame, cost), f"{cost}_adapt"
        if terms := analysis.weighted_costs.get(cost):
            parts = (
                cls.of(frame, c, analysis).adapt * t.weight / t.scale for c, t in terms.items()
            )
            return cls(total, np.sum(list(parts), axis=0))
        if early in frame:
            return cls(total, logged(frame, early))
        # The proxy has no phases. All of it comes first, but for the refits of `gain`.
        refits = frame["method"].isin(list(filter(is_gain_entry, frame["method"].unique())))
        return cls(total, np.where(refits, 0.0, total))

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.total + self.adapt)

    def usual(self, frame: pd.DataFrame) -> "Price":
        """Each row at the mean of its task and config on dev, so that test has no part in it."""
        configs = frame.groupby(["task", "method", "config"], sort=False).ngroup().to_numpy()
        counted = self.known & (frame["split"] == "dev").to_numpy()
        parts = pd.DataFrame(np.column_stack([self.total, self.adapt]))
        parts[~counted] = np.nan
        return Price(*parts.groupby(configs).transform("mean").to_numpy().T)

    def filled(self, usual: "Price") -> "Price":
        known = self.known
        return Price(*np.where(known, [self.total, self.adapt], [usual.total, usual.adapt]))


@dataclass(frozen=True)
class GateRuns:
    """A row for each episode and repeat that all of them ran.

    `places` and `scores` are positions in `frame`.
    """

    frame: pd.DataFrame
    gate: PlannedGate
    task: np.ndarray  # indexes the gate's tasks
    places: np.ndarray  # a column for each action, then for each reference
    scores: np.ndarray  # a column for each score that it may decide by, then for each other one

    @classmethod
    def of(cls, log: Log, gate: PlannedGate, split: str, tasks: Sequence[str]) -> "GateRuns":
        frame, by_config = log.frame, log.frame.groupby(CONFIG, sort=False).indices
        episodes, repeats = (frame[c].cat.codes.to_numpy(int) for c in ("episode", "repeat"))
        keys, units = episodes * (repeats.max() + 1) + repeats, _units_of(frame)

        def rows_of(task: str, member: Member) -> np.ndarray:
            if (found := by_config.get((task, split, member.name, member.config))) is None:
                raise UserError(
                    f"A gate needs {split} rows of {member.name} ({member.config}) on {task}, "
                    "and the log has none.",
                    "Add them, or change the gate's `tasks` or `actions`.",
                    log.path,
                )
            return found[np.argsort(keys[found])]

        blocks = []
        for task in tasks:
            columns = [rows_of(task, m) for m in (*gate.members, *gate.scores, *gate.other_scores)]
            ran = [episodes[column] for column in columns]
            shared, every = reduce(np.intersect1d, ran), np.concatenate(columns)
            # A round that one of them ran only in part is left out whole.
            partial = units[every[~np.isin(episodes[every], shared)]]
            columns = [column[~np.isin(units[column], partial)] for column in columns]
            if any(not np.array_equal(keys[column], keys[columns[0]]) for column in columns):
                cause = f"On {task}, a gate's actions and score do not have the same repeats."
                raise UserError(cause, "Repeat the same episodes for all of them.", log.path)
            blocks.append(np.column_stack(columns))
        numbers = [list(gate.weights).index(task) for task in tasks]
        task_of = np.repeat(numbers, [len(block) for block in blocks])
        return cls(frame, gate, task_of, *np.hsplit(np.vstack(blocks), [len(gate.members)]))

    def where(self, kept: np.ndarray) -> "GateRuns":
        return replace(
            self, task=self.task[kept], places=self.places[kept], scores=self.scores[kept]
        )

    def without_failures(self) -> "GateRuns":
        """Less each unit in which any config of its task failed."""
        keys = [self.frame["task"], self.frame["split"], _units_of(self.frame)]
        broken = (self.frame["status"] != "ok").groupby(keys).transform("any")
        return self.where(~broken.to_numpy()[self.places[:, 0]])

    @property
    def deciding(self) -> np.ndarray:
        return self.scores[:, : len(self.gate.scores)]

    @property
    def paid_for(self) -> np.ndarray:
        return np.hstack([self.places, self.deciding])

    @property
    def metered(self) -> np.ndarray:
        """Where all of them were, so that no choice decides whether an episode has a cost."""
        return self.frame[METERED].to_numpy(bool)[self.paid_for].all(axis=1)

    @cached_property
    def donors(self) -> np.ndarray:
        """For each episode, the metered one of its task and stratum whose prices it is charged.

        A gate's few metered episodes may all have taken its cheap action. So each of them stands
        for the mean over the choices that it prices, and they stay independent of each other.
        """
        donors, metered = np.arange(len(self.task)), self.metered
        strata = self.frame.filter(["task", *STRATA]).iloc[self.places[:, 0]]
        for own in strata.groupby(list(strata.columns), dropna=False).indices.values():
            known, unknown = own[metered[own]], own[~metered[own]]
            if len(known):
                donors[unknown] = np.resize(known, len(unknown))
        return donors

    def priced(self, price: Price) -> np.ndarray:
        """The whole units in which all of them have this cost."""
        known = price.known[self.paid_for].all(axis=1)
        units = _units_of(self.frame)[self.places[:, 0]] * len(self.gate.weights) + self.task
        return ~np.isin(units, units[~known])

    def mean_of_known(self, values: np.ndarray) -> float:
        """NaN where a task has none."""
        known = ~np.isnan(values)
        if not np.isin(self.task, self.task[known]).all():
            return np.nan
        return float(self.where(known).weights @ values[known])

    def labels(self, column: str) -> np.ndarray:
        return self.frame[column].iloc[self.places[:, 0]].to_numpy(object)

    @property
    def units(self) -> np.ndarray:
        """Each row's episode or, in a stratified task, its round."""
        episodes = self.labels("episode")
        if "round" not in self.frame:
            return episodes
        return np.where(pd.isna(rounds := self.labels("round")), episodes, rounds)

    @cached_property
    def weights(self) -> np.ndarray:
        """A task's weight is shared among its episodes, and an episode's among its repeats."""
        weights = np.zeros(len(self.task))
        episodes = pd.factorize(self.labels("episode"))[0]
        for number, weight in enumerate(self.gate.weights.values()):
            own = episodes[self.task == number]
            weights[self.task == number] = weight / np.bincount(own)[own] / len(set(own) or [0])
        return weights / weights.sum()

    @cached_property
    def ok(self) -> np.ndarray:
        """For each of the log's rows."""
        return (self.frame["status"] == "ok").to_numpy()

    @cached_property
    def score_values(self) -> np.ndarray:
        """NaN where one failed."""
        values = logged(self.frame, "shift_score")[self.scores]
        return np.where(self.ok[self.scores], values, np.nan)

    def of_actions(self, column: str, absent: float = np.nan) -> np.ndarray:
        return logged(self.frame, column, absent)[self.places]

    def loss(self, utility: str = "utility") -> np.ndarray:
        return np.where(self.ok[self.places], 1 - self.of_actions(utility).clip(0, 1), 1.0)

    @cached_property
    def evidence(self) -> Evidence:
        seeds = self.of_actions("seed")[:, 0]
        if np.isnan(seeds).any():
            seeds = np.array([int(digest(name)[:8], 16) for name in self.labels("episode")])
        fits = (self.of_actions(name) for name in ("support_loss", "weight_distance"))
        scores = self.score_values[:, : len(self.gate.scores)]
        return Evidence(scores, self.of_actions("n_support")[:, 0], seeds, *fits)

    @cached_property
    def _before_costs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        retrieved, rank, steps = (
            np.nan_to_num(self.of_actions(PROXY_PARTS[part], 0.0))
            for part in ("retrieved", "rank", "steps")
        )
        return self.loss(), retrieved, rank * (steps > 0)

    def trials(self, price: Price) -> GatedTrials:
        loss, *sizes = self._before_costs
        costs = price.total[self.places], price.adapt[self.places]
        plain, read = Trials(self.evidence, self.weights, loss, *costs, *sizes), self.deciding
        gate = self.gate
        return GatedTrials(plain, gate.members, gate.scores, price.total[read], price.adapt[read])


def _units_of(frame: pd.DataFrame) -> np.ndarray:
    """Within a task and split, a number for each row's round or, with none, its episode."""
    episodes = frame["episode"].cat.codes.to_numpy(int)
    if "round" not in frame:
        return episodes
    rounds = frame["round"].cat.codes.to_numpy(int)
    return np.where(rounds < 0, episodes, -1 - rounds)

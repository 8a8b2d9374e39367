"""One split of a gate's tasks, with its members' rows side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import CONFIG
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.proxy_cost import logged
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.metering.costs import PROXY_PARTS
from carbonbench.policy.frozen import Member
from carbonbench.policy.rules import Evidence
from carbonbench.policy.settings import PlannedGate
from carbonbench.policy.trials import Trials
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
        return cls(total, logged(frame, early) if early in frame else total)


@dataclass(frozen=True)
class GateRuns:
    """A row for each episode and repeat. `places` and `scores` are positions in `frame`."""

    frame: pd.DataFrame
    gate: PlannedGate
    task: np.ndarray  # indexes the gate's tasks
    places: np.ndarray  # a column for each action, then for each reference
    scores: np.ndarray  # a column for the score that decides, then for each other one

    @classmethod
    def of(cls, log: Log, gate: PlannedGate, split: str, tasks: Sequence[str]) -> "GateRuns":
        frame, by_config = log.frame, log.frame.groupby(CONFIG, sort=False).indices
        episodes, repeats = (frame[c].cat.codes.to_numpy(int) for c in ("episode", "repeat"))
        keys = episodes * (repeats.max() + 1) + repeats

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
            columns = [rows_of(task, m) for m in (*gate.members, gate.score, *gate.other_scores)]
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
        keys = [self.frame["task"], self.frame["split"], self._units()]
        broken = (self.frame["status"] != "ok").groupby(keys).transform("any")
        return self.where(~broken.to_numpy()[self.places[:, 0]])

    @property
    def paid_for(self) -> np.ndarray:
        """`places`, and then the score that decides."""
        return np.column_stack([self.places, self.scores[:, 0]])

    def labels(self, column: str) -> np.ndarray:
        return self.frame[column].iloc[self.places[:, 0]].to_numpy(object)

    @property
    def units(self) -> np.ndarray:
        """Each row's episode or, in a stratified task, its round."""
        return self._units()[self.places[:, 0]]

    def _units(self) -> np.ndarray:
        episodes = self.frame["episode"].to_numpy(object)
        if "round" not in self.frame:
            return episodes
        return np.where(self.frame["round"].isna(), episodes, self.frame["round"].to_numpy(object))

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

    def score(self, column: int = 0) -> np.ndarray:
        """NaN where it failed."""
        places = self.scores[:, column]
        return np.where(self.ok[places], logged(self.frame, "shift_score")[places], np.nan)

    @cached_property
    def unscored(self) -> np.ndarray:
        """Where the score that decides failed, and the gate with it."""
        return np.isnan(self.score())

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
        return Evidence(self.score(), self.of_actions("n_support")[:, 0], seeds, *fits)

    def trials(self, price: Price) -> Trials:
        """As a fixed policy meets them."""
        retrieved, rank, steps = (
            np.nan_to_num(self.of_actions(PROXY_PARTS[part], 0.0))
            for part in ("retrieved", "rank", "steps")
        )
        costs = price.total[self.places], price.adapt[self.places]
        return Trials(
            self.evidence, self.weights, self.loss(), *costs, retrieved, rank * (steps > 0)
        )

    def gated_trials(self, price: Price) -> Trials:
        """As the gate does: it pays for its score, and fails where that does."""
        plain, failed = self.trials(price), self.unscored[:, None]
        scoring = price.total[self.scores[:, :1]]
        # What an action need not pay for again, since the score has done it.
        shares = [member.shares_score for member in self.gate.members]
        shared = np.where(shares, price.adapt[self.scores[:, :1]], 0.0)
        return replace(
            plain,
            loss=np.where(failed, 1.0, plain.loss),
            cost=scoring + np.where(failed, 0.0, plain.cost - shared),
            fit_cost=np.where(failed, 0.0, (plain.fit_cost - shared).clip(0)),
        )

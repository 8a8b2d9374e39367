"""One action a context, learnt from a log that holds only the reward of the action taken."""

import random
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

from carbonbench.core.types import Predictions, Support
from carbonbench.families.base import (
    Guess,
    HasLabel,
    Shares,
    class_names,
    in_rounds,
)
from carbonbench.families.choice import ChoiceFamily, ChoiceWording
from carbonbench.families.wording import WordedExample


def mean_reward(truth: Sequence[Sequence[float]], predictions: Predictions, _: object) -> float:
    taken = zip(truth, predictions.labels, strict=True)
    return fmean(0.0 if action is None else rewards[action] for rewards, action in taken)


class DecisionWording(ChoiceWording):
    support_heading, query_heading = "Logged action", "Best action"

    def shown(self, example: WordedExample) -> str:
        action, reward = example.label
        return f"{self.classes[action]} (reward {reward:g})"

    def truth(self, query: WordedExample) -> str:
        return self.classes[query.label.index(max(query.label))]

    def best_utility(self, query: WordedExample) -> float:
        return max(query.label)


class Decision(ChoiceFamily):
    utilities: ClassVar = {"reward": mean_reward}
    derived_from = "classification"
    head = "ridge"
    shows_every_example = False
    wording = DecisionWording
    remark = "logged bandit feedback derived from class labels, with uniform logging"

    def truth(self, example: HasLabel, indices: Mapping[str, int]) -> list[float]:
        """Every action's reward."""
        return [float(name == example.label) for name in indices]

    def revealed(self, truth: list[float], rng: random.Random) -> list[float]:
        """The action that a uniformly random policy takes, and its reward."""
        action = int(rng.random() * len(truth))
        return [action, truth[action]]

    def guess(self, support: Support) -> Guess:
        """The action with the best mean reward. One that was never taken has the log's mean."""
        rewards: list[list[float]] = [[] for _ in support.classes]
        for action, reward in support.labels:
            rewards[action].append(reward)
        means = [fmean(seen) if seen else _mean_reward(support) for seen in rewards]
        return lambda inputs: [means] * len(inputs)

    def targets(self, support: Support) -> Shares:
        """One question an action, "is it rewarded?", answered only for the action taken."""
        actions = range(len(support.classes))
        return [
            [[1.0 - reward, reward] if action == taken else [0.0, 0.0] for action in actions]
            for taken, reward in support.labels
        ]

    def groups(self, support: Support) -> list[int]:
        return [action for action, _ in support.labels]

    def demonstrations(self, support: Support, seed: int) -> list[int]:
        """Only the actions that paid at least the log's mean, since a model imitates them."""
        rewards = [reward for _, reward in support.labels]
        least = min(_mean_reward(support), max(rewards))  # a mean of equals can round upwards
        paid = [index for index, reward in enumerate(rewards) if reward > 0 and reward >= least]
        return in_rounds(((index, support.labels[index][0]) for index in paid), seed)

    def written(self, support: Support) -> list[str]:
        names = class_names(support)
        return [names[action] for action, _ in support.labels]


def _mean_reward(support: Support) -> float:
    return fmean(reward for _, reward in support.labels)

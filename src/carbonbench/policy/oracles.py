"""Gating with the queries' labels in hand. Oracles are drawn, and never ranked."""

from collections.abc import Sequence

import numpy as np

from carbonbench.policy.budgets import Solution, meet_budget
from carbonbench.policy.rules import least
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Outcome, Trials


def oracle(
    test: Trials, actions: Sequence[int], aim: Aim, seen: np.ndarray | None = None
) -> Outcome | None:
    """Takes each episode's best action, and pays for no score.

    It chooses by the losses `seen`. By default they are those that it is scored on, and then
    it also gains from their noise.
    """
    by, among = test.loss if seen is None else seen, np.array(actions)
    if not len(among):
        return None

    def solve(lam: float) -> Solution[Outcome]:
        costs = test.cost[:, among]
        outcome = test.taking(among[least(by[:, among] + lam * costs, costs)])
        believed = (by * outcome.shares).sum(axis=1)
        return Solution(outcome, float(test.mean(outcome.cost)), float(test.mean(believed)))

    if aim.kind != "mean_budget":
        return solve(aim.lam).policy
    mix = meet_budget(solve, aim.value)
    return mix.cheap.policy.blended(mix.dear.policy, mix.share) if mix else None


def split_half_oracle(
    halves: tuple[Trials, Trials], second_share: np.ndarray, actions: Sequence[int], aim: Aim
) -> Outcome | None:
    """Chooses on each half of the queries, and is scored on the other."""
    first, second = halves
    on_first = oracle(first, actions, aim, seen=second.loss)
    on_second = oracle(second, actions, aim, seen=first.loss)
    return on_first.blended(on_second, second_share) if on_first and on_second else None

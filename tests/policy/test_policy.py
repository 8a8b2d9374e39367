from itertools import combinations, product

import numpy as np
import pytest

from carbonbench.policy.coverage import greedy_coverage, greedy_guarantee
from carbonbench.policy.portfolio import StratumOption, best_portfolio


def options_of(utilities, costs, groups=None):
    return [
        StratumOption(stratum, utility, (costs[stratum][k],), groups[k] if groups else ())
        for stratum, row in enumerate(utilities)
        for k, utility in enumerate(row)
    ]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e15])
def test_known_portfolio_in_any_unit(unit):
    options = options_of([[0.6, 0.7, 0.74], [0.4, 0.65, 0.8]], np.array([[1, 4, 10]] * 2) * unit)
    picks = best_portfolio(options, [0.5, 0.5], [5.5 * unit])
    assert [pick % 3 for pick in picks] == [0, 2]
    assert np.mean([options[pick].utility for pick in picks]) == pytest.approx(0.7, abs=1e-9)
    assert best_portfolio(options, [0.5, 0.5], [0.9 * unit]) is None


def test_a_budget_is_not_stretched_by_the_solvers_tolerance():
    assert best_portfolio(options_of([[0.1, 0.9]], [[0, 1 + 1e-8]]), [1], [1]) == [0]
    assert best_portfolio(options_of([[0.1, 0.9]], [[0, 1]]), [1], [0]) == [0]


@pytest.mark.parametrize("seed", range(12))
def test_portfolio_equals_brute_force_with_start_ups_paid_once(seed):
    rng, groups = np.random.default_rng(seed), [(0,), (1,), (1, 3), (2, 3)]
    utilities, costs = np.sort(rng.random((4, 4))), np.sort(rng.uniform(0, 10, (4, 4)))
    weights, startups = rng.dirichlet(np.ones(4)), [[0.0], [1.5], [2.5], [0.7]]

    def outcome(choice):
        paid = sum(startups[group][0] for group in {g for k in choice for g in groups[k]})
        fits = weights @ costs[range(4), choice] + paid <= 7
        return weights @ utilities[range(4), choice] if fits else -1

    picks = best_portfolio(options_of(utilities, costs, groups), weights, [7], startups)
    best = max(map(outcome, product(range(4), repeat=4)))
    assert outcome([pick % 4 for pick in picks]) == pytest.approx(best)


def test_greedy_coverage_takes_what_adds_most_and_stops_when_nothing_does():
    covers = np.array([[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 0]], dtype=bool)
    assert greedy_coverage(covers, 3) == [0, 2]


def test_greedy_coverage_keeps_its_guarantee():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(40):
        covers = rng.random((7, 25)) < 0.3
        best = max(covers[list(rows)].any(axis=0).sum() for rows in combinations(range(7), 3))
        ratios.append(covers[greedy_coverage(covers, 3)].any(axis=0).sum() / best)
    assert 1 > min(ratios) >= greedy_guarantee(3) == pytest.approx(19 / 27)

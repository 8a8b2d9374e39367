"""Configs that ran different numbers of episodes, and costs that are known on fewer still."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from stats.builders import around, exact

from carbonbench.stats.best import best_set
from carbonbench.stats.gaps import Pair
from carbonbench.stats.means import Mean, Quantile, weighted_sum
from carbonbench.stats.outlook import Outlook
from carbonbench.stats.ranks import holm, holm_p_values
from carbonbench.stats.rules import Rule, rule_of_sum
from carbonbench.stats.scores import UTILITY, Score
from carbonbench.stats.sweeps import Sweep
from carbonbench.stats.units import PooledUnits

RULE, T = Rule(), Rule("t", -math.inf, math.inf)
RACED = Rule("anytime", raced=True)


def alone(*means):
    return Sweep(means, [[] for _ in means], width=0)


def priced(*configs):
    """Of (utility, cost) means. A number is an exact cost."""
    costs = [[exact(cost, 5) if np.isscalar(cost) else cost] for _, cost in configs]
    return Sweep([utility for utility, _ in configs], costs)


def easy_start(episodes=400):
    """The first 100 episodes are far easier than the rest."""
    return np.where(np.arange(episodes) < 100, 0.7, 0.3)


def test_a_difference_is_on_the_episodes_that_both_have():
    a = Mean(np.array([0.1, 0.2, 0.3, 0.9]), RULE, units=np.array([0, 2, 3, 7]))
    b = Mean(np.array([0.5, 0.5, 0.0, 0.2]), RULE)
    gap = a.minus(b)
    assert gap.units.tolist() == [0, 2, 3]
    assert gap.values == pytest.approx([-0.4, 0.2, 0.1])
    assert gap.value == a.lead_over(b) == pytest.approx(-0.1 / 3)
    assert weighted_sum([a, b], [1, 2]).values == pytest.approx([1.1, 0.2, 0.7])
    taken = a.take(np.array([1, 3, 7]))
    assert (taken.values.tolist(), taken.units.tolist()) == ([0.3, 0.9], [1, 2])


def test_configs_that_share_no_episode_are_undecided():
    a, b = Mean(np.ones(50), RULE), Mean(np.zeros(50), RULE, units=np.arange(50, 100))
    pair = Pair(alone(a), alone(b))
    assert (pair.verdict(UTILITY, 0.05), pair.interval(UTILITY, 0.05)) == (0, (-1, 1))


@pytest.mark.parametrize("score", [Score("acc_at_budget", (5,)), Score("auf", (1, 5))])
def test_a_config_gains_nothing_from_running_only_easy_episodes(score):
    capped, full = Mean(easy_start(100), RULE), Mean(easy_start() + 0.2, RULE)
    pair = Pair(priced((capped, 1)), priced((full, 1)))
    assert capped.value > full.value
    assert pair.gap(score) == pytest.approx(-0.2)
    assert (pair.verdict(score, 0.05), pair.episodes(score)) == (-1, 100)
    assert Outlook(score).of(pair, 0.05, 0.05)[:2] == pytest.approx((-0.2, -0.2))
    assert best_set(alone(capped, full), 0.05).members == [1]


def test_tasks_are_paired_one_by_one_in_a_mixture():
    for raced in (False, True):
        pooling = PooledUnits.of([range(100), range(400)], raced=raced)
        full = pooling.mean([Mean(easy_start(n) + 0.1, RULE) for n in (100, 400)], [1, 1])
        capped = pooling.mean([Mean(easy_start(100), RULE)] * 2, [1, 1])
        assert full.value < capped.value
        assert full.minus(capped).values == pytest.approx([0.1] * 100)
        assert full.lead_over(capped) == pytest.approx(0.1)


def test_after_a_race_no_unit_depends_on_where_a_task_ended():
    values = np.random.default_rng(0).random(200)
    pooling = PooledUnits.of([range(48), range(200)], raced=True)
    pooled = pooling.mean([Mean(values[:48], RULE), Mean(values, RACED)], [1, 1])
    assert pooled.values == pytest.approx(values[:48])
    assert (pooled.rule.kind, pooled.rule.raced) == ("anytime", True)


def test_a_round_that_is_metered_in_part_is_left_out():
    rounds = PooledUnits([np.arange(12) // 4], 3)
    cost = rounds.mean([Mean(np.arange(10.0), T)], [1], whole=True)
    assert (cost.values.tolist(), cost.value) == ([1.5, 5.5], 3.5)
    assert rounds.mean([Mean(np.arange(3.0), T)], [1], whole=True).size == 0


def test_more_episodes_do_not_settle_a_cost_that_is_metered_on_the_first():
    rng, score = np.random.default_rng(0), Score("acc_at_budget", (10,))
    cheap = priced((Mean(around(0.5, 0.1, 100, rng), RULE), 1))
    good, costs = Mean(around(0.8, 0.1, 100, rng), RULE), np.tile([7.9, 11.9], 50)

    def needed(metered):
        pair = Pair(priced((good, Mean(costs[:metered], T))), cheap)
        return Outlook(score).of(pair, 0.05, 0.05)[2]

    assert needed(100) < needed(30) == math.inf


def test_utility_alone_spends_the_error_rate_on_the_one_difference():
    rng = np.random.default_rng(0)
    a, b = (Mean(around(mean, 0.1, 200, rng), RULE) for mean in (0.6, 0.5))
    assert Pair(alone(a), alone(b)).interval(UTILITY, 0.05) == pytest.approx(
        a.minus(b).interval(0.05)
    )


def test_the_best_set_needs_no_correction_for_all_pairs():
    rng = np.random.default_rng(0)
    means = [Mean(around(mean, 0.03, 60, rng), RULE) for mean in [0.66] + [0.5] * 14]
    found = best_set(alone(*means), 0.05)
    assert (found.members, found.cheapest, found.loss) == ([0], 0, 0)
    assert means[0].minus(means[1]).lower(0.05 / 105) < 0


def test_the_loss_is_the_most_by_which_a_member_may_lead_the_cheapest():
    rng = np.random.default_rng(0)
    best, close, poor = (Mean(around(mean, 0.1, 200, rng), RULE) for mean in (0.71, 0.7, 0.3))
    found = best_set(priced((best, 9), (close, 3), (poor, 1)), 0.05)
    assert (found.members, found.cheapest) == ([0, 1], 1)
    assert found.loss == pytest.approx(best.minus(close).upper(0.05))


def test_of_equally_cheap_configs_the_one_that_leads_on_shared_episodes_is_taken():
    found = best_set(alone(Mean(easy_start(100), RULE), Mean(easy_start() + 0.01, RULE)), 0.05)
    assert (found.members, found.cheapest) == ([0, 1], 1)


def test_a_config_that_may_be_over_the_budget_rules_none_out():
    rng = np.random.default_rng(0)
    great, good, fair, poor = (Mean(around(m, 0.05, 99, rng), RULE) for m in (0.9, 0.7, 0.5, 0.2))
    borderline = Mean(np.tile([8.0, 11.9], 10), T)
    sweep = priced((great, 50), (good, borderline), (fair, 5), (poor, 1))
    found = best_set(sweep, 0.05, (10,))
    assert (found.members, found.cheapest) == ([1, 2], 2)
    assert 0.2 < found.loss < 0.35
    nothing = best_set(sweep, 0.05, (0.5,))
    assert (nothing.members, nothing.cheapest) == ([], None)


def test_a_p_value_is_that_of_the_test_rounded_up():
    values = around(0.03, 0.1, 100, np.random.default_rng(1))
    pair = Pair(
        alone(Mean(values + 0.5, replace(RULE, kind="t"))), alone(Mean(np.full(100, 0.5), RULE))
    )
    tried = []
    margins = [lambda rate: tried.append(rate) or pair.margin(UTILITY, rate)]
    [p_value] = holm_p_values(margins, [pair.verdict(UTILITY, 0.05)], 0.05)
    assert 1 <= p_value / stats.ttest_1samp(values, 0)[1] < 1.08
    assert len(set(tried)) <= 6, "a bisection tries 9"


def test_p_values_agree_with_holms_verdicts():
    rng = np.random.default_rng(0)
    for _ in range(200):
        least = 10 ** rng.uniform(-3.5, 0, rng.integers(1, 8))
        comparisons = [lambda rate, p=p: int(rate >= p) for p in least]
        verdicts = holm(comparisons, 0.05)
        p_values = holm_p_values(comparisons, verdicts, 0.05)
        assert [p <= 0.05 for p in p_values] == [bool(verdict) for verdict in verdicts]
        for index, p in enumerate(p_values):
            assert p == 1 or holm(comparisons, p * (1 + 1e-9))[index]
            assert not holm(comparisons, p / 1.08)[index]


def test_a_raced_quantile_holds_at_every_count_at_once():
    below = (np.random.default_rng(0).random((2000, 400)) < 0.1).cumsum(axis=1)

    def share_ever_wrong(rule):
        sizes = range(1, 401)
        ranks = [Quantile(Mean(np.arange(1, n + 1) / 400, rule), 0.1).lower(0.1) for n in sizes]
        return (below < np.round(np.array(ranks) * 400)).any(axis=1).mean()

    assert 0 < share_ever_wrong(RACED) <= 0.05 < share_ever_wrong(RULE)


def test_a_raced_t_interval_is_corrected_for_every_round():
    values = np.random.default_rng(0).random(50)
    raced = rule_of_sum([T, replace(T, raced=True)], [1, 1])
    assert Mean(values, raced).interval(0.16) == pytest.approx(Mean(values, T).interval(0.01))

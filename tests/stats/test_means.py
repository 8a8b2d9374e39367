import math

import numpy as np
import pytest
from scipy import stats

from carbonbench.stats.means import Mean, Quantile, weighted_sum
from carbonbench.stats.rules import Rule, cost_rule, rule_of_sum, weakest
from carbonbench.stats.settings import Analysis, CostSettings
from carbonbench.stats.units import PooledUnits, episode_order

ALTERNATING = np.array([0.72, 0.88] * 50)
KINDS = ["betting", "bernstein", "hoeffding", "subgaussian", "anytime", "t", "bootstrap"]
TIMED = Rule("t", 0, math.inf, timed=True)


@pytest.mark.parametrize(
    ("kind", "radius"),
    [
        ("hoeffding", 0.13581015157406195),
        ("bernstein", 0.12708271619521017),
        ("t", 0.015953704560181657),
        ("subgaussian", 0.13581015157406195 / 5),
    ],
)
def test_known_radii(kind, radius):
    mean = Mean(ALTERNATING, Rule(kind, variance_proxy=0.01))
    assert mean.value == pytest.approx(0.8, abs=1e-9)
    assert mean.interval(0.05) == pytest.approx((0.8 - radius, 0.8 + radius), abs=1e-9)


def test_known_betting_interval():
    expected = (0.7588981061363427, 0.8234413719670215)
    assert Mean(ALTERNATING, Rule()).interval(0.05) == pytest.approx(expected, abs=1e-9)


def plain_betting_lower(x, error_rate):
    bets, total, squares, variance = [], 0.5, 0.25, 0.25
    for t, value in enumerate(x, 1):
        bets.append(math.sqrt(2 * math.log(2 / error_rate) / (len(x) * variance)))
        total += value
        squares += (value - total / (t + 1)) ** 2
        variance = squares / (t + 1)
    low, high = 0.0, 1.0
    for _ in range(45):
        m = (low + high) / 2
        peak = np.log1p(np.minimum(bets, 0.75 / m) * (x - m)).cumsum().max()
        low, high = (low, m) if peak < math.log(2 / error_rate) else (m, high)
    return min(high, x.mean())


@pytest.mark.parametrize("n", [1, 2, 9, 300, 2345, 17_001])
@pytest.mark.parametrize("shape", [(0.05, 3), (0.3, 0.3), (30, 2)])
def test_fast_betting_equals_its_definition(n, shape):
    x = np.random.default_rng(n).beta(*shape, n)
    for rate in (0.05, 1e-7):
        expected = plain_betting_lower(x, rate), 1 - plain_betting_lower(1 - x, rate)
        assert Mean(x, Rule()).interval(rate) == pytest.approx(expected, abs=1e-9)


def test_t_and_bootstrap_agree_with_scipy():
    x = np.random.default_rng(0).beta(2, 5, 200)
    assert Mean(x, Rule("t")).interval(0.1) == pytest.approx(
        tuple(stats.ttest_1samp(x, 0).confidence_interval(0.9)), abs=1e-12
    )
    reference = stats.bootstrap((x,), np.mean, method="percentile", rng=0).confidence_interval
    assert Mean(x, Rule("bootstrap")).interval(0.05) == pytest.approx(tuple(reference), abs=0.002)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("values", [[0.0], [1.0], [0.3, 0.9], [0.0] * 40, [1.0] * 40])
def test_an_interval_holds_its_mean_and_stays_in_range(kind, values):
    mean = Mean(np.array(values), Rule(kind, variance_proxy=0.25))
    low, high = mean.interval(0.05)
    assert 0 <= low <= mean.value <= high <= 1
    assert len(values) > 1 or (low, high) == (0, 1)


def test_a_confidence_sequence_survives_looking_where_t_does_not():
    rng = np.random.default_rng(0)

    def ever_misses(x, kind, looks):
        intervals = (Mean(x[:n], Rule(kind)).interval(0.05) for n in looks)
        return any(not low <= 0.5 <= high for low, high in intervals)

    looks = (5, 10, 20, 40, 80, 160)
    assert np.mean([ever_misses(x, "anytime", looks) for x in rng.random((500, 160))]) <= 0.05
    assert np.mean([ever_misses(x, "t", looks) for x in rng.random((200, 160))]) >= 0.15


def test_differences_are_bounded_on_minus_one_to_one():
    a, b = np.random.default_rng(0).random((2, 80))
    low, high = Mean((a - b + 1) / 2, Rule()).interval(0.05)
    difference = Mean(a, Rule()).minus(Mean(b, Rule()))
    assert difference.interval(0.05) == pytest.approx((2 * low - 1, 2 * high - 1), abs=1e-9)
    proxied = Rule("subgaussian", variance_proxy=0.01)
    assert rule_of_sum([proxied, proxied], [1, -1]).variance_proxy == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("settings", "exact", "timed", "kind", "guarantee"),
    [
        ({}, True, False, "exact", "finite_sample"),
        ({"cap": 10}, False, False, "betting", "finite_sample"),
        ({}, False, False, "t", "approximate"),
        ({"cap": 10}, False, True, "betting", "approximate"),
        ({}, True, True, "exact", "approximate"),
    ],
)
def test_kinds_of_cost(settings, exact, timed, kind, guarantee):
    values = np.full(30, 4.0)
    rule = cost_rule(values, Analysis(), CostSettings(**settings), exact, timed)
    assert (rule.kind, rule.guarantee) == (kind, guarantee)
    low, high = Mean(values, rule).interval(0.05)
    assert (low < 4 < high <= 10) if settings else low == high == 4


def test_signed_energy_is_never_clipped():
    values = np.array([-3.0, 1.0, -2.0, 2.0])
    mean = Mean(values, cost_rule(values, Analysis(), CostSettings(cap=5), False, True))
    assert mean.lower(0.05) < mean.value == -0.5


def test_a_sum_has_the_weakest_guarantee_of_its_terms():
    capped, free = Mean(ALTERNATING, Rule()), Mean(ALTERNATING, Rule("t"))
    assert weighted_sum([capped, capped], [2, 3]).rule.high == 5
    assert weighted_sum([capped, free], [2, 3]).guarantee == "approximate"
    assert weakest(["approximate", "exploratory", "finite_sample"]) == "exploratory"


@pytest.mark.parametrize("count", [4, 5])
def test_time_uses_shard_means_from_five_shards_on(count):
    rng, shards = np.random.default_rng(0), np.arange(count).repeat(20)
    values = 50 + rng.normal(0, 2, count)[shards] + rng.normal(0, 1, len(shards))
    units = values.reshape(count, 20).mean(axis=1) if count >= 5 else values
    expected = tuple(stats.ttest_1samp(units, 0).confidence_interval())
    assert Mean(values, TIMED, shards).interval(0.05) == pytest.approx(expected)
    by_episode = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert Mean(values, Rule("t", 0, math.inf), shards).interval(0.05) == pytest.approx(by_episode)


def test_a_block_of_apportioned_energy_is_the_smallest_unit():
    blocks = np.arange(3).repeat(10)
    expected = tuple(stats.ttest_1samp([50, 52, 51], 0).confidence_interval())
    mean = Mean(np.array([50.0, 52, 51])[blocks], TIMED, np.zeros(30, int), blocks)
    assert mean.interval(0.05) == pytest.approx(expected)


@pytest.mark.parametrize("n", [60, 100, 500])
def test_quantile_bounds_agree_with_scipy(n):
    x = np.random.default_rng(0).random(n)
    quantile = Quantile(Mean(x, Rule()), 0.1)
    assert quantile.value == np.quantile(x, 0.1, method="inverted_cdf")
    expected = stats.quantile_test(x, p=0.1).confidence_interval(0.95)
    assert (quantile.lower(0.05), quantile.upper(0.05)) == tuple(expected)


def test_quantile_bounds_cover_exactly_at_every_size():
    for n in range(1, 300):
        ranks = Quantile(Mean(np.arange(1.0, n + 1), Rule(low=0, high=n + 1)), 0.1)
        below = stats.binom.cdf([ranks.lower(0.05) - 1, ranks.upper(0.05) - 1], n, 0.1)
        assert below[0] <= 0.025 and below[1] >= 0.975


def test_episode_order_is_fixed_and_ignores_the_order_given():
    ids = [str(index) for index in range(200)]
    forwards, backwards = ([given[i] for i in episode_order(given)] for given in (ids, ids[::-1]))
    assert forwards == backwards
    assert abs(np.corrcoef(np.array(forwards, int), range(200))[0, 1]) < 0.2
    assert episode_order(["10", "9", "0"], anytime=True).tolist() == [2, 1, 0]


def coverage_in_order(studies, truths):
    ordered = studies[:, episode_order(range(studies.shape[1]))]
    intervals = np.array([Mean(x, Rule()).interval(0.05) for x in ordered])
    return np.mean((intervals[:, 0] <= truths) & (truths <= intervals[:, 1]))


@pytest.mark.parametrize("n", [30, 80, 134, 300])
def test_episodes_numbered_domain_by_domain_are_covered(n):
    by_domain = np.sort(np.random.default_rng(0).choice([0.3, 0.9], (150, n)))
    assert coverage_in_order(by_domain, 0.6) >= 0.95


@pytest.mark.parametrize(
    ("domains", "n"), [(2, 60), (3, 60), (5, 60), (8, 40), (13, 65), (21, 126)]
)
def test_domains_that_take_turns_are_covered(domains, n):
    rng = np.random.default_rng(0)
    means = rng.choice([0.3, 0.9], (60, domains))
    studies = means[:, np.arange(n) % domains] + rng.uniform(-0.09, 0.09, (60, n))
    assert coverage_in_order(studies, means.mean(axis=1)) >= 0.95


@pytest.mark.parametrize(
    ("ids", "size"),
    [([range(6), range(6)], 6), ([range(4), range(11)], 4), ([range(5), range(10, 17)], 5)],
)
def test_pooling_keeps_every_episode_and_the_weighted_mean(ids, size):
    pooling, rng = PooledUnits.of([list(own) for own in ids]), np.random.default_rng(0)
    assert [set(units) for units in pooling.units] == [set(range(size))] * 2
    first, second = (dict(zip(*own, strict=True)) for own in zip(ids, pooling.units, strict=True))
    assert all(first[episode] == second[episode] for episode in first.keys() & second.keys())
    a, b = (Mean(rng.random(len(own)), Rule()) for own in ids)
    assert pooling.mean([a, b], [1, 3]).value == pytest.approx(a.value / 4 + 3 * b.value / 4)


@pytest.mark.parametrize(("kept", "least"), [(1 / 3, 40), (0.85, 120)])
def test_tasks_that_share_only_some_ids_keep_most_of_their_units(kept, least):
    masks = np.random.default_rng(0).random((5, 200)) < kept
    ids = [np.flatnonzero(mask).tolist() for mask in masks]
    pooling = PooledUnits.of(ids)
    assert pooling.size >= least
    assert [set(units) for units in pooling.units] == [set(range(pooling.size))] * 5
    placed = {
        pair for own in zip(ids, pooling.units, strict=True) for pair in zip(*own, strict=True)
    }
    assert len(placed) == masks.any(axis=0).sum()


@pytest.mark.parametrize("ids", [range(400), range(1000, 1100)])
def test_pooling_keeps_the_noise_that_each_tasks_jobs_share(ids):
    rng, pooling, covered = np.random.default_rng(0), PooledUnits.of([range(100), ids]), 0
    quiet, shards = Mean(np.full(100, 1.0), TIMED, np.arange(100) // 20), np.arange(len(ids)) // 20
    for _ in range(300):
        noisy = 50 + rng.normal(0, 2, 20)[shards] + rng.normal(0, 1, len(ids))
        low, high = pooling.mean([quiet, Mean(noisy, TIMED, shards)], [1, 1]).interval(0.05)
        covered += low <= 25.5 <= high
    assert covered / 300 >= 0.9

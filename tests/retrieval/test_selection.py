"""Selectors against their definitions, computed the slow way."""

from itertools import combinations

import numpy as np
import pytest

from carbonbench.core.errors import UserError
from carbonbench.retrieval.retrieved import by_diversity, by_similarity
from carbonbench.retrieval.selection import greedy, select, sketched
from carbonbench.retrieval.selectors import BUILT_IN, Candidates, LogDet, Selector
from carbonbench.retrieval.settings import Request


def candidates(pool, support, rho=1.0, similarity=None, groups=None):
    pool = np.array(pool, float)
    similarity = np.zeros(len(pool)) if similarity is None else np.array(similarity, float)
    groups = np.zeros(len(pool), int) if groups is None else np.array(groups)
    support = np.array(support, float).reshape(-1, pool.shape[1])
    return Candidates(pool, support, similarity, groups, rho, 0)


def drawn(seed, count=9, width=4, shots=2, rho=0.5):
    rng = np.random.default_rng(seed)
    return candidates(rng.normal(size=(count, width)), rng.normal(size=(shots, width)), rho)


def moments(given, chosen):
    z = np.concatenate([given.support, given.vectors[list(chosen)]])
    return z.T @ z + given.rho * np.eye(z.shape[1])


def log_det(given, chosen):
    return np.linalg.slogdet(moments(given, chosen) / given.rho)[1]


def precision(given, chosen):
    return -np.trace(np.linalg.inv(moments(given, chosen)))


def coverage(given, chosen):
    z = np.concatenate([given.support, given.vectors[list(chosen)]])
    return (z @ given.vectors.T).max(axis=0, initial=0).sum()


def test_the_worked_example():
    selector = LogDet(candidates([[2, 0], [0, 1.5], [1, 1], [0, 1.4]], [[1, 0]]))
    assert greedy(LogDet(selector.candidates), 2) == [1, 0]
    assert selector.value == pytest.approx(0.6931471805599453, abs=1e-9)
    for index, gain in ((1, 1.1786549963416462), (0, 1.0986122886681096)):
        assert selector.gains()[index] == pytest.approx(gain, abs=1e-9)
        selector.add(index)
    assert selector.value == pytest.approx(2.970414465569701, abs=1e-9)


@pytest.mark.parametrize("shape", [{}, {"shots": 0}, {"width": 20}, {"shots": 7, "rho": 0.01}])
@pytest.mark.parametrize(
    ("name", "worth"), [("logdet", log_det), ("variance", precision), ("facility", coverage)]
)
def test_each_step_is_the_best_by_brute_force(name, worth, shape):
    for seed in range(3):
        given = drawn(seed, **shape)
        order, selector = greedy(BUILT_IN[name](given), 9), BUILT_IN[name](given)
        assert sorted(order) == list(range(9))
        for step, index in enumerate(order):
            before, left = order[:step], order[step:]
            gains = [worth(given, [*before, other]) - worth(given, before) for other in left]
            np.testing.assert_allclose(selector.gains()[left], gains, atol=1e-8)
            assert gains[0] >= max(gains) - 1e-8
            selector.add(index)


def test_greedy_log_det_is_near_the_best_subset():
    for seed in range(10):
        given = drawn(seed)
        best = max(log_det(given, subset) for subset in combinations(range(9), 3))
        found, base = log_det(given, greedy(LogDet(given), 3)), log_det(given, [])
        assert (1 - 1 / np.e) * (best - base) <= found - base <= best - base + 1e-9


def chosen(given, weights=None, **knobs):
    request = Request(**knobs)
    return select(given, request, BUILT_IN[request.selector], weights)


def test_quotas_take_classes_in_rounds_until_one_runs_out():
    given = candidates(np.eye(6), [], similarity=[6, 5, 4, 3, 2, 1], groups=[0, 0, 0, 0, 1, 2])
    assert chosen(given, retrieved=5) == [0, 4, 5, 1, 2]
    assert chosen(given, retrieved=5, quotas=False) == [0, 1, 2, 3, 4]
    assert len(chosen(given, retrieved=50)) == 6


@pytest.mark.parametrize("quotas", [True, False])
def test_fixed_gains_are_sorted_into_the_order_that_the_loop_gives(quotas):
    rng = np.random.default_rng(0)
    similarity, groups = rng.integers(9, size=40), rng.integers(5, size=40)
    given = candidates(np.eye(40), [], similarity=similarity, groups=groups)
    looping = type("Looping", (BUILT_IN["similarity"],), {"add": lambda *_: None})
    assert greedy(BUILT_IN["similarity"](given), 40, quotas) == greedy(looping(given), 40, quotas)


def test_the_filter_keeps_log_det_from_an_outlier_and_every_class_in():
    pool, similarity = [[1, 0], [1, 0.1], [1, 0.2], [0, 1]], [0.9, 0.8, 0.7, 0]
    given = candidates(pool, [[1, 0]], similarity=similarity)
    assert chosen(given, retrieved=1, selector="logdet", keep=1.0) == [3]
    assert chosen(given, retrieved=1, selector="logdet") == [1]
    apart = candidates(pool, [[1, 0]], similarity=similarity, groups=[0, 0, 0, 1])
    assert chosen(apart, retrieved=2, selector="logdet") == [3, 0]


def test_a_weight_scales_what_a_candidate_adds():
    given, knobs = candidates([[1.4, 0], [0, 1]], []), {"selector": "logdet", "keep": 1.0}
    assert chosen(given, np.array([1, 1.9]), retrieved=1, **knobs) == [0]
    assert chosen(given, np.array([1, 2.0]), retrieved=1, **knobs) == [1]


def test_a_sketch_keeps_inner_products():
    given = drawn(0, width=2000)
    small = sketched(given, 500)
    assert small.vectors.shape == (9, 500) and small.support.shape == (2, 500)
    exact, near = (c.vectors @ np.concatenate([c.vectors, c.support]).T for c in (given, small))
    np.testing.assert_allclose(near / 2000, exact / 2000, atol=0.2)


def test_l_stops_where_the_drop_in_the_trace_is_below_the_cost():
    given, knobs = drawn(1), {"retrieved": 9, "selector": "variance"}
    order = chosen(given, **knobs)
    drops = np.diff([precision(given, order[:count]) for count in range(10)])
    assert chosen(given, item_cost=float(drops[2] + drops[3]) / 2, **knobs) == order[:3]
    assert chosen(given, item_cost=float(drops[0]) * 1.01, **knobs) == []
    assert chosen(given, item_cost=1e-12, **knobs) == order


@pytest.mark.parametrize("gains", [[1, 2], [np.nan] * 9])
def test_a_plug_in_with_unusable_gains_is_told(gains):
    broken = type("Broken", (Selector,), {"gains": lambda self: gains})
    with pytest.raises(UserError, match=r"Broken\.gains"):
        greedy(broken(drawn(0)), 1)


def test_the_orders():
    angles = np.radians([10, 90, 0, 45])
    vectors, keys = np.column_stack([np.cos(angles), np.sin(angles)]), np.array([[1.0, 0]])
    assert by_similarity(vectors, keys) == [1, 3, 0, 2]
    assert by_diversity(vectors, keys) == [2, 1, 3, 0]
    assert by_diversity(vectors[:0], keys) == []

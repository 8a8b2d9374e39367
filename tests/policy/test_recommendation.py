"""The choice at each volume, and intervals for new rows."""

import math
import random

import numpy as np
import pytest
from scipy import stats
from stats.builders import design_of

from carbonbench.core.types import Predictions, Support
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.policy.recommendation import Goal, Line, Option, ranking, stretches
from carbonbench.stats.new_rows import Estimate, growth_to_decide

SUPPORT = Support([], [], [], range=(0, 10))


def test_stretches_equal_a_choice_at_every_volume():
    rng = random.Random(0)

    def line():
        return Line(rng.randrange(30), rng.choice([-0.5, 0, 0.25, 0.5, 1, 2]))

    for _ in range(40):
        options = [Option(rng.choice([0.5, 0.7, 0.9]), {"a": line(), "b": line()}) for _ in "12345"]
        goal = Goal("a", rng.choice([{}, {"a": 25}, {"b": 20}]), rng.choice([None, 0.7]))
        found = stretches(options, goal)
        for volume in range(1, 130):
            expected = next(iter(ranking(options, goal, volume)), None)
            assert [s.choice for s in found if s.start <= volume][-1] == expected


def test_many_episodes_of_few_rows_are_as_uncertain_as_the_rows():
    rng, right = np.random.default_rng(0), (np.arange(420) < 336).astype(float)
    asked = np.array([rng.choice(420, 84, replace=False) for _ in range(600)])
    found = design_of(asked).utility(right[asked].ravel())
    wilson = stats.binomtest(336, 420).proportion_ci(method="wilson")
    assert found.of_utility(0.05) == pytest.approx(tuple(wilson), abs=0.003)
    assert found.from_episodes < found.from_rows / 100


def test_rows_that_never_repeat_give_the_t_interval_of_the_episodes():
    values = np.random.default_rng(0).uniform(-0.2, 0.4, (30, 5))
    found = design_of(np.arange(150).reshape(30, 5)).utility(values.ravel())
    expected = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert found.of_gap(0.05) == pytest.approx(tuple(expected)) and found.from_rows == 0


def test_no_mistakes_and_few_differences_are_not_certainty():
    design, right = design_of(np.tile(np.arange(100), (5, 1))), np.ones(500)
    assert design.utility(right).of_utility(0.05) == pytest.approx((0.962, 1), abs=0.001)
    four_wrong = np.tile(np.arange(100) >= 4, 5).astype(float)
    assert design.gap(right, four_wrong).of_gap(0.05)[0] < 0
    assert design.gap(right, right).of_gap(0.05) == pytest.approx((-0.0198, 0.0198), abs=1e-4)
    assert design_of(np.zeros((1, 1))).utility(np.ones(1)).of_utility(0.05) == (0, 1)


def test_episodes_do_not_remove_the_variance_of_rows_that_have_yet_to_repeat():
    found = Estimate(0, 0, 2e-4, clusters=400, episodes=2)
    assert growth_to_decide(found.drawn_from(100_000), 0.02, 0.05).of == "episodes"
    assert growth_to_decide(found.drawn_from(500), 0.02, 0.05).of == "rows"


def test_the_remedy_follows_where_the_variance_lies():
    def growth(from_rows, from_episodes, margin=0.02):
        return growth_to_decide(Estimate(0, from_rows, from_episodes, 400, 20), margin, 0.05)

    assert growth(2e-5, 2e-4).of == "episodes" and growth(2e-4, 2e-5, margin=0.001) is None
    what, factor = growth(2e-4, 2e-5)
    # The gap among the added rows is drawn afresh, around the one that was seen.
    added = np.random.default_rng(0).normal(0.02, math.sqrt(2.2e-4 / (factor - 1)), 20_000)
    decided = (0.02 + (factor - 1) * added) / factor > 1.96 * math.sqrt(2.2e-4 / factor)
    assert (what, decided.mean()) == ("rows", pytest.approx(0.8, abs=0.02))


@pytest.mark.parametrize(
    ("family", "utility", "truth", "labels", "scores"),
    [
        ("classification", "accuracy", [0, 1, 1], [0, None, 1], None),
        ("classification", "brier", [0, 1, 1], [0, 0, 1], [[2, 0], [1, 0], [-math.inf, 0]]),
        ("classification", "macro_f1", [0, 0, 1, 2, 2, 3], [0, 1, 1, None, 4, 3], None),
        ("regression", "one_minus_mse", [1, 5, 9], [2.0, None, 9.0], None),
        ("generation", "token_f1", [["a b"], ["c"], ["d"]], ["b", "c", "e"], None),
        (
            "tagging",
            "span_f1",
            [["B-A", "O"], ["B-A", "B-B"], ["O"], ["O"]],
            [["B-A", "O"], ["B-A", "O"], ["B-B"], ["O"]],
            None,
        ),
    ],
)
def test_a_querys_value_is_its_jackknife_pseudo_value(family, utility, truth, labels, scores):
    def scored(kept):
        def own(values):
            return values and [values[at] for at in kept]

        given = Predictions(own(labels), own(scores))
        return FAMILIES[family].utility(utility, SUPPORT, own(truth), given)

    every = range(len(truth))
    pseudo = np.array([(1 - len(truth)) * scored(set(every) - {at}) for at in every])
    found = query_values(FAMILIES[family], utility, SUPPORT, truth, Predictions(labels, scores))
    assert found == pytest.approx(pseudo - pseudo.mean() + scored(every))

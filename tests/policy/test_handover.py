"""When an early stage may answer."""

import numpy as np
import pytest

from carbonbench.policy.handover import StageRecord, exits, independent_rows, is_hopeless


def record(margins, right, temperature=1.0):
    return StageRecord(np.array(margins, float), np.array(right, bool), temperature, 0.0)


def drawn(rng, rows):
    """Two early stages, each the likelier right the wider its margin, and a last one."""
    margins = rng.exponential([[2.0], [4.0]], (2, rows))
    early = [record(own, rng.random(rows) < 1 - np.exp(-own) / 2) for own in margins]
    return dict(enumerate(early)), record(np.zeros(rows), rng.random(rows) < 0.95)


def test_the_harm_exceeds_the_tolerance_in_at_most_one_table_of_twenty():
    rng, harms = np.random.default_rng(0), []
    new, new_last = drawn(rng, 50_000)
    for _ in range(400):
        waiting, harm = new_last.right.copy(), 0
        for place, own in exits(*drawn(rng, 500), 500, 0.02).items():
            sure = new[place].margins > own.margin
            harm += (waiting & sure & ~new[place].right).mean()
            waiting &= ~sure
        harms.append(harm)
    assert np.mean(np.array(harms) > 0.02) <= 0.05
    assert np.mean(harms) > 0.007, "nor is it needlessly strict"


@pytest.mark.parametrize(("rows", "allowed"), [(298, None), (299, 0), (472, 0), (473, 1)])
def test_it_allows_the_errors_of_an_exact_binomial_test(rows, allowed):
    margins, last = np.arange(rows), record(np.zeros(rows), np.ones(rows))
    found = exits({0: record(margins, ~np.isin(margins, [100, 50]))}, last, rows, 0.01)
    assert (found[0].margin if found else None) == {None: None, 0: 100, 1: 50}[allowed]


def test_a_mistake_that_the_last_stage_shares_is_no_harm():
    right = np.arange(300) != 299
    assert exits({0: record(range(300), right)}, record(range(300), right), 300, 0.01)[0].margin < 0
    assert exits({0: record(range(300), right)}, record(range(300), [1] * 300), 300, 0.01) == {}


@pytest.mark.parametrize("temperature", [0.3, 0.7, 49.0])
def test_rows_with_equal_margins_are_answered_or_handed_on_together(temperature):
    early = record([2] * 100 + [1] * 200, [1] * 290 + [0] * 10, temperature)
    assert 1 <= exits({0: early}, record([0] * 300, [1] * 300), 300, 0.01)[0].margin < 2


def test_a_stage_that_answers_little_is_dropped_and_the_others_stay():
    rng = np.random.default_rng(0)
    early, last = drawn(rng, 1000)
    early[0] = record(rng.random(1000), rng.random(1000) < 0.1)
    assert list(exits(early, last, 1000, 0.02)) == [1]
    assert is_hopeless(*early[0][:2]) and not is_hopeless(*early[1][:2])


def test_related_rows_count_as_one():
    assert independent_rows(np.arange(600)) == 600
    assert independent_rows(np.arange(600) // 3) == 200

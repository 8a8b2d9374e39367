"""The quick, seeded form of benchmarks/stats_coverage.py."""

import runpy
from pathlib import Path

import pytest

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "stats_coverage.py"))
CASES, simulate = STUDY["cases"](), STUDY["simulate"]
CONTESTS = STUDY["contests"]()
# Quantile bounds cover barely over 95%, which a short run cannot show. test_means.py computes it.
SCORES = [score for score in STUDY["SCORES"] if score.metric != "quantile_at_budget"]


@pytest.mark.parametrize("name", CASES)
def test_betting_keeps_its_promise(name):
    # Those are dear, and below, 20 studies are enough to expose a bad interval.
    studies = 20 if name.startswith(("20 tied", "Unequal")) else 60
    rates = simulate(CASES[name], "betting", studies, SCORES)
    assert min(rates["Utility"], rates.get("Cost", 1), rates["Scores"], rates["Gaps"]) >= 0.95
    assert rates["False wins"] <= 0.05
    assert rates.get("Power", 1) >= 0.9
    assert max(rates.get("in file order", 0), rates.get("without shard means", 0)) < 0.7


@pytest.mark.parametrize(
    "name", ["Rare failures", "20 tied knobs against 1", "Costs just over the budget"]
)
def test_the_study_exposes_the_bootstrap(name):
    rates = simulate(CASES[name], "bootstrap", 20)
    assert rates["False wins"] >= 0.2
    assert not STUDY["keeps_promise"](rates)


@pytest.mark.parametrize("name", ["Near-ties, unequal counts", "Race with rare failures"])
def test_the_best_set_and_the_race_keep_their_promise(name):
    rates = STUDY["simulate_contest"](CONTESTS[name], "betting", 20)
    assert max(rates.get(column, 0) for column in STUDY["ERRORS"]) <= 0.05


def test_the_study_exposes_a_race_on_t_intervals():
    rates = STUDY["simulate_contest"](CONTESTS["Race with rare failures"], "t", 10)
    assert rates["Best missed"] >= 0.5

"""The quick, seeded form of benchmarks/stats_coverage.py."""

import runpy
from pathlib import Path

import pytest

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "stats_coverage.py"))
CASES, simulate = STUDY["cases"](), STUDY["simulate"]
# Quantile bounds cover barely over 95%, which a short run cannot show. test_means.py computes it.
SCORES = [score for score in STUDY["SCORES"] if score.metric != "quantile_at_budget"]


@pytest.mark.parametrize("name", CASES)
def test_betting_keeps_its_promise(name):
    # That one is dear, and below, 20 of its studies are enough to expose a bad interval.
    studies = 20 if name == "20 tied knobs against 1" else 60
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

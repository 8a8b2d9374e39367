"""`plan` counts episodes by the shards that are cached."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from carbonbench.harness.trials.pilot import expected_precision
from carbonbench.stats.planning import episodes_for_gap
from carbonbench.stats.settings import Analysis


def test_cached_shards_are_the_pilot_whatever_left_them(project):
    def planned():
        found = json.loads(project.cli("plan", "study.yaml", "--gap", "0.01", "--json"))
        return found["precision"][0]["pilot"], found["precision"][0]["episodes_for_gap"]

    project.in_process = True
    project.task["episodes"] = 12
    project.study["methods"]["worse"] = {"method": "mine.py:Guess", "skill": 0.9}
    assert planned() == (False, episodes_for_gap(0.01, Analysis()))
    by_method = project.run_jobs().pivot(index="episode", columns="method", values="utility")
    right = episodes_for_gap(0.01, Analysis(), (by_method["guess"] - by_method["worse"]).std())
    assert planned() == (True, right) and right < episodes_for_gap(0.01, Analysis()) / 10
    project.edit("mine.py", "else 0", "else 1")  # No shard is cached, but the last run's will do.
    assert planned() == (True, right)
    project.edit("mine.py", "else 1", "else 0")
    shutil.rmtree(project.results)
    project.study |= {"name": "other", "protocol": {"shard_size": 50}}
    project.study["tasks"] = {"renamed": project.task | {"episodes": 500}}
    assert planned() == (True, right)
    project.study["tasks"]["renamed"]["shots"] = 1
    assert not planned()[0]


def test_a_gap_is_between_methods_and_not_between_one_methods_twin_configs(project):
    project.study["methods"] = {
        "a": {"method": "mine.py:Guess", "grid": {"skill": [1, 2]}},
        "b": {"method": "mine.py:Guess"},
        "floor": {"method": "trivial", "role": "reference"},
    }
    best, rival = np.random.default_rng(0).uniform(0.5, 0.9, (2, 50))
    pilot = {("a", "skill=1"): best, ("a", "skill=2"): best, ("floor", "default"): best + 0.01}
    plan = project.plan()

    def needed(columns):
        (found,) = expected_precision(plan, {"tickets": pd.DataFrame(columns)}, 0.02, 0.01)
        return found.episodes_for_gap

    def right(sd):
        return pytest.approx(episodes_for_gap(0.01, Analysis(), sd, (2, 2)), abs=1)

    assert needed(pilot) == right(2**0.5 * best.std(ddof=1))
    pilot["b", "default"] = np.where(np.arange(50) < 20, rival - 0.2, np.nan)
    assert needed(pilot) == right((best - rival)[:20].std(ddof=1))

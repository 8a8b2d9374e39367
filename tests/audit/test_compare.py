"""Two results folders side by side."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from project import Project
from report.logs import cut

from carbonbench.audit.compare.comparison import compare
from carbonbench.cli.compare import print_comparison
from carbonbench.core.errors import UserError
from carbonbench.results.manifest import Manifest
from carbonbench.stats.betting import betting_lower
from carbonbench.stats.units import episode_order

ANALYSIS = {"costs": {"joules": {"range": [0.1, 10]}, "tokens": {"range": [1, 100]}}}
MACHINE = {"hardware": {"cpu": "one", "gpu": "none"}}
OPEN = {"data": "open", "resources": [{"name": "posts", "source": "forum", "licence": "CC0"}]}


def log_of(means, episodes=range(200), **columns):
    """Episodes differ far more than methods do, so only pairing can tell those apart."""
    difficulty = np.random.default_rng(0).uniform(-0.3, 0.3, 1000)[list(episodes)]
    shared = {"episode": list(episodes), "episode_hash": [f"h{e}" for e in episodes]}
    shared |= {"task": "t", "joules": 1.0, "tokens": 10.0, "run": "r", **columns}
    return pd.concat(
        pd.DataFrame({"method": method, "utility": mean + difficulty, **shared})
        for method, mean in means.items()
    )


@pytest.fixture
def compared(tmp_path):
    def compared(first, second, a=None, b=None):
        for name, log, facts in (("a", first, a), ("b", second, b)):
            (tmp_path / name).mkdir(exist_ok=True)
            log.to_parquet(tmp_path / name / "episodes.parquet")
            manifest = {"name": name, "analysis": ANALYSIS, **MACHINE, **(facts or {})}
            Manifest.model_validate(manifest).write(tmp_path / name)
        return compare(tmp_path / "a", tmp_path / "b")

    return compared


def test_pairs_follow_the_hashes_and_not_the_ids_or_the_rows(compared):
    second = log_of({"x": 0.56, "y": 0.4}, range(50, 300), task="renamed")
    second = second.assign(episode=1000 - second.episode).sample(frac=1, random_state=0)
    [task] = compared(log_of({"x": 0.5, "y": 0.4}), second).tasks
    assert (task.b, task.n_a, task.n_b, task.n_paired) == ("renamed", 200, 250, 150)
    x, y = task.configs
    assert (x.gap.verdict, y.gap.verdict) == ("b", "undecided")
    assert x.a.utility.hi > x.b.utility.lo, "unpaired intervals would not have decided it"
    assert x.gap.value == pytest.approx(0.06) == x.b.utility.value - x.a.utility.value
    # Two rows share the error rate, and a difference lies in [-1, 1].
    assert x.gap.lo == pytest.approx(2 * betting_lower(np.full(150, 0.53), 0.025, False) - 1)


def test_a_pair_meets_on_the_episodes_that_both_ran_and_that_both_metered(compared, capsys):
    first = log_of({"x": 0.5, "y": 0.4}, joules=np.arange(200.0)).reset_index(drop=True)
    second = cut(first.assign(utility=first.utility + 0.05), metered=10, episodes={"y": 60})
    found = compared(cut(first, metered=30), second)
    x, y = found.tasks[0].configs
    assert (x.gap.n, y.gap.n, y.gap.value) == (200, 60, pytest.approx(0.05))
    assert y.a.utility.value == pytest.approx(first.utility[200:260].mean())
    assert (x.costs["joules"].a, x.costs["joules"].b) == (4.5, 4.5)
    print_comparison(found)
    assert "Both ran" in capsys.readouterr().out

    [task] = compared(first, cut(second, metered=0), b={"analysis": {}}).tasks
    assert not task.configs[0].costs and task.ranks.score_a == task.ranks.score_b == "utility"


def test_a_race_on_either_side_allows_only_anytime_bounds(compared):
    raced = {"tasks": {"t": {"raced": True}}}
    [task] = compared(log_of({"x": 0.5}), log_of({"x": 0.56}), b=raced).tasks
    lowest = 2 * betting_lower(np.full(200, 0.53), 0.05, True) - 1
    assert task.configs[0].gap.lo == pytest.approx(lowest)


def test_the_unit_is_the_whole_round(compared):
    first = log_of({"x": 0.5}, range(40), round=np.arange(40) // 4)
    gains = np.random.default_rng(1).uniform(0, 0.2, 40)
    second = first.assign(utility=first.utility + gains)
    second.loc[37, "episode_hash"] = "another"
    [task] = compared(first, second).tasks
    assert (task.unit, task.n_paired) == ("round", 9)
    by_round = gains[:36].reshape(9, 4).mean(axis=1)[episode_order(range(9))]
    lowest = 2 * betting_lower((1 + by_round) / 2, 0.05, False) - 1
    gap = task.configs[0].gap
    assert (gap.value, gap.lo) == pytest.approx((by_round.mean(), lowest))


def test_repeats_and_twin_episodes_each_count_once_and_failures_follow_each_rule(compared):
    first = log_of({"x": 0.5}, range(10), episode_hash=["twin"] * 2 + list("abcdefgh"))
    repeated = pd.concat([first.assign(repeat=0), first.assign(repeat=1)])
    failed = first.assign(status=["ok"] * 9 + ["timeout"])
    [task] = compared(repeated, failed).tasks
    assert task.n_paired == 10
    assert task.configs[0].gap.value == pytest.approx(-first.utility.iloc[9] / 10)
    found = compared(repeated, failed, b={"on_failure": "exclude"})
    assert (found.tasks[0].n_paired, found.tasks[0].configs[0].gap.value) == (9, 0)
    assert [d.setting for d in found.differences] == ["on_failure"]


def test_a_config_with_no_counterpart_meets_the_best_at_the_price_of_that_choice(compared):
    [task] = compared(log_of({"x": 0.4, "y": 0.5}), log_of({"x": 0.4, "y": 0.5, "new": 0.6})).tasks
    row = task.configs[-1]
    assert (row.a.method, row.b.method, row.best_of, task.only_b) == ("y", "new", "a", ["new"])
    assert row.gap.lo == pytest.approx(2 * betting_lower(np.full(200, 0.55), 0.05 / 6, False) - 1)


@pytest.mark.parametrize(
    ("change", "facts", "reason"),
    [
        ({"episode_hash": None}, None, "no `episode_hash`"),
        ({"episode_hash": "other"}, None, "no episode is in both"),
        ({}, {"tasks": {"t": {"utility": "brier"}}}, "accuracy and brier"),
    ],
)
def test_what_cannot_be_paired_is_only_set_side_by_side(change, facts, reason, compared):
    log, scored = log_of({"x": 0.5}), {"tasks": {"t": {"utility": "accuracy"}}}
    [task] = compared(log, log.assign(**change), scored, facts).tasks
    assert reason in task.not_paired and task.configs[0].gap is None


def test_tracks_are_never_ranked_together(compared):
    found = compared(log_of({"x": 0.4}), log_of({"x": 0.6, "new": 0.65}), b={"track": OPEN})
    [row] = found.tasks[0].configs
    assert row.gap.lo > 0 and row.gap.verdict is None
    assert "never ranked together" in found.cautions[0]
    assert {d.setting: d.b for d in found.differences}["resources.posts"] == "forum (CC0)"
    assert [(p.a.rank_hi, p.b.rank_hi) for p in found.tasks[0].ranks.methods if p.a] == [(1, 2)]


def test_rank_changes_are_shown_with_whether_they_are_certain(compared):
    first, second = {"x": 0.6, "y": 0.4, "z": 0.399}, {"x": 0.4, "y": 0.6, "z": 0.601}
    ranks = compared(log_of(first), log_of(second)).tasks[0].ranks
    swaps = {(s.leads_in_a, s.leads_in_b): s.certain for s in ranks.swaps}
    assert swaps == {("x", "y"): True, ("x", "z"): True, ("y", "z"): False}
    x = ranks.methods[0]
    assert (x.a.rank_lo, x.a.rank_hi, x.b.rank_lo, x.b.rank_hi) == (1, 1, 3, 3)


@pytest.mark.parametrize(
    ("columns", "facts", "flags"),
    [
        ({}, {}, {}),
        ({"run": "later"}, {}, {"joules": ["measured in different runs"]}),
        ({}, {"hardware": {"cpu": "two", "gpu": "none"}}, {"joules": ["different hardware"]}),
        ({}, {"hardware": {}}, {"joules": ["hardware not stated"]}),
        ({}, {"protocol": {"threads": 4}}, {"joules": ["different threads"]}),
        ({"energy_source": "measured"}, {}, {"joules": ["different energy sources"]}),
        ({"tokenizer": "other"}, {}, {"tokens": ["different tokenizers"]}),
    ],
)
def test_a_cost_is_flagged_only_by_what_bears_on_it(columns, facts, flags, compared):
    first, second = log_of({"x": 0.5}, range(5)), log_of({"x": 0.5}, range(5), **columns)
    costs = compared(first, second, b=facts).tasks[0].configs[0].costs
    assert {name: own.flags for name, own in costs.items() if own.flags} == flags
    assert all(own.comparable for own in costs.values()) == (not flags or "run" in columns)


def test_the_fast_paths_bear_only_on_a_config_with_a_model(compared):
    log = log_of({"x": 0.5, "y": 0.5}, range(5))
    on = {"configs": [{"method": "x", "config": "default", "backbone": {"tokenizer": "its own"}}]}
    found = compared(log, log, on, on | {"protocol": {"fast_paths": False}})
    flags = [{cost: own.flags for cost, own in c.costs.items()} for c in found.tasks[0].configs]
    unlike = ["different fast paths"]
    assert flags == [{"joules": unlike, "tokens": unlike}, {"joules": [], "tokens": []}]
    assert [difference.setting for difference in found.differences] == ["fast_paths"]


def test_equal_results_are_called_so_and_large_numbers_are_short(compared, capsys):
    wide = {"analysis": {"costs": {"joules": {"range": [0.1, 2e10]}}}}
    print_comparison(compared(log_of({"x": 0.5, "y": 0.4}), log_of({"x": 0.5, "y": 0.41}), b=wide))
    printed = capsys.readouterr().out
    assert printed.count("same") == 1 and "[0.1, 2e10]" in printed


def test_names_stay_text_in_the_terminal(compared, capsys):
    log = log_of({"[red]x\x1b[2J": 0.5}, range(5))
    print_comparison(compared(log, log))
    printed = capsys.readouterr().out
    assert "[red]x\\x1b[2J" in printed and "\x1b" not in printed


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(UserError, match="not a results folder"):
        compare(tmp_path, tmp_path)


def test_copies_of_two_real_runs_need_no_store_and_no_torch(tmp_path, capsys):
    project = Project(tmp_path / "work")
    project.in_process = True
    project.run_jobs()
    a = Path(shutil.copytree(project.results, tmp_path / "a"))
    project.task["weight"] = 2
    project.study["tasks"] = {"renamed": project.task}
    project.study["methods"] = {"mine": {"method": "mine.py:Guess", "skill": 1}}
    project.study["protocol"]["timeout_s"] = 30
    project.run_jobs()
    b = Path(shutil.copytree(project.results, tmp_path / "b"))
    shutil.rmtree(project.folder)
    script = "import sys; sys.modules['torch'] = None; from carbonbench.cli.app import main; main()"
    command = [sys.executable, "-c", script, "compare", a, b, "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    [task] = found["tasks"]
    named = [(d["setting"], d["a"], d["b"]) for d in found["differences"] + task["differences"]]
    assert named == [("timeout_s", 600, 30), ("weight", 1, 2)]
    [row] = task["configs"]
    assert (row["b"]["name"], task["n_paired"], row["gap"]["value"]) == ("mine", 4, 0)
    print_comparison(compare(a, b))
    assert "guess (skill=1) = mine" in capsys.readouterr().out


def test_what_another_tools_log_does_not_state_is_no_difference(compared, tmp_path):
    (tmp_path / "a" / "records").mkdir(parents=True)
    (tmp_path / "a" / "records" / "config.yaml").write_text("name: a")
    log, warned = log_of({"x": 0.5}, range(4)), {"warnings": ["Few rows."]}
    found = compared(log, log, warned, warned | {"hardware": {"cpu": "two"}})
    assert [(d.setting, d.a, d.b) for d in found.differences] == [("cpu", "one", "two")]
    assert [note for note in found.cautions if "Few rows" in note] == ["Both warn: Few rows."]

"""What lasts through a block, in real workers: the state, within its limit, and nothing else."""

import json
from contextlib import chdir

import pandas as pd
import pytest
from project import Project

from carbonbench.audit.episode_view import view_episode
from carbonbench.audit.verify import verify
from carbonbench.harness.jobs.supervisor import method_seed
from carbonbench.report import stages

PLUGIN = '''
import json
import os

from carbonbench import Method, Predictions


class Diary(Method):
    """Its state is the seed of each episode so far, which it also reports."""

    model_free = True

    def setup(self):
        self.hidden = []

    def adapt(self, support, seed):
        return self.update([], support, seed)

    def update(self, state, support, seed):
        fault = json.load(open("faults")).get(str(seed)) if os.path.exists("faults") else None
        assert fault != "raises"
        if fault == "dies":
            os._exit(3)
        if fault == "hides":
            self.hidden.append(seed)
        return [*state, "x" * 2000 if fault == "grows" else seed]

    def evaluate(self, queries, state, seed):
        told = {"seeds": list(state), "hidden": len(self.hidden)}
        state.append(queries.inputs[0])
        return Predictions([sum(told["seeds"]) % 3] * len(queries.inputs), None, told)
'''
FAULTS = {1: "raises", 4: "dies", 6: "grows", 9: "hides"}


def told(project):
    rows = pd.read_parquet(project.results / "records" / "predictions.parquet")
    return [json.loads(text) for text in rows[rows.repeat == 0].artefacts]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Four blocks of three: with a fault in each, and after `--retry-failed`."""
    project = Project(tmp_path_factory.mktemp("study"))
    project.write("diary.py", PLUGIN)
    project.task |= {"episodes": 12, "continual": {"block": 3, "state_mb": 0.001}}
    project.study["methods"] = {"diary": {"method": "diary.py:Diary"}}
    project.study["protocol"] = {"shard_size": 7}
    project.study["protocol"]["repeats"] = {"episodes": 1, "same_seed": 0, "new_seed": 1}
    seeds = [method_seed(0, episode) for episode in range(12)]
    faults = project.write("faults", json.dumps({seeds[at]: how for at, how in FAULTS.items()}))
    faulty = project.run_jobs(), told(project)
    faults.unlink()
    return project, seeds, faulty, (project.run_jobs("retry-failed"), told(project))


def test_state_lasts_through_a_block_and_never_crosses_one(runs):
    _, seeds, _, (log, reports) = runs
    assert set(log.status) == {"ok"}
    # Nor does a query, which `evaluate` tried to add.
    assert [r["seeds"] for r in reports] == [seeds[at - at % 3 : at + 1] for at in range(12)]


def test_a_later_episode_never_changes_an_earlier_result(runs):
    _, _, (faulty, with_faults), (clean, without) = runs
    # Only these two come before their block's fault.
    assert [at for at in range(12) if with_faults[at] == without[at]] == [0, 3]
    columns = ["output_hash", "utility", "state_bytes"]
    assert faulty.loc[[0, 3], columns].equals(clean.loc[[0, 3], columns])


def test_a_failure_is_logged_and_the_block_goes_on_from_its_last_good_state(runs):
    _, seeds, (log, reports), _ = runs
    failed = log[log.status != "ok"].set_index("episode")
    assert dict(failed.status) == {1: "error", 4: "error", 6: "oom", 9: "error"}
    assert set(failed.utility) == {0}
    assert "exited with status 3" in failed.error[4]
    assert "bytes, over the limit of 1,000" in failed.error[6]
    assert "an episode changed `self.hidden`" in failed.error[9]
    after = {at: [seeds.index(seed) for seed in reports[at]["seeds"]] for at in (2, 5, 8, 10)}
    assert after == {2: [0, 2], 5: [3, 5], 8: [7, 8], 10: [10]}
    assert reports[10]["hidden"] == 0
    assert list(log.state_bytes[[1, 6]]) == [log.state_bytes[0], 0]


def test_no_shard_or_repeat_splits_a_block(runs):
    log = runs[3][0]
    assert list(log.shard[log.repeat == 0]) == [0] * 9 + [1] * 3
    assert list(log.episode[log.repeat == 1]) == [0, 1, 2]
    assert list(log["round"] * 3 + log.position) == list(log.episode)


def test_show_and_verify(runs):
    project, log = runs[0], runs[3][0]
    (view,) = view_episode(project.results, None, None, 5)
    assert (view["block"], view["position"], view["state_bytes"]) == (1, 2, log.state_bytes[5])
    with chdir(project.folder):
        stages.statistics(project.results)
    found = verify(project.results)
    assert [check.mismatches for check in found.checks if check.mismatches] == []

    examples = pd.read_parquet(path := project.results / "records" / "examples.parquet")
    examples.loc[2, "queries"] = examples.support[0]
    examples.to_parquet(path)
    (check,) = (c for c in verify(project.results).checks if "blocks" in c.name)
    assert "has been in a support of the block" in check.mismatches[0]

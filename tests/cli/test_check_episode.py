"""A failed episode's message gives a command, which is run here as it stands."""

import re
import shlex
import subprocess
import sys

import pytest

import carbonbench as cb
from carbonbench.core.store import Store
from carbonbench.harness.merging.verdict import refuse_broken_configs
from carbonbench.study.planner import make_plan


@pytest.fixture
def project(project):
    project.in_process = True
    return project


def fail_where(project, condition, **task):
    """The condition may use SEED, which is episode 3's."""
    project.task |= task
    seed = cb.episodes(project.task)[3].seed
    project.after_adapting(f"if {condition}: raise ValueError(seed)".replace("SEED", str(seed)))
    return seed


def commands(project):
    text = "\n".join(project.manifest()["warnings"])
    return [shlex.split(line)[1:] for line in re.findall(r"^ +(carbonbench .*)$", text, re.M)]


def test_it_names_the_task_config_and_split_and_gives_the_traceback(project):
    project.study["tasks"]["it's other"] = project.task | {"ways": 2, "dev_episodes": 4}
    project.study["methods"]["guess"]["grid"] = {"skill": [1, 0.5], "pause": [0]}
    project.study["methods"]["trivial"] = {}
    seed = fail_where(project, "(seed, self.knobs.skill, len(support.classes)) == (SEED, 0.5, 2)")
    project.run_jobs()
    named = ["check", "study.yaml", "--method", "guess", "--task", "it's other"]
    named += ["--config", "skill=0.5, pause=0"]
    assert commands(project) == [
        [*named, "--episode", "3"],
        [*named, "--split", "dev", "--episode", "3"],
    ]
    for command in commands(project):
        calls, shards = len(project.calls()), project.shards()
        output = project.cli(*command, status=1)
        assert re.search(rf'mine.py", line \d+, in adapt(.*\n)+.*ValueError: {seed}', output)
        assert project.calls()[calls:] == [f"0.5 {seed}"] and project.shards() == shards
    rows = project.log().query("method == 'guess' and episode == 2 and split == 'test'")
    (utility,) = rows[(rows.task == "it's other") & (rows.config == named[-1])].utility
    assert f"episode 2: accuracy {utility:.3f}" in project.cli(*named, "--episode", 2)
    assert "needs a --method" in project.cli(*named[:2], "--episode", 0, status=2)
    assert "from 0 to 3" in project.cli(*named, "--episode", 4, status=2)


def test_a_dict_gets_a_file_and_a_failed_training_runs_in_the_foreground(project, monkeypatch):
    monkeypatch.setattr(project, "plan", lambda: make_plan(project.study, Store()))
    project.edit("mine.py", "    def adapt", "    def prepare(self, dev): 1 / 0\n    def adapt")
    project.run_jobs()
    (command,) = commands(project)
    assert command == ["check", "results/study/.workflow/study.json", "--episode", "0"]
    assert "in prepare" in project.cli(*command, status=1)
    with pytest.raises(cb.UserError) as raised:
        refuse_broken_configs(project.plan())
    assert str(raised.value).endswith(shlex.join(command))


def test_a_breakpoint_stops_in_that_episode_of_a_block_alone(project):
    update = "    def update(self, state, support, seed): return self.adapt(support, seed)\n"
    project.edit("mine.py", "    def adapt", f"{update}\n    def adapt")
    seed = fail_where(project, "seed == SEED", continual={"block": 2})
    project.run_jobs()
    (command,) = commands(project)
    project.edit("mine.py", "        time.sleep", "        breakpoint()\n        time.sleep")
    process = project.start(
        sys.executable, "-m", "carbonbench.cli", *command, stdin=subprocess.PIPE
    )
    output, _ = process.communicate("p 'seed', seed, hash('a')\nup\nc\n", timeout=600)
    project.environment = {"PYTHONHASHSEED": "0"}  # as in a worker
    hashed = int(project.execute(sys.executable, "-c", "print(hash('a'))"))
    assert output.count("(Pdb)") == 3 and "update()" in output
    assert f"('seed', {seed}, {hashed})" in output
    assert process.returncode == 1 and output.strip().endswith(f"ValueError: {seed}")
    project.in_process = False
    assert list(project.run_jobs().status) == ["ok"] * 3 + ["error"], "a run passes over it"


def test_a_cascade_and_a_gates_scores_run_again_as_in_the_study(project):
    project.task |= {"dev_episodes": 2, "episodes": 2}
    project.study["methods"] = {
        "means": {"method": "simpleshot", "backbone": "tfidf"},
        "ridge": {"backbone": "tfidf"},
        "cascade": {"stages": ["means", "ridge"]},
    }
    project.study["gates"] = {"gate": {"actions": ["means", "ridge"], "score": "loo", "lambdas": 0}}
    log = project.run_jobs().query("episode == 1 and split == 'test'")
    assert len(log) == 4
    for row in log.itertuples():
        output = project.cli("check", "study.yaml", "--method", row.method, "--episode", 1)
        assert f"accuracy {row.utility:.3f}" in output
    again = make_plan(project.results / "records/config.yaml", Store())
    assert again.shards.keys() == project.plan().shards.keys() and not again.differences

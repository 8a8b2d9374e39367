"""What each kind of edit runs, through Snakemake, on copies of one finished study."""

import copy
import json
import os
import shutil
import sys
import time

import pandas as pd
import pytest
from project import PLUGIN, Project
from tiny_models import tiny_encoder

from carbonbench.core.locks import holding

AFTER_SHARDS = {"merge": 1, "report": 1}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first") / 'it\'s a "study" {x}')
    project.task["episodes"] = 6
    project.study["methods"]["guess"]["grid"]["skill"] = [0, 1]
    project.study["methods"]["steady"] = {"method": "other.py:Guess"}
    project.write("other.py", PLUGIN)
    project.output = project.cli("run", "study.yaml")
    project.in_process = True
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A moved copy, with new time stamps and without Snakemake's own records."""
    moved = copy.deepcopy(finished)
    moved.folder = tmp_path / "moved"
    ignore = shutil.ignore_patterns(".snakemake", "calls.txt")
    shutil.copytree(finished.folder, moved.folder, ignore=ignore, copy_function=shutil.copy)
    return moved


def merged(project):
    """Runs up to the merge, which is enough to see what became of the shards."""
    jobs = project.snakemake("merge")
    assert jobs.pop("merge") == 1
    return jobs


def test_the_first_run_shows_progress_a_leaderboard_and_its_outputs(finished):
    assert "18 episodes to run, in 6 parts.\n" in finished.output
    assert "steady [default] on tickets, episodes 4-5" in finished.output
    assert finished.output.endswith("Report: results/study/report.html\n")
    points = pd.read_csv(finished.results / "tables" / "points.csv").set_index("config")
    assert points.utility["skill=0"] == pytest.approx(1 / 3)
    assert points.utility["skill=1"] > 0.8 and points.utility["default"] > 0.8
    assert (points.utility_lo <= points.utility).all()
    assert {path.suffix for path in (finished.results / "figures").iterdir()} >= {".png", ".pdf"}
    assert "modelled" in (finished.results / "report.html").read_text()


@pytest.mark.slow
def test_jobs_are_ordered_shard_by_shard(project):
    shutil.rmtree(project.folder / "results" / "store" / "shards")
    project.edit("mine.py", "model_free = True", "")
    project.edit("other.py", "model_free = True", "")
    project.execute(*project.snakemake_command("merge"), "--cores", "1")
    assert project.log().sort_values("started").shard.is_monotonic_increasing


def test_touching_and_moving_run_nothing(project):
    later = time.time() + 5
    for name in ("mine.py", "tickets.csv", *project.shards()):
        os.utime(project.folder / name, (later, later))
    output = project.cli("run", "study.yaml")
    assert " to run, in" not in output and "Gathering" not in output
    assert "steady" in output and output.endswith("report.html\n")


def test_comments_carbon_and_analysis_run_no_model(project):
    before = project.log()
    project.edit("mine.py", "import os", "import os  # a comment")
    project.study["carbon"] = {"intensity_g_per_kwh": 47.5}
    project.study["analysis"]["costs"] = {"seconds": {"budgets": [7]}}
    assert project.snakemake() == AFTER_SHARDS
    assert list(project.log().co2_g) == pytest.approx(list(before.co2_g / 10))
    assert set(pd.read_csv(project.results / "tables" / "scores.csv").cost.dropna()) == {"seconds"}
    assert not list((project.results / "figures").glob("*joules*"))
    assert project.calls() == []


def test_a_new_knob_value_runs_its_own_jobs_and_what_follows(project):
    before = project.shards()
    project.study["methods"]["guess"]["grid"]["skill"].append(0.5)
    assert merged(project) == {"run": 1}
    assert {call.split()[0] for call in project.calls()} == {"0.5"}
    assert before.items() < project.shards().items()


def test_a_new_method_and_task_run_their_own_jobs(project):
    project.study["tasks"]["one shot"] = {**project.task, "shots": 1, "episodes": 2}
    project.study["methods"]["new"] = {
        "method": "mine.py:Guess",
        "tasks": ["tickets"],
        "skill": 0.2,
    }
    assert project.snakemake("--dry-run") == {"episodes": 1, "run": 1, **AFTER_SHARDS}


def test_removing_restoring_and_renaming_only_merge_again(project):
    methods = project.study["methods"]
    methods["guess"]["grid"]["skill"] = [1]
    assert merged(project) == {}
    assert set(project.log().config) == {"skill=1", "default"}
    methods["guess"]["grid"]["skill"] = [0, 1]
    assert merged(project) == {}
    assert set(project.log().config) == {"skill=0", "skill=1", "default"}
    methods["renamed"] = methods.pop("guess")
    project.study |= {"tasks": {"helpdesk": project.task}, "name": "second study"}
    assert merged(project) == {}
    assert set(project.log().task + project.log().method) == {
        "helpdeskrenamed",
        "helpdesksteady",
    }


def test_more_episodes_run_the_new_shards_and_the_partial_one(project):
    before = project.predictions().query("method == 'steady'").reset_index(drop=True)
    del project.study["methods"]["guess"]
    project.task["episodes"] = 9
    assert merged(project) == {"episodes": 1, "run": 1}
    after = project.predictions()
    assert after[after.episode < 6].reset_index(drop=True).equals(before)


def test_an_edit_of_code_or_data_runs_what_depends_on_it(project):
    project.edit("mine.py", "else 0", "else 1")
    project.edit("mine.py", "model_free = True", "")  # Its shards may be dear, so each is a job.
    assert project.snakemake("--dry-run") == {"run": 4, **AFTER_SHARDS}
    project.edit("tickets.csv", "case0b", "case0x")
    assert project.snakemake("--dry-run") == {"episodes": 1, "run": 4 + 1, **AFTER_SHARDS}


@pytest.mark.slow
def test_lost_upstream_files_outdate_no_shard(project):
    for kind in ("data", "episodes", "specs", "census"):
        shutil.rmtree(project.folder / "results" / "store" / kind)
    assert project.snakemake() == {}
    (project.folder / next(iter(project.shards()))).unlink()
    assert merged(project) == {"episodes": 1, "run": 1}


def test_a_damaged_shard_runs_again(project):
    before = project.predictions()
    damaged = project.folder / next(iter(project.shards()))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert merged(project) == {"run": 1}
    assert project.predictions().equals(before)


@pytest.mark.slow
def test_an_edited_result_is_made_again_from_its_stage_on(project):
    page = (project.results / "report.html").read_bytes()
    (project.results / "report.html").write_text("")
    output = project.cli("run", "study.yaml")
    assert "Writing the report" in output and "statistics." not in output
    assert (project.results / "report.html").read_bytes() == page


@pytest.mark.slow
def test_results_follow_shards_that_another_study_replaced(project):
    before = project.log()
    project.study["name"] = "other"
    guess = project.study["methods"].pop("guess")
    project.cli("run", "study.yaml", "--remeasure", "--", "merge")
    del project.study["name"]
    project.study["methods"] = {"guess": guess, **project.study["methods"]}
    assert merged(project) == {}
    assert list(project.log().run != before.run) == list(before.method == "steady")
    assert list(project.log().output_hash) == list(before.output_hash)


@pytest.mark.slow
def test_a_remeasure_that_runs_no_job_discards_nothing(project):
    project.in_process = False  # Snakemake prints the summary itself.
    before = project.shards()
    project.cli("run", "study.yaml", "--remeasure", "--", "mistyped", status=1)
    assert project.shards() == before
    with holding(project.folder / "results" / "store" / "locks" / "workflow.lock", "nobody"):
        assert "/cpu/" in project.cli("run", "study.yaml", "--remeasure", "--", "--summary")
    assert project.shards() == before


@pytest.mark.parametrize("command", ["run", "plan", "gc"])
def test_a_newer_store_is_refused_and_left_alone(project, command):
    before = project.shards()
    project.write("results/store/FORMAT", "999\n")
    assert "Upgrade CarbonBench" in project.cli(command, "study.yaml", status=2)
    assert project.shards() == before


def test_show_works_on_a_copy_of_the_results_alone(finished, tmp_path):
    shutil.copytree(finished.results, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    elsewhere = Project(tmp_path)
    elsewhere.write("torch.py", "raise SystemExit('torch was imported')")
    arguments = ("--task", "tickets", "--method", "guess", "--episode", 5)
    views = json.loads(elsewhere.cli("show", "copy", *arguments, "--json"))
    assert [(view["config"], view["knobs"]) for view in views] == [
        ("skill=0", {"skill": 0}),
        ("skill=1", {"skill": 1}),
    ]
    right = sum(query["label"] == query["prediction"] for query in views[1]["queries"])
    assert [right / 6] == list(finished.log().query("config == 'skill=1' and episode == 5").utility)
    assert f"skill=1: {right} of 6 right" in finished.cli("show", "study.yaml", *arguments)
    elsewhere.in_process = True
    missing = elsewhere.cli("show", "copy", "--method", "guess", "--episode", 6, status=2)
    assert "Choose one from 0 to 5." in missing


def test_plan_says_what_would_run_why_and_at_what_cost(project):
    project.edit("mine.py", "else 0", "else 1")
    project.study["methods"]["guess"]["grid"]["skill"].append(0.5)
    project.task["episodes"] = 8
    plan = json.loads(project.cli("plan", "study.yaml", "--json"))
    assert [(r["config"], r["cached"], r["to_run"], r["reason"]) for r in plan["runs"]] == [
        ("skill=0", 0, 2, "method code changed"),
        ("skill=1", 0, 2, "method code changed"),
        ("skill=0.5", 0, 2, "new config"),
        ("default", 1, 1, "more episodes"),
    ]
    assert plan["runs"][3]["evidence"] == "its own shards"
    assert all(run["seconds"] > 0 and run["joules"] > 0 for run in plan["runs"])
    assert 0.1 < plan["precision"][0]["half_width"] <= 0.5
    assert "1 shard cached, 7 to run." in project.cli("plan", "study.yaml")
    assert project.calls() == []


@pytest.mark.slow
def test_gc_lists_and_then_deletes_only_what_no_study_uses(project):
    assert project.cli("gc").startswith("0 unused files")
    project.study["methods"]["guess"]["grid"]["skill"] = [1]
    merged(project)
    before = project.shards()
    listed = project.cli("gc")
    assert project.shards() == before
    project.cli("gc", "--delete")
    deleted = before.keys() - project.shards().keys()
    assert len(deleted) == 2 and all(str(path) in listed for path in deleted)
    assert project.snakemake("merge") == {}


def test_a_plan_is_the_same_in_every_process(tmp_path):
    """Or a rerun would merge and report again. These seeds order `lora`'s capabilities apart."""
    project, plans = Project(tmp_path), set()
    project.study["methods"]["lora"] = {"backbone": str(tiny_encoder(tmp_path / "encoder"))}
    program = (
        "from carbonbench.study.planner import Path, Store, make_plan;"
        "print(make_plan(Path('study.yaml'), Store()).key)"
    )
    for seed in "13":
        project.environment = {"PYTHONHASHSEED": seed}
        plans.add(project.execute(sys.executable, "-c", program))
    assert len(plans) == 1

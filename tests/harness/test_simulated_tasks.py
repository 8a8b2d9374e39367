"""Simulated tasks in a study: what is refused, what a method is sent, and what is reported."""

import json

import pandas as pd
import pytest
from project import Project
from typer.testing import CliRunner

from carbonbench.analysis.summary import Summary
from carbonbench.audit.episode_view import view_episode
from carbonbench.audit.verify import verify
from carbonbench.cli.app import app
from carbonbench.core.errors import UserError
from carbonbench.harness.worker import delivery
from carbonbench.report import stages
from carbonbench.study.task import Task

TASK = {"simulator": "bottleneck", "delta": 1, "shots": 32}


def planned(project, task, **methods):
    project.study |= {"tasks": {"it": task}, "methods": methods or {"reduced_rank": {}}}
    return project.plan()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"simulator": "botleneck"}, "Did you mean 'bottleneck'"),
        ({"simulator": None, "delta": 0}, "'dataset' is missing"),
        ({"simulator": None, "dataset": "tickets.csv"}, "without a `simulator` has no `delta`"),
        ({"dataset": "tickets.csv"}, "Keep one of them"),
        ({"delta": -1}, "greater than or equal to 0"),
        ({"dimension": "8"}, "tasks.it.dimension"),
        ({"shift": {"noise": 1}}, "Its shift is `delta`"),
        ({"split": {"memory": 0.3}}, "has no `split`"),
        ({"ways": 3}, "has no `ways`"),
        ({"also_shifted": ["dev"]}, "has no `also_shifted`"),
        ({"directions": 3}, "has no `directions`"),
        ({"queries": "all"}, "never run out"),
        ({"range": [0, 4]}, "lie around 0"),
        ({"family": "regression"}, "family is vector_regression"),
        ({"simulator": "flat", "directions": 9}, "more `directions`"),
        ({"simulator": "linear", "delta": 2.5}, "at most 2"),
        ({"simulator": "linear", "dimension": 3}, "even `dimension`"),
        ({"simulator": "logistic", "ways": 3}, "two classes"),
        ({"simulator": "softmax", "ways": 9}, "Raise `dimension`"),
        ({"simulator": "softmax", "utility": "brier"}, "no utility 'brier'"),
    ],
)
def test_an_impossible_task_is_refused(project, changes, message):
    with pytest.raises(UserError, match=message):
        planned(project, TASK | changes)


@pytest.mark.parametrize(
    ("task", "entry", "message"),
    [
        (TASK, {"method": "reduced_rank", "retrieved": 65}, "`further: 65` on the task"),
        (TASK, {"method": "reduced_rank", "backbone": "simulated_linear"}, "another kind of task"),
        (TASK, {"method": "simpleshot"}, "it picks a class"),
        (TASK, {"method": "icl"}, "no backbone that reads numeric features"),
        (
            {"dataset": "tickets.csv", "ways": 2, "shots": 1, "queries": 1},
            {"method": "reduced_rank"},
            "a simulator's model",
        ),
    ],
)
def test_a_method_that_cannot_serve_is_refused(project, task, entry, message):
    with pytest.raises(UserError, match=message):
        planned(project, task, it=entry)


def test_a_bottleneck_without_ridge_on_the_whole_state_is_pointed_out(project):
    def is_advised(task, **methods):
        return any("whole_state" in line for line in planned(project, task, **methods).advice)

    assert is_advised(TASK) and not is_advised({"simulator": "linear"})
    assert not is_advised(TASK, ridge={"backbone": "identity"})


def test_a_worker_learns_nothing_of_delta(project):
    task = {"simulator": "linear", "grid": {"delta": [0, 1.375]}}
    plan = planned(project, task, ridge={"centre": "dev"})
    for run in plan.runs:
        assert "1.375" not in json.dumps(delivery.pack_cell(run.cell))
    assert len(plan.trainings) == 1 and len({t.pairing for t in plan.tasks.values()}) == 1
    assert [task.severity for task in plan.tasks.values()] == [0, 1.375]


def test_dev_rows_are_the_examples_of_its_episodes(project):
    plan = planned(project, TASK, it={"method": "feature_score", "score": "residual"})
    [training] = plan.trainings.values()
    dev = training.open_dev([], None, 3)
    (numbered, _), (support, queries) = dev.draw(2), dev.episode(2)
    assert dev.examples(numbered.inputs) == support
    assert (len(support.labels), len(queries.labels)) == (32, 17)
    assert support != dev.episode(1)[0] and len(dev.inputs([len(dev) - 1])[0]) == 16
    with pytest.raises(UserError, match="declared 3"):
        dev.episode(3)


@pytest.mark.parametrize("name", ["bottleneck", "logistic"])
def test_the_resolved_config_is_the_same_task(name):
    task = Task(simulator=name)
    assert Task(**task.model_dump()) == task and (task.ways, task.queries) != (5, 5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("simulated"))
    project.in_process = True
    project.study |= {
        "tasks": {"it": TASK | {"episodes": 4, "further": 16}},
        "methods": {
            "reduced_rank": {"retrieved": 16, "grid": [{"rank": [0, 2]}, {"rank": 2, "steps": 2}]},
            "whole": {"method": "ridge", "backbone": "identity", "normalise": False},
        },
    }
    project.run_jobs()
    stages.statistics(project.results)
    return project


def test_the_error_is_split_into_its_parts(finished):
    table = pd.read_csv(finished.results / "tables" / "simulator.csv")
    utility = finished.log().groupby(["method", "config"], sort=False).utility.mean()
    assert list(table.error) == pytest.approx(list(16 * (1 - utility)))
    assert list(table["shift"]) == pytest.approx([1, 0.182, 0.182, 0], abs=1e-3)
    unfinished = table.error[2] - table.error[1]
    assert unfinished > 0.05
    assert list(table.optimisation) == pytest.approx([0, 0, unfinished, 0])
    assert table.estimation.between(0.1, 0.4).all()
    assert table.estimation[1] == pytest.approx(table.estimation[2])
    summary = Summary.read(finished.results)
    assert any("nothing about real models" in caution for caution in summary.cautions)
    [plot] = [plot for plot in summary.plots if plot.name == "simulator-rank"]
    drawn, floor = plot.panes[0].series
    assert drawn.x == floor.x == [0, 2] and drawn.y == pytest.approx(list(table.error[:2]))


@pytest.mark.slow
def test_a_gate_is_set_beside_the_true_oracle(project):
    project.in_process = True
    task = {"simulator": "bottleneck", "shots": 32, "further": 8, "episodes": 4, "dev_episodes": 4}
    project.study |= {
        "tasks": {"it": task | {"delta": 0.35}},
        "methods": {"ridge": {"retrieved": 8}, "reduced_rank": {}},
        "gates": {"g": {"actions": ["ridge", "reduced_rank"], "lambdas": [1e-5]}},
        "analysis": {"proxy": {"alpha": 1, "gamma": 0.1, "beta": 20}},
    }
    log = project.run_jobs().query("split == 'test'")
    stages.statistics(project.results)
    [row] = pd.read_csv(project.results / "tables" / "simulator_gate.csv").itertuples()
    errors = 16 * (1 - log.pivot(index="episode", columns="method", values="utility"))
    objectives = errors[["ridge", "reduced_rank"]] + [16e-5 * 1.1 * 8, 16e-5 * 20]
    assert row.true_oracle == pytest.approx(objectives.min(axis=1).mean())
    assert row.ratio == pytest.approx(row.objective / row.true_oracle)
    assert row.gap == pytest.approx(row.objective - row.best_fixed)


def test_the_results_can_be_shown_and_verified(finished):
    [view] = view_episode(finished.results, "it", "whole", 1)
    assert len(view["further"]) == 16 and len(view["queries"][0]["prediction"]) == 8
    shown = CliRunner().invoke(
        app, ["show", str(finished.results), "--method", "whole", "--episode", "1"]
    )
    assert f"{view['queries'][0]['prediction'][0]:.3g}," in shown.output
    assert not [m for check in verify(finished.results).checks for m in check.mismatches]
    assert set(finished.log().proxy_retrieved) == {0, 16}


def test_further_draws_are_logged_and_named_as_extra_labels(project):
    project.in_process = True
    project.study["tasks"] = {"it": {"simulator": "bottleneck", "further": 8, "episodes": 1}}
    project.study["methods"] = {"reduced_rank": {"grid": {"retrieved": [0, 8]}}}
    assert project.run_jobs()["extra_labels"].tolist() == [0, 8]
    assert any("Extra labels: reduced_rank." in text for text in project.manifest()["cautions"])

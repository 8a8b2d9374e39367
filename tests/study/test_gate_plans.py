import pandas as pd
import pytest
from project import Project
from tiny_models import tiny_encoder

from carbonbench.api.analyze import analyze
from carbonbench.audit.episode_view import view_episode
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.policy.frozen import FrozenGate
from carbonbench.report import stages


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.task |= {"dev_episodes": 4, "split": {"dev": 0.5}}
    project.study["methods"] = {"ridge": {"backbone": "tfidf", "grid": {"penalty": [1, 10]}}}
    project.study["gates"] = {"g": {"actions": ["ridge"], "lambdas": [0.01]}}
    return project


def test_a_gate_expands_into_runs_that_no_lambda_or_weight_changes(project):
    project.study["methods"]["raw"] = {"method": "ridge", "backbone": "tfidf", "normalise": False}
    gate = project.study["gates"]["g"]
    gate |= {"actions": ["ridge", "raw"], "score": "loo", "other_scores": ["influence"]}
    plan = project.plan()
    scores = {(r.method, r.split, r.knobs["score"]) for r in plan.runs if "score" in r.knobs}
    assert scores == {
        (method, split, score)
        for method, score in (("g:score", "loo"), ("g:score:influence", "influence"))
        for split in ("dev", "test")
    }
    [score], actions = plan.gates["g"].scores, plan.gates["g"].actions
    assert [action.first_pass == score.first_pass for action in actions] == [True, True, False]
    gate |= {"kind": "analytic", "lambdas": [], "mean_budgets": [3], "tasks": {"tickets": 2}}
    project.study["analysis"]["proxy"] = {"fit": "seconds"}
    assert project.plan().shards.keys() == plan.shards.keys()


@pytest.mark.parametrize(
    ("change", "place", "words"),
    [
        ({"tasks": ["ticket"]}, "g.tasks", "Did you mean 'tickets'"),
        ({"actions": ["rigde"]}, "g.actions.0", "Did you mean 'ridge'"),
        ({"actions": ["ridge", "ridge"]}, "g", "listed twice"),
        ({"lambdas": []}, "g", "no objective"),
        ({"lambdas": [-1]}, "g.lambdas.0", "not allowed"),
        ({"cost": "joule"}, "g.cost", "Did you mean 'joules'"),
        ({"cost": "peak_memory_bytes"}, "g.cost", "does not add up"),
        ({"cost": "usd"}, "g.cost", "no prices"),
        ({"kind": "pac_bayes"}, "g", "Add `variance`"),
        ({"kind": "pac_bayes", "variance": 1}, "g.actions", "no action tunes"),
        ({"score": "lo"}, "g.score", "Did you mean 'loo'"),
        ({"score": {"name": "loo", "roh": 1}}, "g.score", "Did you mean 'rho'"),
        ({"kind": "analytic", "score": "influence"}, "g.score", "other units"),
        ({"kind": "analytic", "score": "gain"}, "g.score", "other units"),
        ({"kind": "threshold", "score": ["loo", "gain"]}, "g", "goes by one score"),
        ({"score": "gian"}, "g.score", "Did you mean 'gain'"),
        ({"score": []}, "g.score", "at least|empty"),
        ({"score": {"name": "gain", "of": "rigde"}}, "g", "Did you mean 'ridge'"),
        ({"score": {"of": "ridge"}}, "g", "Write `name: gain`"),
        ({"score": {"name": "gain", "backbone": "tfidf"}}, "g", "has no `backbone`"),
    ],
)
def test_an_unusable_gate_is_refused_before_any_job(project, change, place, words):
    project.study["gates"]["g"] |= change
    with pytest.raises(UserError, match=words) as refusal:
        project.plan()
    assert refusal.value.place.endswith(f"gates.{place}")


def test_the_default_scores_are_those_that_suit_the_actions(project, tmp_path):
    model = {"backbone": str(tiny_encoder(tmp_path / "encoder"))}
    project.study["methods"] = {"ridge": {"backbone": "tfidf"}, "lda": model, "lora": model}
    gate = project.study["gates"]["g"] = {"actions": ["ridge", "lda", "lora"], "lambdas": [1]}
    with pytest.raises(UserError, match=r"different backbones.*Give the gate a `cost`"):
        project.plan()
    gate["cost"] = "flops"

    def titles():
        return [score.title for score in project.plan().gates["g"].scores]

    assert titles() == ["loo on tfidf", "loo on encoder", "gain of ridge", "gain of lda"]
    scoring = [run for run in project.plan().runs if run.method.startswith("g:")]
    assert all(run.cell.setup.frozen for run in scoring)
    assert not any("g:score" in sentence for sentence in project.plan().advice)
    project.task["shots"] = 1
    assert titles() == ["gain of lda"]
    project.task["unlabelled"], gate["actions"] = 1, [*gate["actions"], "refitted"]
    project.study["methods"]["refitted"] = {"method": "lda", "self_training": 1, **model}
    assert titles() == ["gain of lda"]
    gate["score"] = "gain"
    with pytest.raises(UserError, match="cannot score 'ridge' on tickets: with one shot"):
        titles()
    project.task["shots"], gate["kind"] = 2, "threshold"
    with pytest.raises(UserError, match="Name two under `of`"):
        titles()
    gate["score"] = {"name": "gain", "of": ["lora", "lda"]}
    assert titles() == ["gain of lora", "gain of lda"]


def test_gain_does_not_stand_in_for_a_fit_that_also_sets_a_threshold(project):
    project.study["gates"]["g"]["score"] = "gain"
    for strays, shared in ((0, True), (0.2, False)):
        project.task |= {"ways": 2, "out_of_scope": strays} if strays else {}
        gate = project.plan().gates["g"]
        assert gate.scores[0].fits(gate.actions[0]) is shared


def test_a_gate_needs_dev_episodes_a_choice_and_a_name_of_its_own(project):
    gates = project.study["gates"]
    for name, words in (("../g", "cannot be that of a gate's file"), ("ridge", "is called")):
        project.study["gates"] = {name: gates["g"]}
        with pytest.raises(UserError, match=words):
            project.plan()
    project.study["gates"] = gates
    project.study["methods"]["ridge"]["grid"]["penalty"] = [1]
    with pytest.raises(UserError, match="nothing to choose between"):
        project.plan()
    del project.task["dev_episodes"]
    with pytest.raises(UserError, match="no dev episodes for tickets"):
        project.plan()


def test_an_action_that_analyze_adds_shares_the_score_as_if_it_had_been_planned(project):
    project.in_process = True
    task = {"simulator": "bottleneck", "shots": 4, "episodes": 2, "dev_episodes": 2}
    project.study["tasks"] = {"sim": task}
    project.study["methods"] = {"ridge": {}, "reduced_rank": {}, "later": {"method": "ridge"}}
    project.study["gates"]["g"]["actions"] = ["ridge", "reduced_rank"]
    project.run_jobs()
    project.study["gates"]["g"]["actions"] = ["later", "reduced_rank"]
    config, out = project.folder / project.save(), project.folder / "again"
    analyze(project.results / "episodes.parquet", out, config, tables_only=True)
    added = FrozenGate.read(out / "gates/g.json").actions[0]
    assert added.first_pass and added == project.plan().gates["g"].actions[0]
    project.study["gates"]["g"]["score"] = "gain"
    with pytest.raises(UserError, match="no runs of the score 'gain'"):
        analyze(project.results / "episodes.parquet", out, project.folder / project.save())


def test_a_gate_from_its_jobs_to_its_verified_table(project):
    project.in_process = True
    project.study["tasks"] = {"sim": {"simulator": "bottleneck", "delta": 1, "shots": 16}}
    project.study["tasks"]["sim"] |= {"episodes": 4, "dev_episodes": 4}
    project.study["methods"] = {"reduced_rank": {"retrieved": 8, "grid": {"rank": [0, 2]}}}
    project.study["gates"]["g"] = {
        "kind": "threshold",
        "actions": "reduced_rank",
        "lambdas": [0, 1],
    }
    log = project.run_jobs().query("split == 'test'")
    stages.statistics(project.results)
    table = pd.read_csv(project.results / "tables/gate.csv").query("kind == 'gate'")
    assert table["cost"].tolist() == pytest.approx([1.5 * 8 + 0.1 * 2, 1.5 * 8])
    utility = log.groupby("config")["utility"].mean()
    assert table["loss"].tolist() == pytest.approx(1 - utility[["rank=2", "rank=0"]].to_numpy())
    sizes = log["n_queries"] // 2 / log["n_queries"]
    halves = log["utility_even"] * (1 - sizes) + log["utility_odd"] * sizes
    assert halves.tolist() == pytest.approx(log["utility"].tolist())
    assert verify(project.results).passed
    gated, plain = (view_episode(project.results, "sim", m, 3) for m in ("g", "reduced_rank"))
    assert [view["queries"] for view in gated] == [view["queries"] for view in plain[::-1]]
    assert (gated[0]["config"], gated[0]["action"]["config"]) == ("lambda=0", "rank=2")

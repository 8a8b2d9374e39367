"""The live gate against the replay of a study, and against its parts run alone."""

import copy

import in_process
import numpy as np
import pytest
from project import tickets
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.analysis.gates.as_method import ranked_log
from carbonbench.analysis.gates.findings import gate_findings
from carbonbench.analysis.gates.runs import Price
from carbonbench.analysis.reading.log import log_of
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.harness.jobs import data_jobs, train_job
from carbonbench.harness.launching import preparation
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.building import build_method
from carbonbench.harness.worker.live_gate import build_live_gate
from carbonbench.harness.worker.runner import IndependentRunner
from carbonbench.metering.ledger import COUNTERS, Ledger
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.rules import RegressionRule, Threshold
from carbonbench.results.folder import ResultsFolder


def episodes_of(plan, task):
    """The test episodes, as a method is given them."""
    run = next(run for run in plan.runs if (run.task, run.split) == (task, "test"))
    data_jobs.store_pool(Store(), run.cell.draws.pool)
    episodes = []
    for span in plan.spans(run):
        data_jobs.store_episodes(Store(), run.cell.draws.key, span)
        episodes += data_jobs.read_episodes(Store(), run.cell.draws, span)[1]
    return [delivery.unpack(delivery.pack(episode, with_memory=True)) for episode in episodes]


def metered(method, ledger, episode, seed):
    ledger.reset()
    returned = IndependentRunner(method, ledger).run(*copy.deepcopy(episode), seed)
    costs = ledger.read()
    costs |= {cost: costs[f"{cost}_adapt"] + costs[f"{cost}_infer"] for cost in COUNTERS}
    return method.context.family.check(returned, *episode), costs | ledger.notes()


def test_every_kind_of_gate_does_what_its_replay_says(project):
    project.in_process = True
    simulated = {"simulator": "bottleneck", "delta": 0.7, "shots": 24}
    gate = {"actions": ["adapter"], "lambdas": [0, 0.0001, 0.0002, 0.0004, 0.1]}
    project.study = {
        "tasks": {"shifted": simulated | {"episodes": 8, "dev_episodes": 12}},
        "methods": {"adapter": {"method": "reduced_rank", "grid": {"rank": [0, 4]}}},
        "gates": {
            "threshold": gate | {"kind": "threshold", "mean_budgets": [20]},
            "regression": gate | {"score": ["loo", "gain"], "mean_budgets": [20]},
            "analytic": gate | {"kind": "analytic"},
            "bound": gate | {"kind": "pac_bayes", "variance": 1000},
        },
        "analysis": {"proxy": {"beta": 10}, "costs": ["proxy", "flops"]},
    }
    project.run_jobs()
    plan, ledger = project.plan(), Ledger()
    results = ResultsFolder(plan.folder)
    log, manifest = log_of(results), results.manifest
    found = gate_findings(log, manifest)
    replayed = ranked_log(log, found.replays, manifest).frame.sort_values("episode")
    replayed, episodes = replayed.query("split == 'test'"), episodes_of(plan, "shifted")
    for name in project.study["gates"]:
        frozen, chosen = FrozenGate.model_validate_json(found.files[f"gates/{name}.json"]), set()
        for config in frozen.rules:
            live = build_live_gate(frozen, config, plan, "shifted", ledger)
            rows = replayed[(replayed.method == name) & (replayed.config == config)]
            for episode, row in zip(episodes, rows.itertuples(), strict=True):
                predicted, costs = metered(live, ledger, episode, int(row.seed))
                assert digest([predicted.labels, predicted.scores]) == row.output_hash
                assert (costs["flops"], costs["params"]) == (row.flops, row.params)
                chosen.add(predicted.artefacts["gate"]["config"])
        assert chosen == {"rank=0", "rank=4"}, name


def test_a_gate_among_backbones_pays_once_for_each_pass_and_fit(project, tmp_path):
    """With rules that read each set of scores and take each action, as dev need not find."""
    project.in_process, model = True, {"backbone": str(tiny_encoder(tmp_path / "encoder"))}
    project.write_table(tickets(40))
    project.task.update(episodes=3, dev_episodes=3, split={"dev": 0.2, "memory": 0.3})
    project.study["memories"] = {"main": {"kind": "unlabelled"}}
    project.study["methods"] = {
        "ngrams": {"method": "simpleshot", "backbone": "tfidf"},
        "lda": model,
        "ridge": model | {"retrieved": 3},
    }
    gate = {"actions": list(project.study["methods"]), "lambdas": [0], "cost": "flops"}
    project.study["gates"] = {"g": gate}
    project.study["protocol"] = {"metered": 2}
    project.run_jobs()
    plan, ledger = project.plan(), Ledger()
    log, manifest = log_of(results := ResultsFolder(plan.folder)), results.manifest
    assert (log.frame["status"] == "ok").all() and not log.frame["metered"].all()
    [replay], episodes = gate_findings(log, manifest).replays, episodes_of(plan, "tickets")
    frozen, runs = replay.frozen(), replay.test
    assert [score.of for score in frozen.scores] == [None, None, "ngrams", "lda", "ridge"]
    # Five refits and the action's own fit, each of which retrieves.
    assert set(log.frame["proxy_retrieved"].iloc[runs.scores[:, 4]]) == {6 * 3}
    for read in ([], [0], [1, 3], [2, 3, 4], [0, 1, 2, 3, 4]):
        for action in range(3):
            fields = {"ranges": [(0, 1)] * len(read), "slopes": [[0.0]] * len(read)}
            rule = RegressionRule(
                lam=0, actions=[action], costs=[0], scores=read, intercepts=[0], **fields
            )
            frozen.rules["made up"] = rule
            live = build_live_gate(frozen, "made up", plan, "tickets", ledger)
            for at in (0, 2):  # The second was not metered, and has no costs.
                row = log.frame.iloc[runs.places[at, action]]
                predicted, costs = metered(live, ledger, episodes[at], int(row.seed))
                assert at or digest([predicted.labels, predicted.scores]) == row.output_hash
                scores = list(predicted.artefacts["gate"]["scores"].values())
                assert scores == pytest.approx(runs.score_values[at, read].tolist(), abs=1e-4)
                for cost in () if at else ("tokens", "flops"):
                    price = Price.of(log.frame, cost, manifest.analysis)
                    assert costs[cost] == runs.trials(price).following(rule).cost[at], (
                        read,
                        action,
                    )


def test_a_cascade_can_be_an_action_and_have_its_gain_scored(project):
    project.in_process = True
    project.write_table(tickets(20))
    project.task.update(episodes=2, dev_episodes=2, split={"dev": 0.5})
    stages = {name: {"backbone": "tfidf"} for name in ("simpleshot", "lda")}
    project.study["methods"] = stages | {"cascade": {"stages": list(stages)}}
    gate = {"kind": "threshold", "actions": ["simpleshot", "cascade"], "score": "gain"}
    project.study["gates"] = {"g": gate | {"cost": "flops", "lambdas": [0]}}
    project.run_jobs()
    plan, ledger = project.plan(), Ledger()
    log, manifest = log_of(results := ResultsFolder(plan.folder)), results.manifest
    [replay] = gate_findings(log, manifest).replays
    frozen, rule = replay.frozen(), Threshold(tau=-2, below=0, above=1)
    frozen.rules["made up"], row = rule, log.frame.iloc[replay.test.places[0, 1]]
    live = build_live_gate(frozen, "made up", plan, "tickets", ledger)
    predicted, costs = metered(live, ledger, episodes_of(plan, "tickets")[0], int(row.seed))
    assert digest([predicted.labels, predicted.scores]) == row.output_hash
    assert costs["flops"] == replay.gated.following(rule).cost[0]


class Parts:
    """A gate's score and two actions, each alone on its own backbone, as in their jobs."""

    def __init__(self, project, below, above):
        project.write_table(tickets(40))
        project.task.update(dev_episodes=2, split={"dev": 0.2, "memory": 0.3})
        project.study["methods"] = {"below": below, "above": above}
        project.study["gates"] = {"g": {"actions": ["below", "above"], "lambdas": [1]}}
        project.study["gates"]["g"]["kind"] = "threshold"
        self.plan, self.ledger = project.plan(), Ledger()
        Store().mark_format()
        preparation.freeze(self.plan, Store())
        self.episodes = episodes_of(self.plan, "tickets")
        for training in self.plan.trainings.values():
            with in_process.workers():
                train_job.store_training(Store(), training.key)
        score, *self.actions = map(self._alone, ("g:score", "below", "above"))
        self.scoring = [costs for _, costs in score]
        tau = np.median([costs["shift_score"] for costs in self.scoring])
        planned, rules = self.plan.gates["g"], {"cut": Threshold(tau=tau, below=0, above=1)}
        members = {"scores": planned.scores, "actions": planned.actions}
        self.gate = FrozenGate(name="g", kind="threshold", cost="proxy", rules=rules, **members)
        self.choices = [int(costs["shift_score"] > tau) for costs in self.scoring]

    def _alone(self, name):
        cell = next(run.cell for run in self.plan.runs if run.method == name)
        method = build_method(cell.setup, cell.family, self.ledger)
        method.setup()
        return [metered(method, self.ledger, e, seed) for seed, e in enumerate(self.episodes)]

    def check_live(self, shares):
        """Twice through, so that each action follows the other. Returns the gate and its costs."""
        assert [
            own.first_pass == self.gate.scores[0].first_pass for own in self.gate.actions
        ] == shares
        assert set(self.choices) == {0, 1}
        live, spent = build_live_gate(self.gate, "cut", self.plan, "tickets", self.ledger), []
        for seed, choice in 2 * list(enumerate(self.choices)):
            predicted, costs = metered(live, self.ledger, self.episodes[seed], seed)
            (expected, own), score = self.actions[choice][seed], self.scoring[seed]
            assert (predicted.labels, predicted.scores) == (expected.labels, expected.scores)
            for cost in COUNTERS:
                saved = score[f"{cost}_adapt"] * shares[choice]
                assert costs[cost] == own[cost] + score[cost] - saved, cost
            spent.append(costs)
        return live, spent


def test_a_prompt_and_an_adapter_on_one_language_model_leave_each_other_alone(project, tmp_path):
    model = {"backbone": str(tiny_lm(tmp_path / "lm"))}
    icl, lora = {"method": "icl", "order": "interleaved"}, {"method": "lora", "steps": 2, "lr": 0.1}
    parts = Parts(project, icl | model, lora | model)
    live, spent = parts.check_live(shares=[True, False])
    prompted = parts.choices.index(0)
    assert spent[prompted]["tokens"] == parts.actions[0][prompted][1]["tokens"]
    plain, tuned = (live.actions[action].backbone.model for action in (0, 1))
    places = {weight.data_ptr() for weight in plain.parameters()}
    assert all((w.data_ptr() in places) != w.requires_grad for w in tuned.parameters())


def test_finetuning_changes_no_weight_that_the_score_reads(project, tmp_path):
    model = {"backbone": str(tiny_encoder(tmp_path / "encoder"))}
    finetune = {"method": "finetune", "steps": 2, "lr": 0.1}
    Parts(project, {"method": "simpleshot"} | model, finetune | model).check_live([True, False])


def test_it_retrieves_only_for_the_action_that_does(project):
    project.study["memories"] = {"main": {"kind": "unlabelled"}}
    ridge = {"method": "ridge", "backbone": "tfidf"}
    parts = Parts(project, ridge, ridge | {"retrieved": 3})
    _, spent = parts.check_live(shares=[True, True])
    for costs, choice in zip(spent, parts.choices, strict=False):
        assert (costs["proxy_retrieved"], costs["seconds_retrieval"] > 0) == (3 * choice, choice)
    project.study["methods"]["above"]["retrieved"] = 4
    with pytest.raises(UserError, match="calibrated with above"):
        build_live_gate(parts.gate, "cut", project.plan(), "tickets", Ledger())

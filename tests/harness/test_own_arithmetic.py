"""What a plug-in computes by itself is declared or unknown, and never free."""

import pytest
from project import CHECKOUT, tickets

PLUGINS = """
import numpy as np
from carbonbench import Linear, LinearMethod, Method, Resets, Selector, ShiftScore, built_in

class Silent(Method):
    needs = ("embed",)

    def adapt(self, support, seed):
        return self.backbone.embed(support.inputs), support.labels

    def evaluate(self, queries, state, seed):
        nearest = (self.backbone.embed(queries.inputs) @ state[0].T).argmax(axis=1)
        return [state[1][row] for row in nearest]

class OnlyParams(Silent):
    def adapt(self, support, seed):
        self.context.declare(params=7)
        return super().adapt(support, seed)

class OwnFit(LinearMethod):
    def fit(self, features, targets):
        return Linear(np.tensordot(features.T, targets, axes=1))

class DeclaredFit(OwnFit):
    def fit(self, features, targets):
        self.context.declare(flops=1e9)
        return super().fit(features, targets)

class Mixin:
    def features(self, inputs):
        return np.tanh(super().features(inputs))

class Mixed(Mixin, built_in("simpleshot")):
    pass

class Renamed(Resets, built_in("simpleshot")):
    main_knob = "centre"

    def setup(self):
        pass

class Prepares(built_in("simpleshot")):
    def prepare(self, dev):
        return super().prepare(dev) * 2

class Negative(Silent):
    def adapt(self, support, seed):
        self.context.declare(flops=-1)

class Far(Selector):
    def gains(self):
        return -(self.candidates.vectors @ self.candidates.support.T).max(axis=1)

class DeclaredFar(Far):
    def gains(self):
        self.candidates.declare(flops=5)
        return super().gains()

class Spread(ShiftScore):
    def score(self, seen):
        return float(np.linalg.norm(seen.features @ seen.features.T))

class DeclaredSpread(Spread):
    def score(self, seen):
        seen.declare(flops=5)
        return super().score(seen)
"""


@pytest.fixture
def own(project):
    project.in_process = True
    project.write("own.py", PLUGINS)
    project.task["episodes"] = 1
    return project


def entries(*names, **knobs):
    return {name: {"method": f"own.py:{name}", "backbone": "tfidf", **knobs} for name in names}


def known(log, column):
    assert set(log["status"]) == {"ok"}
    return set(log["method"][log[column].notna()])


def test_a_methods_own_steps_are_declared_or_unknown(own):
    names = ("Silent", "OnlyParams", "OwnFit", "DeclaredFit", "Mixed", "Renamed")
    own.study["methods"] = entries(*names) | {"simpleshot": {"backbone": "tfidf"}}
    log = own.run_jobs()
    counted = {"DeclaredFit", "Renamed", "simpleshot"}
    assert known(log, "flops") == known(log, "flops_infer") == counted
    assert known(log, "params") == {*counted, "OnlyParams"}
    assert known(log, "tokens") == {*names, "simpleshot"}
    rows = log.set_index("method")
    assert rows["flops"]["Renamed"] == rows["flops"]["simpleshot"] > 0
    assert rows["flops"]["DeclaredFit"] > 1e9 and rows["params"]["OnlyParams"] == 7


def test_the_manuals_first_example_pays_for_its_product_and_is_warned_without(own):
    example = (CHECKOUT / "docs/plugins.md").read_text().split("```")[1].removeprefix("python")
    own.write("own.py", example)
    own.study["methods"] = entries("Neighbours") | {"simpleshot": {"backbone": "tfidf"}}
    flops = own.run_jobs().set_index("method")["flops_infer"]
    # It compares each query with 6 examples, where simpleshot has 3 class means.
    assert flops["Neighbours"] > flops["simpleshot"] > 0
    assert "declares no FLOPs" not in own.cli("check", "study.yaml")
    own.edit("own.py", "self.context.declare(flops=", "(")
    assert "Neighbours: it declares no FLOPs for its own adapt" in own.cli("check", "study.yaml")
    assert any("declares no FLOPs" in advice for advice in own.plan().advice)


def test_only_the_offline_flops_of_an_own_prepare_are_unknown(own):
    own.task |= {"dataset": "points.csv", "split": {"dev": 0.3}}
    rows = (f"{i},{i % 7},{label}\n" for i, (_, label) in enumerate(tickets(20)))
    own.write("points.csv", "x,y,label\n" + "".join(rows))
    knobs = {"backbone": "identity", "centre": "dev"}
    own.study["methods"] = entries("Prepares", **knobs) | {"simpleshot": knobs}
    log = own.run_jobs()
    assert known(log, "flops") == {"Prepares", "simpleshot"}
    assert known(log, "flops_offline") == {"simpleshot"}


def test_selectors_and_scores_keep_the_same_rule(own):
    own.write_table(tickets(20))
    own.task["split"] = {"dev": 0, "memory": 0.5}
    own.study["memories"] = {"main": {"kind": "labelled"}}
    ridge = {"method": "ridge", "backbone": "tfidf", "retrieved": 3}
    score = {"method": "feature_score", "backbone": "tfidf"}
    own.study["methods"] = {
        **{name: ridge | {"selector": f"own.py:{name}"} for name in ("Far", "DeclaredFar")},
        **{name: score | {"score": f"own.py:{name}"} for name in ("Spread", "DeclaredSpread")},
        **{"ridge": ridge, "loo": score},
    }
    assert known(own.run_jobs(), "flops") == {"DeclaredFar", "DeclaredSpread", "ridge", "loo"}


def test_a_clients_share_is_unknown_too(own):
    own.task["federated"] = {"clients": 2}
    own.study["methods"] = entries("OwnFit", "DeclaredFit")
    assert known(own.run_jobs(), "flops_client") == {"DeclaredFit"}


def test_a_negative_declaration_fails_the_episode(own):
    own.study["methods"] = entries("Negative")
    assert "'flops' cannot be -1" in own.run_jobs()["error"].item()

"""The regularisers in the tuning loop, and what reading unlabelled inputs costs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from scipy.special import log_softmax
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.backbones.encoders import encoder
from carbonbench.backbones.tuning.heads import ClassMeans
from carbonbench.backbones.tuning.regularisers import on_logits
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.core.types import Support
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.trials.trial import try_config
from carbonbench.methods.feature_score import FeatureScore
from carbonbench.methods.linear_probe import penalised
from carbonbench.methods.lora import Lora
from carbonbench.methods.ridge import Ridge

NAMES = ["entropy", "consistency", "squared_output"]
SEMI = replace(SUPPORT, unlabelled=QUERIES)
BUILDERS = {"encoder": tiny_encoder, "lm": tiny_lm, "t5": tiny_seq2seq}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: build(tmp_path_factory.mktemp(name)) for name, build in BUILDERS.items()}


def with_knobs(method, **knobs):
    method.knobs = method.Knobs(**knobs)
    return method


@pytest.mark.parametrize("name", NAMES)
def test_the_loop_and_the_probe_have_one_penalty(name):
    logits = torch.randn(1 + (name == "consistency"), 5, 3, dtype=float, requires_grad=True)
    (mean := on_logits(name, logits)).backward()
    total, slopes = penalised(name, logits.detach().numpy())
    assert total / 5 == pytest.approx(mean.item())
    np.testing.assert_allclose(slopes / 5, logits.grad, atol=1e-12)


@pytest.mark.parametrize("kind", ["encoder", "lm", pytest.param("t5", marks=pytest.mark.slow)])
def test_entropy_makes_the_outputs_surer_and_their_square_less_sure(kind, folders):
    method, entropies = prepare(Lora, load(folders[kind])), {}
    for name in ("entropy", "none", "squared_output"):
        weight = None if name == "none" else 10.0
        knobs = {"steps": 3, "lr": 0.01, "regulariser": name, "unlabelled_weight": weight}
        found = run(with_knobs(method, **knobs), SEMI)
        scale = ClassMeans.LOSS_SCALE if kind == "encoder" else 1
        logs = log_softmax(scale * np.array(found.scores), axis=1)
        entropies[name] = -(np.exp(logs) * logs).sum(), found.artefacts["losses"][0]
    assert entropies["entropy"][0] < entropies["none"][0] < entropies["squared_output"][0]
    # The logged loss, which also stops training early, is the labelled examples' alone.
    assert len({first_loss for _, first_loss in entropies.values()}) == 1


def test_unlabelled_inputs_are_billed_to_adapting_and_only_when_read(folders):
    backbone = load(folders["encoder"])
    ridge, score = prepare(Ridge, backbone), prepare(FeatureScore, backbone, score="influence")
    lora = prepare(Lora, backbone)

    def tokens(method, **knobs):
        run(with_knobs(method, **knobs), SEMI)
        return cost(backbone, "tokens")

    plain, extra = tokens(ridge), backbone.ledger.read()["tokens_infer"]
    assert tokens(ridge, whiten="support") == plain
    assert tokens(ridge, whiten="unlabelled", regulariser="squared_output") == plain + extra
    assert backbone.ledger.read()["tokens_infer"] == extra
    assert tokens(ridge, regulariser="consistency") > plain + 1.5 * extra
    assert tokens(score) == tokens(score, unlabelled=False) + extra
    # Three steps of two inputs go twice through the three.
    regularised = tokens(lora, steps=3, regulariser="entropy", unlabelled_batch=2)
    assert regularised == tokens(lora, steps=3) + 2 * extra


def test_a_batch_in_parts_gives_the_same_step(folders, monkeypatch):
    method = prepare(Lora, load(folders["encoder"]), steps=2, regulariser="consistency")
    whole = run(method, SEMI).scores
    monkeypatch.setattr(encoder, "TOKENS_PER_BACKWARD", 1)
    np.testing.assert_allclose(run(method, SEMI).scores, whole, atol=1e-4)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize(
    ("family", "labels", "classes"),
    [("regression", [1.0, 5.0], []), ("tagging", [["O", "B-fee"], ["B-fee", "O"]], ["fee"])],
)
def test_other_families_are_regularised_too(family, labels, classes, name, folders):
    support = Support(["my card", "fee paid"], labels, classes, QUERIES, range=(1.0, 5.0))
    method, losses = prepare(Lora, load(folders["encoder"])), []
    method.context = replace(method.context, family=FAMILIES[family])
    for knobs in ({}, {"regulariser": name, "unlabelled_weight": 100.0}):
        losses.append(run(with_knobs(method, steps=2, **knobs), support).artefacts["losses"])
    assert losses[0][0] == losses[1][0] and losses[0][1] != losses[1][1]


@pytest.mark.parametrize("kind", ["encoder", pytest.param("lm", marks=pytest.mark.slow)])
def test_regularised_tuning_keeps_every_rule(kind, folders, project):
    project.task |= {"unlabelled": 1, "shots": 1, "queries": 1}
    entry = {"backbone": str(folders[kind]), "steps": 1, "regulariser": "consistency"}
    project.study["methods"] = {"lora": entry}
    plan = project.plan()
    assert try_config(plan, plan.runs[0], Store()) == []


def test_a_model_that_writes_its_answers_has_no_regulariser(folders, project):
    project.task |= {"unlabelled": 1, "family": "generation"}
    project.study["methods"] = {"lora": {"backbone": str(folders["lm"]), "regulariser": "entropy"}}
    del project.task["ways"]
    with pytest.raises(UserError, match="the model writes its own"):
        project.plan()

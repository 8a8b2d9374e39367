"""`class_weight: balanced`, against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from given_features import run as run_on_features
from given_features import unit_rows
from model_bench import QUERIES, SUPPORT, load, prepare, run
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.backbones.tuning.heads import ClassMeans
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.lora import Lora
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.setfit import SetFit

UNEVEN = replace(SUPPORT, labels=[0, 0, 0, 0, 1, 2])
BALANCED = {"class_weight": "balanced"}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def scores(cls, labels, width, ways=None):
    x, queries = unit_rows(len(labels), width), unit_rows(9, width, 1)
    support = Support(list(x), labels, list("abcd"[: ways or max(labels) + 1]))
    found, _ = run_on_features(cls, "classification", support, queries, **BALANCED)
    return x, queries, np.array(found.scores)


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("labels", [[0] * 20 + [1] * 3, [0] * 20 + [1] * 5 + [2]])
def test_linear_probe_equals_scikit_learns(labels, width):
    x, queries, ours = scores(LinearProbe, labels, width)
    reference = LogisticRegression(tol=1e-10, **BALANCED).fit(x, labels)
    np.testing.assert_allclose(softmax(ours, 1), reference.predict_proba(queries), atol=1e-3)


@pytest.mark.parametrize("width", [5, 60])
def test_ridge_equals_scikit_learns_and_a_class_with_no_row_takes_no_weight(width):
    labels = [0] * 20 + [1] * 5 + [2]
    x, queries, ours = scores(Ridge, labels, width, ways=4)
    reference = RidgeClassifier(**BALANCED).fit(x, labels)
    # Its targets are -1 and 1, where ours are 0 and 1.
    np.testing.assert_allclose(2 * ours[:, :3] - 1, reference.decision_function(queries), atol=1e-9)


def test_tagging_weighs_words():
    support = Support(["a b c d E", "F"], [[*"OOOOO"], ["B-name"]], ["name"])
    for knobs, tag in (({}, "O"), (BALANCED, "B-name")):
        assert run_on_features(Ridge, "tagging", support, ["G"], **knobs)[0].labels == [[tag]]


def test_setfits_head_equals_scikit_learns(encoder):
    backbone = load(encoder)
    ours = run(prepare(SetFit, backbone, steps=2, **BALANCED), UNEVEN).scores
    reference = LogisticRegression(tol=1e-10, **BALANCED)
    reference.fit(backbone.embed(UNEVEN.inputs), UNEVEN.labels)
    expected = reference.predict_proba(backbone.embed(QUERIES))
    np.testing.assert_allclose(softmax(ours, 1), expected, atol=1e-3)


@pytest.mark.parametrize("held", [2048, 30])
def test_a_tuned_encoders_loss_is_weighted_in_whatever_parts(held, encoder, monkeypatch):
    monkeypatch.setattr("carbonbench.backbones.encoders.encoder.TOKENS_PER_BACKWARD", held)
    cosines = run(prepare(Lora, load(encoder), steps=0), UNEVEN, UNEVEN.inputs).scores
    shares = softmax(ClassMeans.LOSS_SCALE * np.array(cosines), 1)
    weights = compute_sample_weight("balanced", UNEVEN.labels)
    expected = log_loss(UNEVEN.labels, shares, sample_weight=weights)
    assert expected != pytest.approx(log_loss(UNEVEN.labels, shares), rel=1e-2)

    method = prepare(Lora, load(encoder), steps=1, **BALANCED)
    assert run(method, UNEVEN).artefacts["losses"] == pytest.approx([expected], rel=1e-4)
    # As a federated client goes on.
    method.backbone.begin_episode(UNEVEN)
    family, training = method.context.family, method._training()
    state = method.tuner.fit(UNEVEN, family, replace(training, rates=[])).state
    resumed = method.tuner.resume(state, UNEVEN, family, training)
    assert resumed.losses == pytest.approx([expected], rel=1e-4)


def test_a_tuned_language_models_loss_is_weighted(tmp_path):
    folder = tiny_lm(tmp_path)
    logs = run(prepare(Lora, load(folder), steps=0), UNEVEN, UNEVEN.inputs).scores
    losses = [-row[label] for row, label in zip(logs, UNEVEN.labels, strict=True)]
    expected = np.average(losses, weights=compute_sample_weight("balanced", UNEVEN.labels))
    assert expected != pytest.approx(np.mean(losses), rel=1e-3)
    tuned = run(prepare(Lora, load(folder), steps=1, **BALANCED), UNEVEN)
    assert tuned.artefacts["losses"] == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize("method", ["ridge", "lora"])
def test_it_is_refused_where_there_are_no_classes_to_weigh(method, project, encoder):
    project.task["family"] = "decision"
    project.study["methods"] = {method: {"backbone": str(encoder), **BALANCED}}
    with pytest.raises(UserError, match="`class_weight` is for classification and tagging"):
        project.plan()

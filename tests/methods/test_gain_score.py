"""The score `gain`, against refits of the action itself."""

from dataclasses import replace

import numpy as np
import pytest
from given_features import run
from model_bench import SUPPORT
from scipy.stats import norm

from carbonbench import Support, built_in
from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context
from carbonbench.methods.common.gain_score import GainScore


def gain(name, support, backbone="identity", family="classification", **knobs):
    action, ledger = built_in(name)(), Ledger()
    action.knobs, action.context = action.Knobs(**knobs), Context(FAMILIES[family], "cpu", ledger)
    action.backbone = registry.load(registry.resolve(backbone, None), Runtime("cpu"), ledger)
    (score := GainScore(action)).setup()
    with ledger.phase("adapt"):
        action.backbone.begin_episode(support)
        return score.measure(score.adapt(support, 0))[0]


def blobs(noise, shots=4):
    labels = np.repeat(range(3), shots)
    x = np.eye(6)[labels] + noise * np.random.default_rng(0).normal(size=(len(labels), 6))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return Support(list(map(tuple, x.tolist())), labels.tolist(), ["0", "1", "2"])


def test_the_closed_form_is_that_of_leaving_each_row_out():
    support, margins = blobs(0.5), []
    knobs = {"kernel": "linear", "robust": False, "class_weight": "none"}
    for at, (row, label) in enumerate(zip(support.inputs, support.labels, strict=True)):
        inputs, labels = (own[:at] + own[at + 1 :] for own in (support.inputs, support.labels))
        rest = replace(support, inputs=inputs, labels=labels)
        [scores] = run(built_in("kernel_ridge"), "classification", rest, [row], **knobs)[0].scores
        margins.append(scores[label] - np.delete(scores, label).max())
    expected = norm.cdf(-np.mean(margins) / np.std(margins))
    assert gain("kernel_ridge", support, **knobs) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["ridge", "lda"])
def test_it_rises_from_none_to_chance_as_the_classes_blur(name):
    clear, blurred, noise = (gain(name, blobs(noise, 20)) for noise in (0.05, 0.5, 50))
    assert clear < 0.01 < blurred < 0.4 < noise < 0.85


def test_at_one_shot_it_tells_meaningful_names_from_others():
    texts = ["my card arrival is late", "i have a lost card", "the exchange rate today"]
    named = replace(SUPPORT, inputs=texts, labels=[0, 1, 2])
    unnamed = replace(named, classes=["0", "1", "2"], descriptions={})
    assert gain("blend", named, "tfidf") < 0.2 < 0.6 < gain("blend", unnamed, "tfidf") <= 1
    with pytest.raises(UserError, match="none to leave out"):
        gain("ridge", named, "tfidf")


@pytest.mark.parametrize("name", ["ridge", "kernel_ridge"])
def test_label_sets_and_numbers_get_the_loss_of_their_own_utility(name):
    def losses(family, label, **more):
        supports = (blobs(noise, 10) for noise in (0.05, 50))
        changed = (replace(own, labels=list(map(label, own.labels)), **more) for own in supports)
        return [gain(name, own, family=family) for own in changed]

    clear, noise = losses("multi_label", lambda label: [label])
    assert clear < 0.05 and noise > 0.4
    clear, noise = losses("regression", float, classes=[], range=(0, 2))
    assert clear < 0.02 and noise > 0.1

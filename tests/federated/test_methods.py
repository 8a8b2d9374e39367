"""The federated baselines, against what one holder of all the examples would compute."""

import math
from dataclasses import replace

import model_bench
import numpy as np
import pytest
from federations import features, method_of, run
from scipy.integrate import quad
from scipy.stats import norm
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.methods.fedavg_head import FedAvgHead
from carbonbench.methods.fedavg_lora import FedAvgLora
from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.lora import Lora
from carbonbench.methods.setfit import SetFit
from carbonbench.methods.shared_means import SharedMeans, noise_scale
from carbonbench.methods.simpleshot import SimpleShot

SUPPORT, QUERIES = features()
SKEWED, ALONE = [0, 1, 2, 0, 1, 0, 0, 1, 0, 0, 0, 0], [0] * 12
TEXTS = model_bench.SUPPORT, model_bench.QUERIES


def scores(cls, owners, support=SUPPORT, queries=QUERIES, **knobs):
    return np.array(run(method_of(cls, **knobs), support, queries, owners)[0].scores)


def test_shared_means_equal_the_central_result_exactly():
    # Whole numbers add up alike in any order. Others differ in their last bit.
    whole = replace(SUPPORT, inputs=np.rint(100 * np.array(SUPPORT.inputs)).tolist())
    queries = np.eye(8).tolist()
    central = scores(SimpleShot, None, whole, queries)
    assert np.array_equal(scores(SharedMeans, SKEWED, whole, queries), central)
    assert not np.allclose(scores(SimpleShot, SKEWED, whole, queries), central, atol=0.1)
    assert np.allclose(scores(SharedMeans, SKEWED), scores(SimpleShot, None), atol=1e-6)


def test_the_three_modes_of_shared_means():
    local, server = scores(SimpleShot, SKEWED), scores(SimpleShot, None)
    assert np.allclose(scores(SharedMeans, SKEWED, mode="local"), local, atol=1e-6)
    hybrid = scores(SharedMeans, SKEWED, mode="hybrid", blend=0.25)
    assert np.allclose(hybrid, 0.75 * server + 0.25 * local, atol=1e-6)


@pytest.mark.parametrize("cls", [SharedMeans, FedAvgHead])
def test_eight_bit_messages_cost_about_a_quarter_and_local_ones_nothing(cls):
    support, queries = features(width=2048)
    (whole, paid), (rounded, less), (_, nothing) = (
        run(method_of(cls, **knobs), support, queries, SKEWED)
        for knobs in ({}, {"bits": 8}, {"mode": "local"})
    )
    assert 0.25 < less["comm_bytes_adapt"] / paid["comm_bytes_adapt"] < 0.27
    assert rounded.scores != whole.scores and np.allclose(rounded.scores, whole.scores, atol=0.02)
    assert nothing["comm_bytes_adapt"] == nothing["comm_rounds_adapt"] == 0
    assert nothing["params_adapt"] == paid["params_adapt"] == (cls is FedAvgHead) * 2049 * 3


def descended(steps, support=SUPPORT):
    """Plain gradient descent on the mean cross-entropy."""
    x, asked = (np.column_stack([rows, np.ones(len(rows))]) for rows in (support.inputs, QUERIES))
    weights = np.zeros((x.shape[1], 3))
    for _ in range(steps):
        odds = np.exp(x @ weights)
        errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[support.labels]
        weights -= 2.0 * x.T @ errors / len(x)
    return asked @ weights


@pytest.mark.parametrize(
    ("owners", "knobs"),
    [
        (ALONE, {"rounds": 3, "steps": 2}),
        (ALONE, {"rounds": 2, "steps": 2, "mode": "hybrid"}),
        (ALONE, {"rounds": 1, "steps": 6, "mode": "local"}),
        (SKEWED, {"rounds": 6, "steps": 1}),  # only if updates are weighted by their examples
    ],
)
def test_fedavg_of_a_head_equals_local_training(owners, knobs):
    assert np.allclose(scores(FedAvgHead, owners, **knobs), descended(6), atol=1e-5)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-6), (1, 1e-5), (8, 1e-3)])
def test_the_noise_is_the_least_that_gives_the_declared_privacy(epsilon, delta):
    sigma = noise_scale(epsilon, delta)

    def excess(x):
        return norm.pdf(x, 1, sigma) - math.exp(epsilon) * norm.pdf(x, 0, sigma)

    start = 0.5 + epsilon * sigma**2  # where the first density overtakes the second
    assert quad(excess, start, start + 10 * sigma)[0] == pytest.approx(delta, rel=1e-3)


def test_each_client_adds_noise_of_its_own():
    heard = []

    class Overheard(SharedMeans):
        def aggregate(self, messages):
            heard.extend(messages)
            return super().aggregate(messages)

    run(method_of(Overheard, epsilon=1.0), *features(width=1000), SKEWED)
    assert np.std(heard[2]) == pytest.approx(2 * noise_scale(1, 1e-5), rel=0.05)
    assert abs(np.corrcoef(heard[1].ravel(), heard[2].ravel())[0, 1]) < 0.1


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"encoder": tiny_encoder(folder / "encoder"), "lm": tiny_lm(folder / "lm")}


def tuned(cls, model, owners, support=TEXTS[0], family="classification", **knobs):
    method = method_of(cls, model_bench.load(model), family, lr=0.01, **knobs)
    return run(method, support, TEXTS[1], owners)


@pytest.mark.parametrize("kind", ["encoder", "lm"])
def test_one_clients_fedavg_of_lora_equals_local_training(kind, models):
    knobs = {"steps": 3, "rank": 2, "template": "arrow" if kind == "lm" else None}
    local, alone = tuned(Lora, models[kind], None, **knobs)
    found, costs = tuned(FedAvgLora, models[kind], [0] * 6, rounds=1, **knobs)
    assert np.allclose(found.scores, local.scores, atol=1e-4)
    losses = found.artefacts["clients"][0]["losses"]
    assert losses == pytest.approx(local.artefacts["losses"], abs=1e-4) and losses[2] < losses[0]
    assert costs["params_adapt"] == alone["params_adapt"]
    assert 8 * alone["params_adapt"] < costs["comm_bytes_adapt"] < 12 * alone["params_adapt"]
    assert costs["comm_rounds_adapt"] == (2 if kind == "encoder" else 1)


def test_clients_with_the_same_examples_train_as_one(models):
    """So each takes up its own weights again, after another has had the backbone."""
    support = TEXTS[0]
    twice = replace(support, inputs=support.inputs * 2, labels=support.labels * 2)
    knobs = {"rounds": 2, "steps": 2, "mode": "hybrid"}
    one, _ = tuned(FedAvgLora, models["encoder"], [0] * 6, **knobs)
    two, costs = tuned(FedAvgLora, models["encoder"], [0] * 6 + [1] * 6, twice, **knobs)
    assert np.allclose(two.scores, one.scores, atol=1e-3)
    assert costs["proxy_steps"] == 12


def test_fedavg_of_lora_starts_from_the_central_class_means(models):
    central, _ = tuned(Lora, models["encoder"], None, steps=0)
    found, _ = tuned(FedAvgLora, models["encoder"], [0, 1, 1, 1, 2, 0], steps=0, rounds=1)
    assert np.allclose(found.scores, central.scores, atol=1e-5)


def test_a_regression_head_is_shared_too(models):
    support = replace(TEXTS[0], labels=[1.0, 2.0, 5.0, 4.0, 3.0, 3.5], classes=[], range=(1, 5))
    given = {"support": support, "family": "regression", "steps": 2}
    local, _ = tuned(Lora, models["encoder"], None, **given)
    alone, _ = tuned(FedAvgLora, models["encoder"], [0] * 6, rounds=1, **given)
    assert alone.labels == pytest.approx(local.labels, abs=1e-3)
    method = method_of(FedAvgLora, model_bench.load(models["encoder"]), "regression", rounds=1)
    shared, _ = run(method, support, TEXTS[1][:1] * 2, [0, 0, 1, 1, 1, 1])
    assert shared.labels[0] == shared.labels[1]


@pytest.mark.parametrize("cls", [LinearProbe, Lora, SetFit])
def test_a_client_with_one_example_predicts_its_class(cls, models):
    knobs = {} if cls is LinearProbe else {"steps": 2}
    method = method_of(cls, model_bench.load(models["encoder"]), **knobs)
    found, _ = run(method, *TEXTS, [0, 0, 1, 0, 2, 0])
    assert found.labels[1:] == [1, 2]

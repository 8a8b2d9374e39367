"""The simulator's episodes, and the errors that theory predicts on them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.core.episode import Episode
from carbonbench.core.hashing import digest
from carbonbench.core.simulator_settings import Simulation
from carbonbench.episodes import simulator
from carbonbench.episodes.settings import Sampling
from carbonbench.families.base import InvalidPredictions
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.worker.runner import IndependentRunner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context
from carbonbench.methods.reduced_rank import ReducedRank
from carbonbench.policy.calibration import FixedCalibrator, ThresholdCalibrator
from carbonbench.policy.rules import Evidence
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Trials
from carbonbench.retrieval.shift_scores import Embedded, LeaveOneOut

NAMES = ["bottleneck", "flat", "linear", "subspaces", "logistic", "softmax"]


class Bench:
    def __init__(self, name, count=1, shots=32, queries=17, split="test", seed=0, **settings):
        self.settings = Simulation(**{"simulator": name, "further": 0, **settings})
        sampling = Sampling(ways=4 if name == "softmax" else 2, shots=shots, queries=queries)
        drawn = simulator.Simulator(self.settings, sampling, seed, split)
        self.episodes = [drawn.episode(index) for index in range(count)]
        self.family, self.ledger = FAMILIES[self.settings.simulated_family], Ledger()
        spec = registry.resolve(self.settings.frozen_model, None)
        self.backbone = registry.load(spec, Runtime(), self.ledger)

    def predictions(self, episode, **knobs):
        method = ReducedRank()
        method.knobs, method.backbone = ReducedRank.Knobs(**knobs), self.backbone
        method.context = Context(self.family, "cpu", self.ledger)
        self.ledger.reset()
        return IndependentRunner(method, self.ledger).run(*episode.as_seen(), 0)

    def error(self, episodes=None, **knobs):
        name = self.family.default_utility
        utilities = [
            self.family.utility(name, e.as_seen()[0], e.truth, self.predictions(e, **knobs))
            for e in episodes or self.episodes
        ]
        return (1 - np.mean(utilities)) * self.settings.error_unit


def arrays(side):
    return np.array([e.input for e in side]), np.array([e.label for e in side])


def test_each_rank_leaves_its_floor_with_unlimited_data():
    floors = {0: 1, 1: 0.345, 2: 0.182, 4: 0.068, 8: 0}
    bench = Bench("bottleneck", shots=1500, delta=1)
    for rank, floor in floors.items():
        assert sum(bench.settings.spectrum[rank:]) == pytest.approx(floor, abs=5e-4)
        assert floor - 1e-3 < bench.error(rank=rank) < floor + 0.012


def test_on_mixed_tasks_the_loo_gate_beats_the_best_fixed_policy():
    # Of L in {0, 8, 16, 32, 64} by r in {0, 1, 2, 4, 8}: the best at this lambda, and neighbours.
    actions = [(0, 0), (16, 0), (0, 1), (0, 2), (16, 2), (16, 4)]
    costs = np.array([1.1 * retrieved + 20 * rank for retrieved, rank in actions])

    def trials(split, count):
        errors, scores = [], []
        for delta in (0, 1):
            bench = Bench("bottleneck", count, split=split, delta=delta, further=16)
            for episode in bench.episodes:
                errors.append([bench.error([episode], retrieved=n, rank=r) for n, r in actions])
                support, _ = episode.as_seen()
                z = bench.backbone.embed(support.inputs)
                scores.append(LeaveOneOut().score(Embedded(support, z, None, dict, bench.family)))
        loss, unread = np.array(errors), np.zeros((2 * count, len(actions)))
        evidence = Evidence(np.c_[scores], unread[:, 0], unread[:, 0], unread, unread)
        weights = np.full(2 * count, 0.5 / count)
        return Trials(evidence, weights, loss, unread + costs, unread, unread, unread)

    dev, test = trials("dev", 10), trials("test", 25)
    objectives = []
    for calibrator in (ThresholdCalibrator, FixedCalibrator):
        outcome = test.following(calibrator(dev, range(6)).rule_for(Aim("lambda", 0.003)))
        objectives.append(test.mean(outcome.loss + 0.003 * outcome.cost))
    assert objectives == pytest.approx([0.28, 0.38], abs=0.02)


def test_a_flat_spectrum_needs_all_its_directions():
    bench = Bench("flat", shots=1000, delta=2, directions=4)
    assert [bench.error(rank=r) for r in (0, 1, 3, 4)] == pytest.approx([4, 3, 1, 0], abs=0.06)


def test_further_draws_lower_only_the_estimation_error():
    bench = Bench("bottleneck", count=30, delta=1, further=128)
    for retrieved in (0, 32, 128):
        # Least squares on n Gaussian rows of 8 columns, where Ev acts as more noise.
        estimation = 1.25 * 8 / (32 + retrieved - 9)
        error = bench.error(rank=0, retrieved=retrieved, penalty=1e-6)
        assert error - 1 == pytest.approx(estimation, rel=0.2)


def test_linear_shift_has_no_floor_and_rank_one_is_enough():
    bench = Bench("linear", shots=1000, delta=1.5)
    assert bench.error(rank=0, refit=False) == pytest.approx(1.5**2, abs=1e-3)
    assert bench.error(rank=0) < 0.006
    assert bench.error(rank=1, refit=False) == pytest.approx(bench.error(rank=0))
    assert bench.error(rank=4, refit=False) == pytest.approx(bench.error(rank=0))


def test_in_different_subspaces_nothing_that_is_learned_helps():
    bench = Bench("subspaces", count=60, delta=1, further=8)
    frozen = bench.error(rank=0, refit=False)
    assert frozen == pytest.approx(1, abs=0.15)
    assert bench.error(rank=0, retrieved=8) == pytest.approx(frozen, abs=1e-3)
    assert bench.error(rank=1, refit=False) == pytest.approx(frozen, abs=1e-3)


@pytest.mark.parametrize(("name", "rank"), [("logistic", 1), ("softmax", 3)])
def test_a_shift_of_the_logits_is_learned_by_either_method(name, rank):
    assert Bench(name, queries=50).error(rank=0, refit=False) == 0
    bench = Bench(name, shots=300, queries=100, delta=1.2)
    assert bench.error(rank=0, refit=False) > 0.3
    assert bench.error(rank=0) < 0.07 and bench.error(rank=rank, refit=False) < 0.07


@pytest.mark.parametrize("name", ["bottleneck", "softmax"])
def test_gradient_descent_reaches_the_exact_solution(name):
    bench = Bench(name, shots=32 if name == "bottleneck" else 4, delta=1)

    def outputs(steps):
        found = bench.predictions(bench.episodes[0], rank=2, steps=steps)
        return np.array(found.scores or found.labels)

    gaps = [np.abs(outputs(steps) - outputs(None)).max() for steps in (0, 5, 1500)]
    assert gaps[0] > gaps[1] > 0.05 and gaps[2] < 1e-3


def test_full_rank_is_ridge_on_z_and_v():
    bench = Bench("bottleneck", delta=1)
    [episode] = bench.episodes
    (x, y), (asked, _) = arrays(episode.support), arrays(episode.queries)
    expected = asked @ np.linalg.solve(x.T @ x + np.eye(16), x.T @ y)
    assert np.allclose(bench.predictions(episode, rank=8).labels, expected)


def test_the_queries_give_the_true_risk_where_there_are_enough():
    inputs, targets = arrays(Bench("bottleneck").episodes[0].queries)
    assert np.allclose(inputs.T @ inputs / 17, np.eye(16), atol=1e-3)
    assert np.allclose(inputs.mean(axis=0), 0, atol=1e-3)
    assert np.linalg.lstsq(inputs, targets)[1].max() < 1e-6  # no noise
    few, _ = arrays(Bench("bottleneck", queries=3).episodes[0].queries)
    assert np.linalg.matrix_rank(few, tol=0.01) == 3


@pytest.mark.parametrize("name", NAMES)
def test_deltas_share_their_draws_and_nothing_else_does(name):
    def drawn(**changes):
        return Bench(name, **{"shots": 4, "further": 4, "count": 2, **changes}).episodes

    (first, second), shifted = drawn(), drawn(delta=1)[0]
    shared = 1 if name in ("logistic", "softmax") else 0  # the labels, or the inputs
    assert np.array_equal(arrays(first.queries)[shared], arrays(shifted.queries)[shared])
    others = [second, shifted, drawn(split="dev")[0], drawn(seed=1)[0]]
    assert len({digest(e.support) for e in [first, *others]}) == 5
    longer = drawn(further=9)[0]
    assert replace(longer, further=longer.further[:4]) == first
    assert longer.content_hash() != first.content_hash()
    assert Episode.from_json(json.loads(json.dumps(vars(first)))) == first


def test_episodes_change_only_with_the_version():
    drawn = [Bench(name, shots=2, delta=1, further=1).episodes[0] for name in NAMES]
    found = simulator.VERSION, digest([episode.content_hash() for episode in drawn])
    assert found == (1, "a4fb43887465e9f2050f2daa"), "If the change is meant, raise VERSION."


@pytest.mark.parametrize("row", [0.5, [0.5] * 7, [float("nan")] * 8, ["1"] * 8])
def test_a_prediction_must_be_one_finite_number_an_output(row):
    bench = Bench("bottleneck", queries=1)
    with pytest.raises(InvalidPredictions):
        bench.family.check([row], *bench.episodes[0].as_seen())

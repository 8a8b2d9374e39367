"""The scores on features against their definitions, and the job that logs one."""

from dataclasses import replace

import numpy as np
import pytest
from given_features import Given
from model_bench import prepare_on
from project import example_plugin, tickets
from sklearn.covariance import ledoit_wolf

from carbonbench.core.errors import UserError
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.store import Store
from carbonbench.core.types import Support
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.launching import preparation
from carbonbench.harness.worker.building import build_method
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context
from carbonbench.methods.common.score_job import in_loss_units
from carbonbench.methods.feature_score import FeatureScore
from carbonbench.retrieval.shift_scores import fit_ridge

ON_FEATURES = ["loo", "residual", "geometry", "influence"]
PLUGIN = """
from carbonbench.retrieval.shift_scores import ShiftScore

class Rows(ShiftScore):
    dev_episodes = 2

    def prepare(self, dev, see):
        return len(see(dev.episode(1)[0]).features)

    def score(self, seen):
        seen.declare(flops=0)
        return 100 * self.source + len(seen.with_unlabelled)
"""


class Stateless(Given):
    def begin_episode(self, support):
        pass


def job(name, family="classification", dev=None, shots=4, **knobs):
    method = FeatureScore()
    method.knobs, method.backbone = FeatureScore.Knobs(score=name, **knobs), Stateless()
    method.context = Context(FAMILIES[family], "cpu", Ledger())
    method.setup()
    if dev:
        sampling = Sampling(ways=2, shots=shots, queries=4)
        method.load_artefact(prepare_on(method, dev, family, sampling))
    return method


def score(method, support):
    return method.measure(method.adapt(support, 0))


def classes(rows, width, seed=0):
    features = np.random.default_rng(seed).normal(size=(rows, width))
    return Support(features.tolist(), [row % 3 for row in range(rows)], ["a", "b", "c"])


def linear(rows, seed, noise, width=4):
    chance = np.random.default_rng(seed)
    z = chance.normal(size=(rows, width))
    y = z.sum(axis=1) + noise * chance.normal(size=rows)
    return Support(z.tolist(), y.tolist(), [], range=(-20.0, 20.0))


def refitted(z, y, penalty):
    """Each row's error in a ridge on the others."""
    errors = []
    for row in range(len(z)):
        others, known = np.delete(z, row, axis=0), np.delete(y, row, axis=0)
        gram = others.T @ others + penalty * np.eye(z.shape[1])
        errors.append(y[row] - z[row] @ np.linalg.solve(gram, others.T @ known))
    return np.array(errors)


def test_the_worked_example():
    z, y, exactly = [[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]], [1.0, 2.0], {"abs": 1e-9}
    fit = fit_ridge(np.array(z), np.array(y)[:, None], penalty=1)
    assert y - fit.residuals[:, 0] == pytest.approx(np.dot(z, [0.125, 0.625, 0.75]), **exactly)
    assert fit.left_out[:, 0] == pytest.approx([1 / 3, 5 / 3], **exactly)
    # On a range of length 1 around 0, a target is the value itself.
    support = Support(z, y, [], range=(-0.5, 0.5))
    loo, influence, residual = (
        job(name, "regression", rho=0.5) for name in ("loo", "influence", "residual")
    )
    assert score(loo, support) == pytest.approx(1.4444444444444446, **exactly)
    assert score(influence, support) == pytest.approx(1.75, **exactly)
    for noise, expected in [(0, 0.203125), (0.2, 0.003125), (0.25, 0)]:
        residual.load_artefact({"noise_variance": noise})
        assert score(residual, support) == pytest.approx(expected, **exactly)


@pytest.mark.parametrize(("rows", "width"), [(6, 20), (9, 9), (21, 4)])
@pytest.mark.parametrize("rho", [None, 1e-4, 3.0])
def test_leave_one_out_and_influence_equal_brute_force(rows, width, rho):
    support, penalty = classes(rows, width), rows * rho if rho else 1
    z, y = np.array(support.inputs), np.eye(3)[support.labels]
    expected = np.square(refitted(z, y, penalty)).mean()
    assert score(job("loo", rho=rho), support) == pytest.approx(expected, rel=1e-8)
    trace = np.linalg.inv(z.T @ z + penalty * np.eye(width)).trace()
    assert score(job("influence", rho=rho), support) == pytest.approx(trace, rel=1e-8)
    rest = np.eye(rows) - z @ np.linalg.solve(z.T @ z + penalty * np.eye(width), z.T)
    assert fit_ridge(z, y, penalty).freedom == pytest.approx((rest @ rest).trace(), rel=1e-6)


def test_each_action_of_a_log_is_fitted_on_the_rows_that_took_it():
    rewards = [1.0, 0.0, 1.0, 1.0, 0.0, 0.0]
    support = classes(6, 4)
    support = replace(support, labels=[[row % 2, reward] for row, reward in enumerate(rewards)])
    z, y = np.array(support.inputs), np.eye(2)[list(map(int, rewards))]
    errors = [refitted(z[action::2], y[action::2], 1) for action in (0, 1)]
    assert score(job("loo", "decision"), support) == pytest.approx(np.square(errors).mean())


def test_the_noise_variance_is_that_of_clean_dev():
    residual = job("residual", "regression", linear(2000, 0, noise=0.5), shots=40, rho=1e-4)
    assert residual.score.source["noise_variance"] * 40**2 == pytest.approx(0.25, rel=0.15)
    assert score(residual, linear(400, 1, noise=0.3)) == 0
    assert score(residual, linear(400, 1, noise=2)) * 40**2 == pytest.approx(3.75, rel=0.15)


@pytest.mark.parametrize("rows", [3, 12])
def test_geometry_equals_its_definition(rows):
    dev = classes(24, 5)
    dev = replace(dev, inputs=(np.array(dev.inputs) * [1, 2, 3, 4, 9] + 1).tolist())
    covariance, _ = ledoit_wolf(np.array(dev.inputs))
    variances, axes = np.linalg.eigh(covariance)
    root, support = axes / np.sqrt(variances) @ axes.T, classes(rows, 5, seed=1)
    z = np.array(support.inputs)
    moved = root @ (z.mean(axis=0) - np.mean(dev.inputs, axis=0))
    stretched = root @ (np.cov(z.T, bias=True) - covariance) @ root
    expected = moved @ moved + np.square(stretched).sum()
    assert score(job("geometry", dev=dev), support) == pytest.approx(expected)


def test_geometry_refuses_a_source_without_spread():
    with pytest.raises(UserError, match="same features"):
        job("geometry", dev=replace(classes(24, 2), inputs=[[1.0, 2.0]] * 24))


def test_every_score_on_features_serves_the_simulators_many_outputs(project):
    task = {"simulator": "bottleneck", "shots": 32, "episodes": 1, "grid": {"delta": [0, 1]}}
    entry = {"backbone": "identity", "normalise": False, "grid": {"score": ON_FEATURES}}
    project.study = {"tasks": {"sim": task}, "methods": {"feature_score": entry}}
    plan, found = project.plan(), {}
    preparation.freeze(plan, Store())
    for run in plan.runs:
        method = build_method(run.cell.setup, run.cell.family, Ledger())
        method.setup()
        if training := run.cell.training:
            method.load_artefact(method.prepare(training.open_dev([], tuple, training.episodes)))
        draws, [span] = run.cell.draws, plan.spans(run)
        data_jobs.store_pool(Store(), draws.pool)
        data_jobs.store_episodes(Store(), draws.key, span)
        support = data_jobs.read_episodes(Store(), draws, span)[1][0].as_seen()[0]
        found.setdefault(run.knobs["score"], []).append(score(method, support))
        if run.knobs["score"] == "loo":
            errors = refitted(np.array(support.inputs), np.array(support.labels), 1)
            assert found["loo"][-1] == pytest.approx(np.square(errors).mean() / 4**2)
        if run.knobs["score"] == "residual":
            assert method.score.source["noise_variance"] * 4**2 == pytest.approx(0.25, rel=0.1)
    # The shift changes only the targets.
    for name in ("geometry", "influence"):
        assert found[name][0] == found[name][1] > 0


def test_the_manuals_own_score(project):
    project.write("my_scores.py", example_plugin("shift_score"))
    support = Support([[1, 0], [0.9, 0.1], [0, 1], [0.1, 0.9]], [0, 0, 1, 0], ["a", "b"])
    with forgetting_modules():
        assert score(job("my_scores.py:Crowding"), support) == 0.5


@pytest.mark.parametrize("name", ["geometry", "influence"])
def test_unlabelled_inputs_count_as_the_labelled_do(name):
    method = job(name, dev=classes(24, 5) if name == "geometry" else None)
    whole = classes(9, 5, seed=1)
    few = replace(whole, inputs=whole.inputs[:3], labels=whole.labels[:3])
    mixed = replace(few, unlabelled=whole.inputs[3:])
    assert score(method, mixed) == pytest.approx(score(method, whole))
    assert score(method, mixed) != pytest.approx(score(method, few))


def test_only_estimates_of_a_loss_are_in_loss_units():
    names = ["geometry", "influence", "loo", "prequential", "residual"]
    assert list(filter(in_loss_units, names)) == ["loo", "prequential", "residual"]


def test_a_job_logs_its_score_and_bills_the_shared_pass_apart(project):
    project.in_process = True
    project.write_table(tickets(30))
    project.write("rows.py", PLUGIN)
    project.task["unlabelled"] = 1
    entry = {"method": "feature_score", "backbone": "tfidf"}
    project.study["methods"] = {"u": entry | {"grid": {"score": ["loo", "rows.py:Rows"]}}}
    log = project.run_jobs()
    assert set(log.status) == {"ok"}
    loo, own = (log[log.knobs.str.contains(name)] for name in ("loo", "Rows"))
    assert set(own.shift_score) == {609} and loo.shift_score.between(0.01, 1).all()
    assert list(loo.flops_adapt) == list(own.flops_adapt) and (loo.flops_infer > 0).all()
    assert own.flops_offline.isna().all()  # its `prepare` declares nothing
    before = project.plan()
    assert PLUGIN in before.plugins.values()
    project.edit("rows.py", "100 *", "10 *")
    pairs = zip(before.runs, project.plan().runs, strict=True)
    changed = {old.knobs["score"] for old, new in pairs if old.cell.key != new.cell.key}
    assert changed == {"rows.py:Rows"}


@pytest.mark.parametrize(
    ("name", "shots", "message"),
    [
        ("loo", 1, "`loo` needs 2 shots"),
        ("geometry", 2, "tfidf's features differ"),
        ("prequential", 2, "method: prompt_score"),
        ("lo", 2, "Did you mean 'loo'"),
        ("mine.py:Guess", 2, "is not a shift score"),
    ],
)
def test_a_score_that_cannot_serve_is_refused_before_any_job(name, shots, message, project):
    project.task["shots"] = shots
    project.study["methods"] = {"feature_score": {"backbone": "tfidf", "score": name}}
    with pytest.raises(UserError, match=message):
        project.plan()


def test_a_score_must_be_a_finite_number():
    method = job("loo")
    method.score.score = lambda seen: float("nan")
    with pytest.raises(UserError, match="one finite number"):
        score(method, classes(6, 2))

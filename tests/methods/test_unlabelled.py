"""Uses of the unlabelled support on frozen features, against the formulas written out."""

import random
from dataclasses import replace

import numpy as np
import pytest
from given_features import run, unit_rows
from scipy.linalg import fractional_matrix_power
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from tiny_media import inputs_for

from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.episodes.perturbation import perturbed
from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.simpleshot import SimpleShot

LABELS = [0, 0, 1, 1, 2, 2]
ONE_HOT = np.eye(3)[LABELS]


def episode(width):
    known, extra, asked = (unit_rows(n, width, seed) for seed, n in enumerate([6, 7, 4]))
    return Support(list(known), LABELS, ["a", "b", "c"], list(extra)), known, extra, asked


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def scores(method, support, asked, **knobs):
    return np.array(run(method, "classification", support, asked, **knobs)[0].scores)


def cosines(known, asked):
    return unit(asked) @ unit(ONE_HOT.T @ unit(known)).T


def test_centring_reads_both_parts_of_the_support_and_if_transductive_the_queries():
    support, known, extra, asked = episode(5)
    centre = np.vstack([known, extra]).mean(axis=0)
    found = scores(SimpleShot, support, asked, centre="unlabelled")
    np.testing.assert_allclose(found, cosines(known - centre, asked - centre), atol=1e-9)
    known, extra, moved = (unit(rows - centre) for rows in (known, extra, asked))
    centre = np.vstack([known, extra, moved]).mean(axis=0)
    found = scores(SimpleShot, support, asked, centre="unlabelled", transductive=True)
    np.testing.assert_allclose(found, cosines(known - centre, moved - centre), atol=1e-9)


@pytest.mark.parametrize("width", [5, 20])
@pytest.mark.parametrize("whose", ["support", "unlabelled"])
def test_whitening_is_the_inverse_root_of_the_damped_covariance(whose, width):
    support, known, extra, asked = episode(width)
    spread = np.cov((known if whose == "support" else np.vstack([known, extra])).T)
    # With repeated eigenvalues, some CPUs' rounding leaves an imaginary part.
    root = fractional_matrix_power(np.eye(width) + spread / (0.05 * spread.trace()), -0.5).real
    root *= np.sqrt(spread.trace() / (root @ spread @ root).trace())
    plain = replace(support, inputs=list(known @ root))
    np.testing.assert_allclose(
        scores(Ridge, support, asked, whiten=whose, damping=0.05, normalise=False),
        scores(Ridge, plain, asked @ root, normalise=False),
        atol=1e-9,
    )


def test_rows_that_are_all_alike_are_not_whitened():
    support, known, _, asked = episode(5)
    alike = replace(support, inputs=[known[0]] * 6, unlabelled=[known[0]])
    found = scores(Ridge, alike, asked, whiten="unlabelled")
    np.testing.assert_allclose(found, scores(Ridge, alike, asked))


@pytest.mark.parametrize("width", [4, 22])
@pytest.mark.parametrize(
    ("method", "name"),
    [(LinearProbe, name) for name in ("entropy", "consistency", "squared_output")]
    + [(Ridge, "consistency"), (Ridge, "squared_output")],
)
def test_a_regularised_head_minimises_its_stated_objective(method, name, width):
    support, known, extra, asked = episode(width)
    changed, weight = np.array(perturbed(support.unlabelled, random.Random(0))), 0.5

    def outputs(flat, rows):
        bias = flat[:3] if method is LinearProbe else 1 / 3
        return (rows - known.mean(axis=0)) @ flat[3:].reshape(width, 3) + bias

    def objective(flat):
        own, z, z2 = (outputs(flat, rows) for rows in (known, extra, changed))
        if method is Ridge:
            gaps = z - (z2 if name == "consistency" else 1 / 3)
            penalty = (gaps**2).sum(axis=1).mean()
            return ((own - ONE_HOT) ** 2).sum() + (flat**2).sum() + 6 * weight * penalty
        penalty = {
            "entropy": -(softmax(z, 1) * log_softmax(z, 1)).sum(axis=1),
            "consistency": ((softmax(z, 1) - softmax(z2, 1)) ** 2).sum(axis=1),
            "squared_output": z.var(axis=1),
        }[name].mean()
        loss = -(ONE_HOT * log_softmax(own, 1)).sum()
        return loss + (flat[3:] ** 2).sum() / (2 * 10) + 6 * weight * penalty

    best = minimize(objective, np.zeros(3 + 3 * width), method="L-BFGS-B", tol=1e-10).x
    knobs = {"C": 10.0} if method is LinearProbe else {}
    found = scores(method, support, asked, regulariser=name, unlabelled_weight=weight, **knobs)
    np.testing.assert_allclose(found, outputs(best, asked), atol=2e-3 if knobs else 1e-4)
    assert abs(found - scores(method, support, asked, **knobs)).max() > (1e-2 if knobs else 1e-3)


def test_with_no_unlabelled_input_the_labelled_ones_stand_in():
    support, _, _, asked = episode(5)
    knobs = {"centre": "unlabelled", "whiten": "unlabelled", "regulariser": "consistency"}
    np.testing.assert_allclose(
        scores(LinearProbe, replace(support, unlabelled=[]), asked, **knobs),
        scores(LinearProbe, support, asked, centre="support", whiten="support"),
    )


@pytest.mark.parametrize("modality", ["text", "image", "audio", "image_text"])
def test_a_changed_copy_differs_and_follows_its_seed(modality):
    def content(given):
        if modality == "image_text":
            return given.image.tobytes(), given.text
        return given if modality == "text" else getattr(given, "samples", given).tobytes()

    inputs = inputs_for(modality, ["where is the card that I ordered last week " * 5])
    copies = [content(perturbed(inputs, random.Random(seed))[0]) for seed in (0, 0, 1)]
    assert content(inputs[0]) != copies[0] == copies[1] != copies[2]
    assert modality != "text" or copies[0].count(" ") == inputs[0].count(" ")


@pytest.mark.parametrize(
    ("entry", "task", "message"),
    [
        ({"whiten": "unlabelled"}, {"unlabelled": 0}, "task offers none. Use `unlabelled: 10`"),
        ({"regulariser": "entropy"}, {}, "needs probabilities"),
        ({"unlabelled_weight": 2}, {}, "no effect without a `regulariser`"),
        ({"method": "simpleshot", "regulariser": "entropy"}, {}, "Unknown knob 'regulariser'"),
        ({"method": "linear_probe", "regulariser": "entropy"}, {"family": "decision"}, "numbers"),
    ],
)
def test_a_use_that_cannot_work_is_refused_before_any_job(entry, task, message, project):
    project.task |= {"unlabelled": 2} | task
    project.study["methods"] = {"ridge": {"backbone": "tfidf", **entry}}
    with pytest.raises(UserError, match=message):
        project.plan()


def test_a_use_without_its_control_is_pointed_out(project):
    project.task["unlabelled"] = 2
    project.study["methods"] = {"ridge": {"backbone": "tfidf", "centre": "unlabelled"}}
    [advice] = project.plan().advice
    assert advice.startswith("ridge: no config of the same method")
    project.study["methods"]["control"] = {"method": "ridge", "backbone": "tfidf"}
    assert project.plan().advice == []

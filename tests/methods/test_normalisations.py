"""Centring and scaling of frozen features, against the formulas written out."""

import numpy as np
import pytest
from given_features import run, unit_rows
from model_bench import QUERIES, load
from tiny_media import inputs_for, tiny_audio_encoder, tiny_image_encoder
from tiny_models import tiny_encoder

from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.core.types import Support
from carbonbench.harness.jobs.data_jobs import read_pool
from carbonbench.methods.simpleshot import SimpleShot

KNOWN, ASKED = unit_rows(6, 5), unit_rows(4, 5, seed=1)
SUPPORT = Support(list(KNOWN), [0, 0, 1, 1, 2, 2], ["a", "b", "c"])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize(
    ("knobs", "centre"),
    [
        ({}, 0),
        ({"centre": "support"}, KNOWN.mean(axis=0)),
        ({"transductive": True}, np.vstack([KNOWN, ASKED]).mean(axis=0)),
    ],
)
def test_scores_are_cosines_to_the_means_of_centred_features(knobs, centre, normalise):
    known = unit(KNOWN - centre) if normalise else KNOWN - centre
    expected = unit(ASKED - centre) @ unit(known.reshape(3, 2, 5).mean(axis=1)).T
    predictions, _ = run(SimpleShot, "classification", SUPPORT, ASKED, normalise=normalise, **knobs)
    np.testing.assert_allclose(predictions.scores, expected, atol=1e-9)


def test_a_transductive_fit_is_billed_to_inference_and_disclosed(project):
    _, costs = run(SimpleShot, "classification", SUPPORT, ASKED, transductive=True)
    assert costs["flops_adapt"] == 0 < costs["flops_infer"]
    grid = {"transductive": [False, True]}
    project.study["methods"] = {"simpleshot": {"backbone": "tfidf", "grid": grid}}
    [advice] = project.plan().advice
    assert advice.startswith("Transductive: ") and advice.count("transductive=") == 1


@pytest.mark.parametrize(
    ("modality", "make"),
    [("text", tiny_encoder), ("image", tiny_image_encoder), ("audio", tiny_audio_encoder)],
)
def test_unscaled_embeddings_differ_only_in_length(modality, make, tmp_path):
    backbone, inputs = load(make(tmp_path)), inputs_for(modality, QUERIES)
    raw = backbone.embed(inputs, unit=False)
    np.testing.assert_allclose(unit(raw), backbone.embed(inputs), atol=1e-6)
    assert abs(np.linalg.norm(raw, axis=1) - 1).min() > 0.01


def test_the_dev_centre_is_the_mean_of_dev_alone_and_is_made_once(project):
    project.in_process = True
    rows = np.random.default_rng(0).normal(3, 1, (48, 2)).round(3)
    lines = [f"{x},{y},{'abc'[n % 3]}\n" for n, (x, y) in enumerate(rows)]
    project.write("tickets.csv", "x,y,label\n" + "".join(lines))
    knobs = {"centre": "dev", "normalise": False, "grid": {"penalty": [1, 2]}}
    project.study["methods"] = {"ridge": knobs}
    assert set(project.run_jobs().status) == {"ok"}
    plan, store = project.plan(), Store()
    [training] = {run.cell.training.key: run.cell.training for run in plan.runs}.values()
    centre = artefacts.decode(training.files(store).read(store.read(training.address)["file"]))
    dev = [item.input for item in read_pool(store, training.pool, "dev")]
    assert len(dev) < 24
    np.testing.assert_allclose(centre[:2], np.mean(dev, axis=0))


def test_tfidf_has_no_dev_centre(project):
    project.study["methods"] = {"simpleshot": {"backbone": "tfidf", "centre": "dev"}}
    with pytest.raises(UserError, match="Use `centre: support`"):
        project.plan()

"""CLIP and SigLIP, held to transformers on tiny random models, and classifying by names."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from exports import exported
from model_bench import cost, episode, load, prepare, run
from PIL import Image
from tiny_media import images, tiny_two_towers
from tiny_models import tiny_lm
from tiny_static import tiny_static
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import carbonbench
from carbonbench.backbones.stand_in import input_keys
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.methods.blend import Blend
from carbonbench.methods.kernel_ridge import KernelRidge
from carbonbench.methods.lda import Lda
from carbonbench.methods.simpleshot import SimpleShot
from carbonbench.study.stored_tables import stored_tables

SUPPORT, QUERIES = episode("image")
SUPPORT = replace(SUPPORT, classes=["tabby_cat", "Dog", "fireEngine"])
NO_SHOTS = replace(SUPPORT, inputs=[], labels=[])
CAPTIONS = ["a photo of a tabby cat.", "a photo of a dog.", "a photo of a fire engine."]


@pytest.fixture(scope="module", params=["clip", "siglip"])
def folder(request, tmp_path_factory):
    return tiny_two_towers(tmp_path_factory.mktemp("towers"), request.param)


@pytest.fixture(scope="module")
def backbone(folder):
    return load(folder)


def by_transformers(folder, pictures):
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    padding = {"padding": "max_length", "max_length": 40}
    padding = {"padding": True} if model.config.model_type == "clip" else padding
    texts = transformers.AutoTokenizer.from_pretrained(folder)(CAPTIONS, **padding)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    inputs = {**texts.convert_to_tensors("pt"), **processor(pictures, return_tensors="pt")}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        return model, model(**inputs), counter.get_total_flops()


@pytest.mark.parametrize("method", [SimpleShot, KernelRidge, Lda, Blend])
def test_with_no_shots_scores_are_transformers_logits_before_their_scale(folder, backbone, method):
    model, expected, _ = by_transformers(folder, QUERIES)
    found = run(prepare(method, backbone, names=True), NO_SHOTS, QUERIES)
    logits = torch.tensor(found.scores) * model.logit_scale.exp() + getattr(model, "logit_bias", 0)
    assert logits.numpy() == pytest.approx(expected.logits_per_image.numpy(), abs=1e-4)
    assert found.labels == expected.logits_per_image.argmax(1).tolist()


@pytest.mark.slow
def test_the_published_siglip_reads_names_with_no_further_library():
    method = prepare(SimpleShot, load("google/siglip-base-patch16-224"), names=True)
    colours = ["red", "green", "blue"]
    support = replace(NO_SHOTS, classes=[f"{colour} wall" for colour in colours])
    walls = [Image.new("RGB", (64, 64), colour) for colour in colours]
    assert run(method, support, walls).labels == [0, 1, 2]


def test_a_name_is_one_more_example_or_the_only_one(folder, backbone):
    _, own, _ = by_transformers(folder, SUPPORT.inputs + QUERIES)
    shots, queries = own.image_embeds[:6].view(3, 2, -1), own.image_embeds[6:]
    for names, sums in [(True, shots.sum(1) + own.text_embeds), ("only", own.text_embeds)]:
        expected = queries @ torch.nn.functional.normalize(sums).T
        found = run(prepare(SimpleShot, backbone, names=names), SUPPORT, QUERIES)
        assert np.array(found.scores) == pytest.approx(expected.numpy(), abs=1e-5)
    with_, without = (run(prepare(Lda, backbone, names=n), SUPPORT, QUERIES) for n in (True, False))
    assert not np.allclose(with_.scores, without.scores)


def test_both_towers_flops_are_those_that_torch_counts(folder, backbone):
    _, own, expected = by_transformers(folder, QUERIES)
    backbone.ledger.reset()
    with backbone.ledger.phase("infer"):
        backbone.embed(QUERIES), backbone.embed(CAPTIONS)
    assert cost(backbone, "flops") == expected - 2 * 3 * own.image_embeds.numel()  # the logits


def test_the_fast_paths_change_no_row_and_a_rotation_turns_only_images(folder, backbone):
    plain = load(folder, fast_paths=False)
    for inputs in (QUERIES, CAPTIONS):
        assert plain.embed(inputs) == pytest.approx(backbone.embed(inputs), abs=1e-5)
    plain.rotate(angle=60, rank=8, layer=None, seed=0)
    assert plain.embed(CAPTIONS) == pytest.approx(backbone.embed(CAPTIONS), abs=1e-5)
    assert not np.allclose(plain.embed(QUERIES), backbone.embed(QUERIES), atol=1e-3)


def test_a_class_with_no_shots_needs_a_name_or_a_description(backbone):
    method = prepare(SimpleShot, backbone, names=True)
    numbered = replace(NO_SHOTS, classes=["cat", "n02084071", "7"])
    with pytest.raises(UserError, match="these say nothing: n02084071, 7"):
        run(method, numbered, QUERIES)
    described = replace(numbered, descriptions={"n02084071": "a dog " * 50, "7": "a seven"})
    assert len(run(method, described, QUERIES).scores[0]) == 3


@pytest.fixture
def pictures(project):
    for number, image in enumerate(images(18)):
        folder = project.folder / "pets" / SUPPORT.classes[number // 2 % 3]
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")
    project.task |= {"dataset": "pets", "shots": 0, "episodes": 8, "split": {"dev": 0}}
    clip = str(tiny_two_towers(project.folder / "clip"))
    project.study["methods"] = {"it": {"method": "simpleshot", "backbone": clip}}
    project.in_process = True
    return project


def test_a_study_with_no_shots_runs_checks_and_exports(pictures):
    pictures.study["protocol"] = {"metered": 2}
    assert "FAIL" not in pictures.cli("check", "study.yaml")
    log = pictures.run_jobs()
    assert set(log["status"]) == {"ok"} and set(log["shots"]) == {0}
    assert (log.query("method == 'it' and metered")["flops_adapt"] > 0).all()
    shown = pictures.cli("show", "results/study", "--method", "it", "--episode", "0")
    assert "No shots. The classes are:" in shown
    (table,) = stored_tables(next(iter(pictures.plan().trainings.values())).setup, Store())
    assert len(table.keys) == 18 + 3 and table.places(input_keys(CAPTIONS)).min() >= 0
    exported(pictures)
    assert set(carbonbench.load("model").predict(QUERIES)) <= set(SUPPORT.classes)


def test_text_needs_no_shots_either(project):
    static, lm = tiny_static(project.folder / "static"), tiny_lm(project.folder / "lm")
    project.task["shots"], project.in_process = 0, True
    project.study["methods"] = {
        **{name: {"backbone": str(static)} for name in ("simpleshot", "blend")},
        "icl": {"backbone": str(lm), "grid": {"calibration": ["none", "contextual"]}},
        "trivial": {},
    }
    log = project.run_jobs()
    assert set(log["status"]) == {"ok"}
    utility = log.pivot_table("utility", "episode", "method")
    assert list(utility["simpleshot"]) == list(utility["blend"])
    assert list(utility["trivial"]) == pytest.approx([1 / 3] * 4)


@pytest.mark.parametrize(
    ("entry", "task", "message"),
    [
        ({"method": "linear_probe"}, {}, "there are no shots.*Use `simpleshot`"),
        ({"names": False}, {}, "nothing to go by"),
        ({"method": "lda", "names": False}, {}, "by names alone"),
        ({"backbone": "conv4"}, {}, "'conv4' cannot read the classes' names"),
        ({"method": "lda", "backbone": "conv4"}, {}, "'conv4' cannot read the classes' names"),
        ({"backbone": "tfidf"}, {"dataset": "tickets.csv"}, "tfidf is fitted to the shots"),
        ({"runtime": "int8"}, {}, "converts no plug-in, timm model or CLIP"),
        ({}, {"out_of_scope": 0.2}, "`shots: 0` is for classification"),
    ],
)
def test_what_cannot_go_by_names_is_refused_before_any_job(pictures, entry, task, message):
    pictures.study["methods"]["it"] |= entry
    pictures.task |= task
    with pytest.raises(UserError, match=message):
        pictures.plan()


def test_a_simulator_needs_shots(project):
    project.study["tasks"] = {"drawn": {"simulator": "bottleneck", "shots": 0}}
    with pytest.raises(UserError, match="no names to go by"):
        project.plan()

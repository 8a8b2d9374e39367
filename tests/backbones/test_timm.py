"""timm's models. Those tests that need the extra are slow, and skip without it."""

import json
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
import torch
from exports import exported
from model_bench import cost, episode, load, prepare, run
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from tiny_media import images
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import carbonbench
from carbonbench.backbones import registry
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.methods.registry import built_in

RESNET = "timm/resnet18.a1_in1k"
SHAPES = ["ellipse", "line", "rectangle"]
# Small ones, with each kind of block and of head.
ARCHITECTURES = ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "test_nfnet"]


def needs_timm(test):
    absent = pytest.mark.skipif(not find_spec("timm"), reason="needs the extra `timm`")
    return pytest.mark.slow(absent(test))


def saved(folder, architecture, **settings):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(architecture, **settings)
    timm.models._hub.save_for_hf(model, folder, model_args=settings, safe_serialization=True)
    return folder


def drawn(shape, size):
    image = Image.new("RGB", (100, 100), "white")
    getattr(ImageDraw.Draw(image), shape)((15, 15, size, size), fill="black")
    return image


def assert_is_timms_own(backbone, name):
    """By the lines of a timm model's card."""
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        expected = model(torch.stack([transform(image) for image in images(3)])).numpy()
    with backbone.ledger.phase("infer"):
        found = backbone.embed(images(3), unit=False)
    assert found == pytest.approx(expected, abs=1e-4 * float(abs(expected).max()))
    assert cost(backbone, "flops") == counter.get_total_flops() > 0


def test_it_is_planned_without_the_extra_and_refused_before_any_job(project, monkeypatch):
    config = {"architecture": "resnet18", "num_features": 512, "pretrained_cfg": {"crop_pct": 0.9}}
    project.write("own/config.json", json.dumps(config))
    project.write("own/model.safetensors", "weights")
    spec = registry.resolve("own", Store())
    assert (spec.kind, spec.modalities) == ("timm", ["image"]) and "rotate" not in spec.capabilities
    project.edit("own/config.json", "0.9", "1.0")  # Its preprocessing is part of it.
    assert registry.is_edited(spec)
    monkeypatch.setattr(registry, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"needs timm.*pip install '\.\[timm\]'"):
        registry.check_access(spec)


@needs_timm
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_features_and_flops_are_timms_own(architecture, tmp_path):
    assert_is_timms_own(load(saved(tmp_path, architecture)), f"local-dir:{tmp_path}")


@needs_timm
def test_a_published_model_is_pinned_and_is_timms_own():
    backbone = load(RESNET)
    assert len(backbone.spec.identity["commit"]) == 40
    assert_is_timms_own(backbone, f"hf-hub:{RESNET}")


@needs_timm
def test_a_missing_weight_is_refused_and_not_left_random(tmp_path):
    weights = load_file(file := saved(tmp_path, "test_resnet") / "model.safetensors")
    save_file({name: w.clone() for name, w in weights.items() if name != "conv1.0.weight"}, file)
    with pytest.raises(UserError, match=r"cannot be loaded.*conv1\.0\.weight"):
        load(tmp_path)


@needs_timm
def test_it_reads_a_thin_strip_and_a_grey_model_reads_colour(tmp_path):
    strip = Image.new("RGB", (50_000, 1), "red")
    assert np.isfinite(load(saved(tmp_path / "a", "test_resnet")).embed([strip])).all()
    assert len(load(saved(tmp_path / "b", "test_resnet", in_chans=1)).embed(images(2))) == 2


@needs_timm
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("method", ["lora", "finetune", "bitfit", "adapter", "ia3"])
def test_it_can_be_tuned(method, architecture, tmp_path):
    backbone = load(saved(tmp_path, architecture))
    found = run(prepare(built_in(method), backbone, steps=2, lr=1e-3), *episode("image"))
    assert np.isfinite(found.scores).all()
    assert cost(backbone, "params") > 0 and cost(backbone, "backward_passes") >= 2


@needs_timm
def test_a_study_runs_and_exports(project):
    for shape, size in product(SHAPES, range(60, 90, 5)):
        (project.folder / "pictures" / shape).mkdir(parents=True, exist_ok=True)
        drawn(shape, size).save(f"pictures/{shape}/{size}.png")
    project.task |= {"dataset": "pictures", "episodes": 8, "split": {"dev": 0}}
    project.study["methods"] = {"it": {"method": "simpleshot", "backbone": RESNET}}
    project.study["protocol"], project.in_process = {"metered": 1}, True
    log = project.run_jobs().query("method == 'it'")
    assert set(log["status"]) == {"ok"} and log["utility"].mean() > 0.7
    # ResNet-18 takes 1.8 billion multiply-adds at 224 x 224.
    assert log["flops"].dropna().item() / 12 == pytest.approx(2 * 1.81e9, rel=0.01)
    exported(project, with_backbone=True)
    assert list(carbonbench.load("model").predict([drawn(own, 72) for own in SHAPES])) == SHAPES

"""Billed FLOPs against torch's counter, forward and backward."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
from model_bench import QUERIES, cost, episode, load
from references import counted
from tiny_media import (
    AUDIO_MODELS,
    IMAGE_MODELS,
    tiny_audio_encoder,
    tiny_image_encoder,
    tiny_joined,
)
from tiny_models import tiny_encoder, tiny_lm
from transformers import AutoModelForCausalLM

from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.kernels import use_onednn
from carbonbench.backbones.tuning.adapter_sites import block_layers

DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
ENCODERS = {
    **{name: ("image", lambda path, n=name: tiny_image_encoder(path, n)) for name in IMAGE_MODELS},
    **{name: ("audio", lambda path, n=name: tiny_audio_encoder(path, n)) for name in AUDIO_MODELS},
    "conv4": ("image", lambda _: "conv4"),
    "joined": ("image_text", tiny_joined),
    "bert": ("text", tiny_encoder),
    "deberta": ("text", lambda path: tiny_encoder(path, "deberta-v2", **DEBERTA)),
    "convbert": ("text", lambda path: tiny_encoder(path, "convbert", embedding_size=32)),
}


def billed(backbone, work):
    backbone.ledger.reset()
    with backbone.ledger.phase("infer"):
        work()
    return cost(backbone, "flops")


def add_lora(model):
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(LoraConfig(r=2, target_modules=block_layers(model)), model)


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_agree_with_torch_frozen_and_under_lora(name, tmp_path):
    modality, build = ENCODERS[name]
    backbone = load(build(tmp_path))
    backbone.rotate(angle=30, rank=4, layer=None, seed=0)
    prepared = backbone.prepare(episode(modality)[1])
    estimator = "torch counter" if name in ("deberta", "convbert") else "analytic"
    assert backbone.describe()["flop_estimator"] == estimator

    def forward():
        return backbone.features(prepared)

    def both_ways():
        forward()[:, 0].sum().backward()

    frozen = billed(backbone, forward)
    assert frozen == counted(forward)
    backbone.trainable(add_lora)
    assert billed(backbone, both_ways) == pytest.approx(counted(both_ways), rel=0.01)


@pytest.mark.parametrize("name", ["bert", "vit", "resnet", "conv4", "whisper", "deberta"])
@pytest.mark.parametrize("whole", [True, False])
def test_only_what_is_trained_or_follows_it_pays_for_a_gradient(name, whole, tmp_path):
    modality, build = ENCODERS[name]
    backbone = load(build(tmp_path))
    prepared = backbone.prepare(episode(modality)[1])
    backbone.trainable(lambda model: (model if whole else backbone.blocks()[-1]).requires_grad_())

    def both_ways():
        backbone.features(prepared)[:, 0].sum().backward()

    assert billed(backbone, both_ways) == pytest.approx(counted(both_ways), rel=0.01)


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
def test_the_counter_equals_the_formula_with_fused_attention(onednn, tmp_path):
    backbone = load(tiny_encoder(tmp_path))
    if onednn:
        use_onednn(backbone.model)
    prepared = backbone.prepare(QUERIES)
    backbone.trainable(add_lora)

    def bills():
        modes = (torch.enable_grad, torch.no_grad, torch.inference_mode)
        return [billed(backbone, mode()(lambda: backbone.features(prepared))) for mode in modes]

    by_formula, rows = bills(), backbone.embed(QUERIES)
    backbone.meter.use_counter()
    assert bills() == by_formula
    np.testing.assert_allclose(backbone.embed(QUERIES), rows, atol=1e-6)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [("mixtral", {"num_local_experts": 4}), ("mamba", {"state_size": 4})],
)
def test_a_language_model_with_no_formula_is_counted(architecture, config, tmp_path):
    backbone = load(tiny_lm(tmp_path, architecture, **config))

    def score():
        backbone.score(QUERIES, [" lost card", " top up"])

    flops = billed(backbone, score)
    assert backbone.describe()["flop_estimator"] == "torch counter"
    if architecture == "mixtral":  # torch's own counter misses grouped experts too
        backbone.model.set_experts_implementation("eager")
    assert flops == counted(score)


def test_the_counter_stops_when_a_pass_fails(tmp_path):
    backbone = load(tiny_encoder(tmp_path, "deberta-v2", **DEBERTA))
    with pytest.raises(IndexError):
        backbone.model(torch.tensor([[10**6]]))
    torch.ones(4, 4) @ torch.ones(4, 4)
    assert backbone.meter.take() == 0


def test_counting_takes_no_operator_but_the_products_through_python(tmp_path):
    backbone = load(tiny_lm(tmp_path, "mixtral", num_local_experts=4))
    called = Counter()
    sys.setprofile(
        lambda frame, event, _: called.update([frame.f_code.co_name] * (event == "call"))
    )
    try:
        backbone.model(torch.tensor([[5, 6, 7]]), use_cache=False)
    finally:
        sys.setprofile(None)
    # In each block attention's four layers and itself, the router and the experts' two products.
    # Then the output layer, and perhaps the positions' angles.
    assert 2 * 8 + 1 <= called["_counted"] <= 2 * 8 + 2
    assert not called["__torch_dispatch__"] and not called["__torch_function__"]


class Packed(torch.nn.Module):
    """Holds two weights in each byte, as 4-bit layers do, and multiplies where torch cannot see."""

    def __init__(self, layer):
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.register_buffer("weight", torch.zeros(layer.weight.numel() // 2, 1, dtype=torch.uint8))
        self._values = layer.weight.detach().numpy()

    def forward(self, inputs):
        return torch.from_numpy(inputs.numpy() @ self._values.T)


@pytest.mark.parametrize("architecture", ["llama", "mixtral"])
def test_quantised_weights_cost_the_flops_of_whole_ones(architecture, tmp_path):
    def flops(quantised):
        model = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
        for block in model.model.layers if quantised else ():
            block.self_attn.q_proj = Packed(block.self_attn.q_proj)
        meter = FlopMeter(model)
        model(torch.tensor([[5, 6, 7]]))
        return meter.take()

    tiny_lm(tmp_path, architecture)
    assert flops(quantised=True) == flops(quantised=False) > 0


def test_quantised_experts_have_unknown_flops(tmp_path):
    from transformers.integrations.mxfp4 import Mxfp4GptOssExperts

    model = AutoModelForCausalLM.from_pretrained(tiny_lm(tmp_path, "gpt_oss", num_local_experts=4))
    model.model.layers[0].mlp.experts = Mxfp4GptOssExperts(model.config)
    meter = FlopMeter(model)
    assert np.isnan(meter.take()) and meter.estimator is None

"""`finetune`, `adapter`, `ia3` and `bitfit`: what each trains, on every kind of backbone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, episode, load, prepare, run
from project import example_plugin
from references import counted
from tiny_media import tiny_audio_encoder, tiny_image_encoder, tiny_joined
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.backbones.neural.kernels import use_onednn
from carbonbench.backbones.tuning.adapter_sites import roles
from carbonbench.methods.adapter import Adapter
from carbonbench.methods.bitfit import BitFit
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.ia3 import Ia3
from carbonbench.methods.icl import Icl
from carbonbench.methods.simpleshot import SimpleShot

METHODS = [Finetune, Adapter, Ia3, BitFit]
BACKBONES = {
    "bert": ("text", tiny_encoder),
    "llama": ("text", lambda path: tiny_lm(path, tie_word_embeddings=True)),
    "gpt2": ("text", lambda path: tiny_lm(path, "gpt2")),
    "t5": ("text", tiny_seq2seq),
    "dinov2": ("image", lambda path: tiny_image_encoder(path, "dinov2")),
    "resnet": ("image", lambda path: tiny_image_encoder(path, "resnet")),
    "whisper": ("audio", tiny_audio_encoder),
    "wav2vec2": ("audio", lambda path: tiny_audio_encoder(path, "wav2vec2")),
    "joined": ("image_text", tiny_joined),
    "conv4": ("image", lambda _: "conv4"),
}
# Every method on a text encoder and a language model, and on two other kinds. The rest are slow.
QUICK = {
    **dict.fromkeys(("bert", "llama"), METHODS),
    **dict.fromkeys(("dinov2", "whisper"), (Adapter, Ia3)),
    **dict.fromkeys(("t5", "resnet"), (Finetune, BitFit)),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: build(tmp_path_factory.mktemp(name)) for name, (_, build) in BACKBONES.items()}


@pytest.mark.parametrize(
    ("name", "method_class"),
    [
        pytest.param(name, method, marks=[pytest.mark.slow] * (method not in QUICK.get(name, ())))
        for name in BACKBONES
        for method in METHODS
    ],
)
def test_it_starts_untuned_learns_bills_its_flops_and_leaves_no_trace(name, method_class, folders):
    backbone, (support, queries) = load(folders[name]), episode(BACKBONES[name][0])
    support = replace(support, labels=[2, 1, 0, 2, 1, 0])  # against the grain, so there is a loss
    pretrained = [(t, t.clone()) for t in backbone.model.state_dict(keep_vars=True).values()]
    is_prompted = hasattr(backbone, "score")
    untuned = prepare(Icl, backbone, demos=0) if is_prompted else prepare(SimpleShot, backbone)
    expected = run(untuned, support, queries).scores

    method = prepare(method_class, backbone, steps=0)
    np.testing.assert_allclose(run(method, support, queries).scores, expected, atol=1e-5)
    start = [weight.clone() for weight in method.tuner.weights]
    method.knobs = method_class.Knobs(steps=2, lr=1e-4)
    first, second = (tuned := run(method, support, queries)).artefacts["losses"]
    assert second < first
    # A few have no say in the output, such as a mask token.
    assert np.mean(list(map(torch.equal, start, method.tuner.weights))) < 0.1

    flops = counted(lambda: run(method, support, queries))
    if not is_prompted:  # a spectrogram is not billed
        flops -= counted(lambda: backbone.prepare(support.inputs + queries))
    # Torch counts the weight gradient of a grouped convolution as if it had no groups.
    if (name, method_class) != ("wav2vec2", Finetune):
        assert cost(backbone, "flops") == pytest.approx(flops, rel=0.05)
    assert run(method, support, queries) == tuned
    backbone.begin_episode(support)
    assert all(torch.equal(now, before) for now, before in pretrained)


@pytest.mark.parametrize(
    ("name", "method_class", "knobs", "expected"),
    [
        ("bert", Adapter, {"width": 4}, 2 * 2 * (2 * 32 * 4 + 4 + 32) + 3 * 32),
        ("bert", Ia3, {}, 2 * (32 + 32 + 64) + 3 * 32),
        ("bert", BitFit, {}, 32 + 2 * (4 * 32 + 64 + 32 + 2 * 32) + 3 * 32),
        ("llama", Ia3, {}, 2 * (16 + 16 + 64)),
        ("llama", BitFit, {}, 2 * (32 + 16 + 16 + 32 + 64 + 64 + 32)),  # all of them added
    ],
)
def test_params_are_those_of_the_method_and_its_head(name, method_class, knobs, expected, folders):
    backbone = load(folders[name])
    run(prepare(method_class, backbone, steps=1, **knobs))
    assert cost(backbone, "params") == expected


@pytest.mark.parametrize(
    ("build", "architecture", "config", "expected"),
    [
        (tiny_encoder, "bert", {}, "key value | dense | dense"),
        (tiny_encoder, "mpnet", {}, "k v | o | dense"),
        (tiny_encoder, "distilbert", {"hidden_dim": 64}, "k_lin v_lin | out_lin | lin2"),
        (tiny_encoder, "modernbert", {"cls_token_id": 0, "sep_token_id": 2}, "Wqkv | Wo | Wo"),
        (tiny_lm, "gpt2", {}, "c_attn | c_proj | c_proj"),
        (tiny_lm, "phi3", {}, "qkv_proj | o_proj | down_proj"),
        (tiny_lm, "bloom", {}, "query_key_value | dense | dense_4h_to_h"),
        (tiny_seq2seq, "t5", {}, "k v | o | wo"),
        (tiny_image_encoder, "convnext", {}, " |  | pwconv2"),
    ],
)
def test_each_layers_role_is_found(build, architecture, config, expected, tmp_path):
    from transformers import AutoConfig, AutoModel

    settings = AutoConfig.from_pretrained(build(tmp_path, architecture, **config))
    with torch.device("meta"):
        found = roles(AutoModel.from_config(settings))
    leaves = [sorted({name.rpartition(".")[2] for name in names}) for names in found[:3]]
    assert " | ".join(map(" ".join, leaves)) == expected


@pytest.mark.parametrize("method_class", METHODS)
@pytest.mark.parametrize(("name", "precision"), [("bert", "fp16"), ("llama", "bf16")])
def test_half_precision_follows_fp32(name, precision, method_class, folders):
    def losses(**runtime):
        backbone = load(folders[name], **runtime)
        lr = 1e-4 if method_class is Finetune else 3e-3
        predictions = run(prepare(method_class, backbone, steps=6, lr=lr))
        return np.array(predictions.artefacts["losses"]), cost(backbone, "params")

    (exact, params), (half, half_params) = losses(), losses(precision=precision)
    assert half[0] - half[-1] == pytest.approx(exact[0] - exact[-1], rel=0.25)
    assert half_params == params


def test_tied_embeddings_stay_tied_in_half_precision(folders):
    backbone = load(folders["llama"], precision="bf16")
    table, output = backbone.model.get_input_embeddings(), backbone.model.get_output_embeddings()
    before = table.weight.clone()
    run(prepare(Finetune, backbone, steps=2, lr=1e-2))
    assert output.weight.dtype == torch.float32
    assert torch.equal(table.weight, output.weight.bfloat16())
    assert not torch.equal(table.weight, before)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("method_class", [Finetune, BitFit])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_onednn_never_serves_a_stale_weight(name, method_class, folders, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    plain, packed = load(folders[name]), load(folders[name])
    use_onednn(packed.model)
    packed.score(QUERIES, [" lost card"])  # which packs the frozen weights
    expected, got = (run(prepare(method_class, b, steps=2, lr=1e-3)) for b in (plain, packed))
    np.testing.assert_allclose(got.scores, expected.scores, atol=2e-3)


def test_early_stopping_equals_fewer_steps_and_costs_no_more(folders):
    backbone = load(folders["bert"])
    method = prepare(Adapter, backbone)

    def tuned(**knobs):
        method.knobs = Adapter.Knobs(**knobs)
        return run(method, SUPPORT), cost(backbone, "flops")

    losses = tuned(steps=6, lr=3e-3)[0].artefacts["losses"]
    assert len(losses) == 6
    assert tuned(steps=6, lr=3e-3, stop_loss=losses[2]) == tuned(steps=3, lr=3e-3)
    assert tuned(steps=6, lr=3e-3, stop_loss=100.0) == tuned(steps=1, lr=3e-3)
    assert tuned(steps=6, lr=1e-7, patience=2) == tuned(steps=3, lr=1e-7)
    assert tuned(steps=6, lr=3e-3, patience=2) == tuned(steps=6, lr=3e-3)


def test_the_manuals_own_method(folders):
    exec(example_plugin("tuned_norms"), names := {})
    backbone = load(folders["bert"])
    artefacts = run(prepare(names["Norms"], backbone, steps=2)).artefacts
    assert artefacts["lr"] == 1e-2
    assert artefacts["losses"][1] < artefacts["losses"][0]
    assert cost(backbone, "params") == 5 * 2 * 32 + 3 * 32

"""With `protocol.fast_paths: false` the libraries run as they are, and give the same results."""

import json
import os
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from exports import exported
from model_bench import QUERIES, cost, episode, load, prepare, prepare_on, run
from references import counted
from tiny_media import tiny_audio_encoder, tiny_image_encoder
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

import carbonbench
from carbonbench.backbones.language.read_out import ReadOut
from carbonbench.backbones.neural import flop_counter, kernels, pretrained
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.torch_backbone import TorchBackbone
from carbonbench.backbones.tuning.outer_loop import OuterLoop
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora
from carbonbench.methods.maml import Maml
from carbonbench.methods.simpleshot import SimpleShot

# Each has a fast path or a patch that the others lack.
MODELS = {
    "bert": tiny_encoder,
    "vit": tiny_image_encoder,
    "resnet": partial(tiny_image_encoder, architecture="resnet"),
    "whisper": tiny_audio_encoder,
    "wav2vec2": partial(tiny_audio_encoder, architecture="wav2vec2"),
    "llama": tiny_lm,
    "bloom": partial(tiny_lm, architecture="bloom"),
    "mixtral": partial(tiny_lm, architecture="mixtral", num_local_experts=2),
    "t5": tiny_seq2seq,
    "bart": partial(tiny_seq2seq, architecture="bart"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: build(tmp_path_factory.mktemp(name)) for name, build in MODELS.items()}


def on_an_episode(backbone, method=None, **knobs):
    method = method or (SimpleShot if "embed" in backbone.spec.capabilities else Icl)
    support, queries = episode(backbone.spec.modalities[0])
    return run(prepare(method, backbone, **knobs), support, queries[:2])


def only_reads(hook):
    """Those of the FLOP formula, and the one that notes whether the output layer ran."""
    readers = (
        FlopMeter._product.__qualname__,
        "FlopMeter.__init__",
        ReadOut._note_output.__qualname__,
    )
    return getattr(hook, "__qualname__", "").startswith(readers)


def changes(backbone):
    """How its model differs from the one that transformers loads."""
    own = backbone.model_class(transformers.AutoConfig.from_pretrained(backbone.folder))
    fresh = own.from_pretrained(backbone.folder, dtype=backbone.dtype)
    fresh = fresh.encoder if fresh.config.model_type == "whisper" else fresh

    def state(module):
        plain = {k: v for k, v in vars(module).items() if k in ("forward", "inplace", "sparse")}
        weights = {k: (w.dtype, w.stride()) for k, w in module.named_parameters(recurse=False)}
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        attention = getattr(getattr(module, "config", None), "_attn_implementation", None)
        return type(module).__name__, plain, weights, all(map(only_reads, hooks)), attention

    return [
        name
        for name, module in backbone.model.named_modules()
        if "sentence_pooling" not in name and state(module) != state(fresh.get_submodule(name))
    ]


@pytest.mark.parametrize("name", MODELS)
def test_no_module_is_patched_and_results_agree(name, folders, monkeypatch):
    if torch.backends.mkldnn.is_available():  # as on a CPU with AVX-512
        monkeypatch.setattr(pretrained, "use_fastest_linears", kernels.use_onednn)
    fast = load(folders[name])
    expected = on_an_episode(fast)
    assert changes(fast)

    for owner, patch in (
        (flop_counter, "_intercept_products"),
        (transformers.AttentionInterface, "register"),
    ):
        monkeypatch.setattr(owner, patch, None)
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    plain, given = load(folders[name], fast_paths=False), []
    plain.first_stack().register_forward_pre_hook(
        lambda _, values, named: given.append((*values, *named.values())), with_kwargs=True
    )
    found = on_an_episode(plain)
    plain.first_stack()._forward_pre_hooks.popitem()

    assert changes(plain) == []
    assert "LRU_CACHE_CAPACITY" not in os.environ
    assert (plain.describe()["kernel"], plain.describe()["path"]) in (
        ("torch", "plain"),
        ("torch", "single"),
    )
    assert {len(inputs[0]) for inputs in given} == {1}
    assert all(part.ndim <= 2 for inputs in given for part in inputs[1:] if torch.is_tensor(part))
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_replies_agree(name, folders):
    fast, plain = (load(folders[name], fast_paths=on) for on in (True, False))
    assert plain.generate(QUERIES, 4) == fast.generate(QUERIES, 4)


@pytest.mark.parametrize(("name", "method"), [("bert", Finetune), ("llama", Lora), ("t5", Lora)])
def test_tuning_agrees(name, method, folders):
    fast, plain = (load(folders[name], fast_paths=on) for on in (True, False))
    expected, found = (on_an_episode(each, method, steps=2, lr=1e-3) for each in (fast, plain))
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
    assert found.artefacts["losses"] == pytest.approx(expected.artefacts["losses"], abs=1e-4)
    assert cost(plain, "params") == cost(fast, "params")
    if method is Finetune:  # which adds no module of its own
        assert changes(plain) == []


def test_at_half_precision_the_output_layer_stays_as_it_is_loaded(folders):
    plain = load(folders["llama"], precision="bf16", fast_paths=False)
    expected = on_an_episode(load(folders["llama"])).scores
    np.testing.assert_allclose(on_an_episode(plain).scores, expected, rtol=0.03)
    assert changes(plain) == []


@pytest.mark.parametrize("name", ["vit", "whisper", "llama", "bart"])
def test_flops_are_those_of_the_plain_passes(name, folders):
    plain = load(folders[name], fast_paths=False)
    if "embed" in plain.spec.capabilities:  # a spectrogram's products do not count
        work = partial(plain.encode, plain.prepare(episode(plain.spec.modalities[0])[1]))
    else:
        work = partial(plain.score, QUERIES[:1], [" lost card", " top up"])
    with plain.ledger.phase("infer"):
        expected = counted(work)
    assert cost(plain, "flops") == expected


def test_flops_are_unknown_where_counting_would_intercept_torch(folders):
    plain = load(folders["mixtral"], fast_paths=False)
    on_an_episode(plain, demos=0)
    assert (cost(plain, "flops"), plain.describe()["flop_estimator"]) == (None, None)
    assert cost(plain, "tokens") > 0


def test_a_joined_backbones_flops_are_unknown_if_one_parts_are(tmp_path):
    joined = load(f"conv4-28 + {tiny_encoder(tmp_path, 'deberta-v2')}", fast_paths=False)
    assert (joined.describe()["flop_estimator"], joined.describe()["path"]) == (None, "single")


def test_meta_learning_agrees_under_torchs_own_backward_pass(monkeypatch):
    """By the outer gradient, since Adam would blow up the rounding in its entries near 0."""
    support, queries = episode("image")
    gradients, scores = [], []

    def step(loop, index):
        gradients.append(torch.cat([weight.grad.flatten() for weight in loop._weights]))

    monkeypatch.setattr(OuterLoop, "step", step)
    for on in (True, False):
        method = prepare(Maml, load("conv4-28", fast_paths=on), meta_train={"episodes": 1})
        shape = Sampling(ways=2, shots=1, queries=1)
        method.load_artefact(prepare_on(method, support, sampling=shape))
        scores.append(run(method, support, queries).scores)
        assert (cost(method.backbone, "flops") is None) is not on
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_it_enters_keys_only_when_off_and_only_of_jobs_with_a_model(project, folders):
    def shards(backbone, **protocol):
        project.study |= {"methods": {"simpleshot": {"backbone": backbone}}, "protocol": protocol}
        return set(project.plan().shards)

    encoder = str(folders["bert"])
    assert shards(encoder, fast_paths=True) == shards(encoder)
    assert shards(encoder, fast_paths=False).isdisjoint(shards(encoder))
    assert shards("tfidf", fast_paths=False) == shards("tfidf")


def test_it_reaches_workers_trainings_and_exports_and_is_recorded(project, folders, monkeypatch):
    loaded, load_model = [], TorchBackbone.load
    monkeypatch.setattr(
        TorchBackbone, "load", lambda self: loaded.append(self.runtime) or load_model(self)
    )
    monkeypatch.chdir(project.folder)
    project.in_process = True
    project.task |= {"ways": 2, "shots": 1, "queries": 1, "episodes": 2}
    project.task["split"] = {"dev": 0.5}
    knobs = {"backbone": str(folders["bert"]), "steps": 1, "meta_train": {"episodes": 1}}
    project.study["methods"] = {"lora": knobs | {"start": "pretrained"}}
    project.study["protocol"]["fast_paths"] = False

    log = project.run_jobs()
    manifest = json.loads((project.results / "manifest.json").read_text())
    assert (set(log["status"]), set(log["fast_paths"])) == ({"ok"}, {False})
    assert manifest["protocol"]["fast_paths"] is False
    assert manifest["configs"][0]["backbone"]["path"] == "single"
    assert len(loaded) == 2  # the training and the shard

    exported(project, holdout=False)
    exporting = len(loaded)
    assert len(carbonbench.load("model").predict(QUERIES)) == len(QUERIES)
    assert len(loaded) > exporting
    assert not any(runtime.fast_paths for runtime in loaded)

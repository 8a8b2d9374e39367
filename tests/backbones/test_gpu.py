"""The paths for a GPU: on a real one if there is one, and otherwise on `fake_cuda`."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from model_bench import cost, episode, load, prepare, prepare_on, run
from tiny_media import tiny_audio_encoder, tiny_image_encoder, tiny_joined
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench import built_in
from carbonbench.core.errors import UserError
from carbonbench.episodes.settings import Sampling

IS_REAL = torch.cuda.is_available()
TOLERANCE = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05}
BACKBONES = {
    "text": ("text", tiny_encoder),
    "causal": ("text", tiny_lm),
    "seq2seq": ("text", tiny_seq2seq),
    "resnet": ("image", lambda path: tiny_image_encoder(path, "resnet")),
    "whisper": ("audio", tiny_audio_encoder),
    "joined": ("image_text", tiny_joined),
    "conv4": ("image", lambda _: "conv4-28"),
}
TUNED, ON_DEV = {"steps": 1, "lr": 1e-4}, {"episodes": 1, "lr": 1e-4}
QUICK = [
    ("lora", "text", TUNED),
    ("icl", "causal", {"calibration": "contextual"}),
    ("maml", "conv4", {"steps": 2, "meta_train": ON_DEV | {"jitter": 0.1, "turn_classes": True}}),
]
OTHERS = [
    ("simpleshot", "joined", {}),
    ("protonet", "text", {"meta_train": ON_DEV}),
    ("setfit", "text", {"steps": 2}),
    ("lora", "causal", TUNED | {"start": "meta", "meta_train": ON_DEV}),
    ("finetune", "causal", TUNED),
    ("finetune", "resnet", TUNED),
    ("adapter", "whisper", TUNED),
    ("ia3", "seq2seq", TUNED),
    ("bitfit", "seq2seq", TUNED),
    ("icl", "causal", {"decoding": "generate", "max_tokens": 3}),
    ("icl", "seq2seq", {"decoding": "generate", "max_tokens": 3}),
    ("prompt_score", "causal", {}),
]
CASES = [
    pytest.param(
        *case,
        precision,
        id=f"{case[0]} on {case[1]}, {precision}",
        marks=[] if case in QUICK and precision == "fp32" else [pytest.mark.slow],
    )
    for case in QUICK + OTHERS
    for precision in TOLERANCE
]


def drawn_on_the_cpu(tensor, low=0, high=1, generator=None):
    """Torch draws other numbers on a GPU, and both sides need the same starting adapter."""
    return tensor.copy_(low + (high - low) * torch.rand(tensor.shape))


@pytest.mark.parametrize(("name", "kind", "knobs", "precision"), CASES)
def test_a_gpu_gives_the_cpus_results(name, kind, knobs, precision, tmp_path, monkeypatch):
    modality, build = BACKBONES[kind]
    model, (support, queries) = build(tmp_path), episode(modality)
    monkeypatch.setattr(torch.Tensor, "uniform_", drawn_on_the_cpu)

    def outcome(device):
        backbone = load(model, device=device, precision=precision)
        backbone.rotate(angle=30, rank=4, layer=None, seed=0)
        method = prepare(built_in(name), backbone, **knobs)
        if method.dev_use(method.knobs):
            shape = Sampling(ways=3, shots=1, queries=1)
            method.load_artefact(prepare_on(method, support, sampling=shape))
        return run(method, support, queries), cost(backbone, "tokens"), backbone.describe()["path"]

    expected, *alike = outcome("cpu")
    with nullcontext() if IS_REAL else fake_cuda():
        found, *same = outcome("cuda")
    assert same == alike
    if expected.scores:
        tolerance = TOLERANCE[precision]
        np.testing.assert_allclose(found.scores, expected.scores, rtol=tolerance, atol=tolerance)
    elif precision == "fp32":
        assert found.artefacts["replies"] == expected.artefacts["replies"]
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.cudnn_sdp_enabled()


def test_the_stand_in_refuses_what_cuda_would():
    with fake_cuda():
        here, there = torch.ones(2), torch.ones(2, device="cuda")
        assert (there[torch.tensor([0])] * here.sum()).device.type == "cuda"
        assert (here.to(there) + there).cpu().numpy().tolist() == [2, 2]
        for mistake in (lambda: here + there, lambda: here[there.long()], (there * 2).numpy):
            with pytest.raises((RuntimeError, TypeError), match="on the GPU"):
                mistake()


def test_asking_for_a_missing_gpu_is_explained(tmp_path, monkeypatch):
    tiny_encoder(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="torch finds none"):
        load(tmp_path, device="cuda")

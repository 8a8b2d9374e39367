import numpy as np
import pytest
import torch
from model_bench import QUERIES, episode, load, prepare, run
from tiny_media import tiny_audio_encoder, tiny_image_encoder, tiny_joined
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq
from transformers import AutoModel, AutoTokenizer

from carbonbench.backbones.neural.rotation import PlaneRotation
from carbonbench.backbones.registry import check_rotation, resolve
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora
from carbonbench.methods.simpleshot import SimpleShot

ENCODERS = {
    "bert": ("text", tiny_encoder),
    "mpnet": ("text", lambda path: tiny_encoder(path, "mpnet")),
    "vit": ("image", tiny_image_encoder),
    "resnet": ("image", lambda path: tiny_image_encoder(path, "resnet")),
    "conv4": ("image", lambda _: "conv4"),
    "whisper": ("audio", tiny_audio_encoder),
    "wav2vec2": ("audio", lambda path: tiny_audio_encoder(path, "wav2vec2")),
    "joined": ("image_text", tiny_joined),
}


def matrix(angle, rank, seed=0, width=32):
    return PlaneRotation(angle, rank, seed, watch=lambda _: None)(torch.eye(width)).numpy()


def rotated(name, angle, layer=None):
    backbone = load(name)
    backbone.rotate(angle=angle, rank=8, layer=layer, seed=0)
    return backbone


def test_it_turns_a_subspace_of_that_rank_by_that_angle():
    turn = matrix(30, 6)
    np.testing.assert_allclose(turn @ turn.T, np.eye(32), atol=1e-6)
    angles = np.sort(np.degrees(np.abs(np.angle(np.linalg.eigvals(turn)))))
    np.testing.assert_allclose(angles, [0] * 26 + [30] * 6, atol=1e-3)


def test_severities_share_their_planes():
    np.testing.assert_allclose(matrix(20, 6) @ matrix(25, 6), matrix(45, 6), atol=1e-6)
    assert np.linalg.matrix_rank(matrix(30, 6) - matrix(30, 4), tol=1e-4) == 2
    assert np.abs(matrix(30, 6) - matrix(30, 6, seed=1)).max() > 0.1


def test_it_acts_between_the_named_block_and_the_next(tmp_path):
    model = AutoModel.from_pretrained(tiny_encoder(tmp_path, num_hidden_layers=4))
    ids = AutoTokenizer.from_pretrained(tmp_path)(QUERIES[0], return_tensors="pt")["input_ids"]
    with torch.no_grad():
        states = model(ids, output_hidden_states=True).hidden_states[2] @ torch.tensor(
            matrix(60, 8)
        )
        mean = model.encoder.layer[3](model.encoder.layer[2](states))[0].mean(0)
    for layer in (2, None):
        rows = rotated(tmp_path, 60, layer).embed(QUERIES[:1])
        np.testing.assert_allclose(rows[0], mean / mean.norm(), atol=1e-5)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_hidden_rotation_moves_scores_and_its_null_control_does_not(name, tmp_path):
    modality, build = ENCODERS[name]
    model, (support, queries) = build(tmp_path), episode(modality)
    plain, hidden, control = load(model), rotated(model, 90), rotated(model, 90, "output")

    def scores(backbone):
        return np.array(run(prepare(SimpleShot, backbone), support, queries).scores)

    assert np.abs(control.embed(queries) - plain.embed(queries)).max() > 1e-3
    np.testing.assert_allclose(scores(control), scores(plain), atol=2e-6)
    assert np.abs(scores(hidden) - scores(plain)).max() > 1e-4


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_language_model_is_rotated_alike_on_both_its_paths(architecture, tmp_path):
    folder = tiny_lm(tmp_path, architecture)

    def scores(backbone):
        return np.array(run(prepare(Icl, backbone, demos=3)).scores)

    plain, turned = scores(load(folder)), rotated(folder, 90)
    np.testing.assert_array_equal(scores(rotated(folder, 0)), plain)
    packed = scores(turned)
    assert np.abs(packed - plain).max() > 0.1
    turned.scorer.packed_tokens = 0
    np.testing.assert_allclose(scores(turned), packed, atol=1e-3)


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_a_sequence_to_sequence_model_is_rotated_in_its_encoder(architecture, tmp_path):
    plain, turned = load(tiny_seq2seq(tmp_path, architecture)), rotated(tmp_path, 90)
    ids = torch.tensor([[5, 6, 7]])
    states = [backbone.model.get_encoder()(ids).last_hidden_state for backbone in (plain, turned)]
    assert (states[0] - states[1]).abs().max() > 0.1
    together, alone = (turned.score(texts, [" lost card"]) for texts in (QUERIES, QUERIES[:1]))
    np.testing.assert_allclose(together[:1], alone, atol=1e-3)


def test_an_adapter_trains_through_a_rotation_and_leaves_it_alone(tmp_path):
    backbone = rotated(tiny_encoder(tmp_path), 90)
    before = backbone.embed(QUERIES)
    run(prepare(Lora, backbone, rank=2, steps=2, lr=0.01))
    first_block = dict(backbone.blocks()[0].named_parameters())
    assert all(weight.any() for name, weight in first_block.items() if "lora_B" in name)
    backbone.begin_episode(episode("text")[0])
    np.testing.assert_allclose(backbone.embed(QUERIES), before, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "rank", "layer", "message"),
    [
        (lambda _: "tfidf", 2, None, "no hidden layer"),
        (lambda path: tiny_encoder(path, "albert", embedding_size=16), 2, None, "no hidden layer"),
        (tiny_lm, 2, "output", "gives no embeddings"),
        (lambda _: "conv4", 2, 5, "no layer 5"),
        (lambda _: "conv4", 2, 0, "no layer 0"),
        (lambda _: "conv4", 3, 1, "at rank 3"),
        (lambda path: tiny_image_encoder(path, "resnet"), 24, 1, "Layer 1 .* at rank 24"),
        (lambda path: f"conv4 + {tiny_encoder(path)}", 64, None, "at rank 64"),
    ],
)
def test_a_rotation_with_no_room_is_refused_before_loading(build, rank, layer, message, tmp_path):
    spec = resolve(str(build(tmp_path / "model")), Store(tmp_path / "store"))
    with pytest.raises(UserError, match=message):
        check_rotation(spec, rank, layer)

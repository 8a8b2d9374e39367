"""Encoders of images, audio, images with text and numeric features."""

import numpy as np
import pytest
import torch
import transformers
from model_bench import cost, episode, load
from PIL import Image
from references import mean_embeddings
from tiny_media import (
    AUDIO_MODELS,
    IMAGE_MODELS,
    clips,
    images,
    tiny_audio_encoder,
    tiny_image_encoder,
    tiny_joined,
    tone,
)
from torch.nn.functional import normalize

from carbonbench.backbones.files import model_files
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio


@torch.no_grad()
def plain_image_vectors(name, pictures):
    """Each image alone, through an untouched model."""
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    model = transformers.AutoModel.from_pretrained(name)
    outputs = [model(**processor(picture, return_tensors="pt")) for picture in pictures]
    rows = [
        o.pooler_output.flatten() if o.last_hidden_state.ndim == 4 else o.last_hidden_state[0, 0]
        for o in outputs
    ]
    return normalize(torch.stack(rows)).numpy()


@torch.no_grad()
def plain_frames(name, sounds):
    """Each clip alone, through an untouched model: the states of the frames that hold sound."""
    processor = transformers.AutoFeatureExtractor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    for samples in sounds:
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
        if model.config.model_type == "whisper":
            yield model.encoder(**inputs).last_hidden_state[0, : -(-len(samples) // 320)]
        else:
            yield model(**inputs).last_hidden_state[0]


def billed(backbone, inputs):
    backbone.ledger.reset()
    with backbone.ledger.phase("infer"):
        return backbone.embed(inputs)


def assert_audio_is_plain(name, sounds):
    backbone = load(name)
    frames = list(plain_frames(name, [sound.samples for sound in sounds]))
    expected = normalize(torch.stack([states.mean(0) for states in frames]))
    np.testing.assert_allclose(billed(backbone, sounds), expected, atol=1e-5)
    assert cost(backbone, "tokens") == sum(map(len, frames))


def test_every_accepted_architecture_is_tested():
    assert {*model_files.CLASS_TOKEN_MODELS, *model_files.CONVOLUTIONAL_MODELS} == set(IMAGE_MODELS)
    assert set(model_files.AUDIO_MODELS) == set(AUDIO_MODELS)


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_images_embed_as_in_the_plain_model_one_at_a_time(name, tmp_path):
    backbone = load(tiny_image_encoder(tmp_path, name))
    expected = plain_image_vectors(tmp_path, images(5))
    np.testing.assert_allclose(billed(backbone, images(5)), expected, atol=1e-5)
    beside_patches = {"vit": 1, "dinov2": 1, "deit": 2, "dinov2_with_registers": 5}.get(name, 0)
    assert cost(backbone, "tokens") == 5 * (16 + beside_patches)
    assert cost(backbone, "forward_passes") == 1


@pytest.mark.parametrize("name", AUDIO_MODELS)
def test_clips_embed_as_in_the_plain_model_one_at_a_time(name, tmp_path):
    assert_audio_is_plain(tiny_audio_encoder(tmp_path, name), [*clips(5), tone(300, 0.3013)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("facebook/dinov2-small", 257),
        ("google/vit-base-patch16-224", 197),
        ("microsoft/resnet-50", 196),
    ],
)
def test_pretrained_image_encoders_equal_the_plain_model(name, tokens):
    backbone = load(name)
    expected = plain_image_vectors(name, images(2))
    np.testing.assert_allclose(billed(backbone, images(2)), expected, atol=1e-5)
    assert cost(backbone, "tokens") == 2 * tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_pretrained_audio_encoders_equal_the_plain_model(name):
    assert_audio_is_plain(name, clips(2))


@pytest.mark.parametrize("name", ["whisper", "wav2vec2"])
def test_any_sample_rate_and_any_length_is_heard(name, tmp_path):
    backbone = load(tiny_audio_encoder(tmp_path, name))
    rates = [16000, 8000, 22050, 44100, 48000, 44101]
    rows = backbone.embed([*(tone(440, 0.6, rate) for rate in rates), tone(880, 0.6)])
    distances = np.linalg.norm(rows[1:] - rows[0], axis=1)
    assert distances[:-1].max() < 0.1 * distances[-1]

    short = [Audio(np.zeros(count, np.float32), 44100) for count in (0, 1, 900)]
    np.testing.assert_allclose(np.linalg.norm(backbone.embed(short), axis=1), 1, atol=1e-5)


def test_a_clip_longer_than_the_window_is_heard_whole(tmp_path):
    backbone = load(tiny_audio_encoder(tmp_path))
    thirds = [tone(hertz, 0.8).samples for hertz in (300, 900, 2000)]
    expected = normalize(torch.cat([*plain_frames(tmp_path, thirds)]).mean(0, keepdim=True))
    whole = Audio(np.concatenate(thirds), 16000)
    np.testing.assert_allclose(billed(backbone, [whole]), expected, atol=1e-5)
    assert cost(backbone, "tokens") == 120


@pytest.mark.parametrize("name", ["dinov2", "vit", "resnet", "conv4"])
def test_an_image_of_any_shape_embeds_by_its_content(name, tmp_path):
    backbone = load(name if name == "conv4" else tiny_image_encoder(tmp_path, name))
    sizes = [(50, 50), (1, 1), (3, 3), (40, 3), (3, 40), (1, 200_000), (200_000, 1)]
    rows = backbone.embed([Image.new("RGB", size, (200, 30, 90)) for size in sizes])
    np.testing.assert_allclose(rows, rows[[0] * len(rows)], atol=1e-5)


def test_a_recipe_that_leaves_sizes_unequal_is_refused(tmp_path):
    tiny_image_encoder(tmp_path, "dinov2")
    transformers.BitImageProcessorPil(do_center_crop=False).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="images of different sizes"):
        load(tmp_path)


def test_joined_cosines_are_the_mean_of_the_parts(tmp_path):
    backbone = load(tiny_joined(tmp_path))
    pairs = episode("image_text")[0].inputs
    seen = plain_image_vectors(tmp_path / "image", [pair.image for pair in pairs])
    read = mean_embeddings(tmp_path / "text", [pair.text for pair in pairs])
    rows = backbone.embed(pairs)
    np.testing.assert_allclose(rows @ rows.T, (seen @ seen.T + read @ read.T) / 2, atol=1e-5)


def test_identity_keeps_each_rows_direction():
    rows = load("identity").embed([(3, 4), (-3e200, 4e200), (0, 1e-200), (0, 0)])
    np.testing.assert_allclose(rows, [[0.6, 0.8, 0], [-0.6, 0.8, 0], [0, 1, 0], [0, 0, 1]])


BACKBONES = {
    "dinov2": ("image", lambda path: tiny_image_encoder(path, "dinov2")),
    "resnet": ("image", lambda path: tiny_image_encoder(path, "resnet")),
    "conv4": ("image", lambda _: "conv4"),
    "whisper": ("audio", tiny_audio_encoder),
    "wav2vec2": ("audio", lambda path: tiny_audio_encoder(path, "wav2vec2")),
    "joined": ("image_text", tiny_joined),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_half_precision_stays_close_and_wrong_inputs_are_named(name, tmp_path):
    modality, build = BACKBONES[name]
    model, queries = build(tmp_path), episode(modality)[1]
    backbone = load(model, precision="bf16")
    rows = backbone.embed(queries)
    assert rows.dtype == np.float32
    assert (rows * load(model).embed(queries)).sum(1).min() > 0.99
    with pytest.raises(TypeError, match="must be a list of one or more"):
        backbone.embed(["a text"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", BACKBONES)
def test_a_gpu_gives_the_cpus_rotated_embeddings(name, precision, tmp_path):
    modality, build = BACKBONES[name]
    model, rows = build(tmp_path), []
    for backbone in (load(model), load(model, device="cuda", precision=precision)):
        backbone.rotate(angle=30, rank=4, layer=None, seed=0)
        rows.append(backbone.embed(episode(modality)[1]))
    assert (rows[0] * rows[1]).sum(1).min() > 0.99

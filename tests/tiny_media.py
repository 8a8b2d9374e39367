"""Tiny random encoders of images and audio, and inputs for them. All is seeded."""

from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PIL import Image
from tiny_models import SIZES, redraw, tiny_encoder

from carbonbench.core.inputs import Audio, ImageText

_PATCHES = SIZES | {"image_size": 32, "patch_size": 8}
_STAGES = {"depths": [1, 2, 1], "hidden_sizes": [16, 24, 32]}
_CROP = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
_SQUASH = {"size": {"height": 32, "width": 32}}
_SCALE = {"size": {"shortest_edge": 64}}
# The model's settings, its image processor, and the processor's settings.
IMAGE_MODELS = {
    "vit": (_PATCHES, "ViT", _SQUASH),
    "deit": (_PATCHES, "DeiT", _CROP | _SQUASH),
    "dinov2": (_PATCHES | {"image_size": 48}, "Bit", _CROP),
    "dinov2_with_registers": (_PATCHES, "Bit", _CROP),
    "resnet": (_STAGES | {"embedding_size": 8}, "ConvNext", _SCALE),
    "regnet": (_STAGES | {"embedding_size": 8, "groups_width": 8}, "ConvNext", _SCALE),
    "convnext": (_STAGES | {"num_stages": 3, "layer_scale_init_value": 1.0}, "ConvNext", _SCALE),
    "convnextv2": (_STAGES | {"num_stages": 3}, "ConvNext", _SCALE),
}
_WAVES = SIZES | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8}
_SPECTRA = {
    "d_model": 32,
    "max_source_positions": 50,
    "num_mel_bins": 20,
    **dict.fromkeys(["encoder_layers", "encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "vocab_size"], 48),
    **dict.fromkeys(["decoder_layers", "pad_token_id", "bos_token_id", "eos_token_id"], 1),
}
AUDIO_MODELS = {
    "whisper": (_SPECTRA, "Whisper", {"chunk_length": 1, "feature_size": 20}),
    "wav2vec2": (_WAVES, "Wav2Vec2", {}),
    "hubert": (_WAVES, "Wav2Vec2", {}),
}


def tiny_image_encoder(path, architecture="vit") -> Path:
    config, processor, settings = IMAGE_MODELS[architecture]
    return _save(path, architecture, config, f"{processor}ImageProcessorPil", settings)


def tiny_audio_encoder(path, architecture="whisper") -> Path:
    """Its Whisper reads one second at a time."""
    config, processor, settings = AUDIO_MODELS[architecture]
    return _save(path, architecture, config, f"{processor}FeatureExtractor", settings)


def tiny_two_towers(path, architecture="clip") -> Path:
    """Each letter is a token. CLIP's tokenizer class serves both, as SigLIP's needs a training."""
    import transformers

    marks = ["<|startoftext|>", "<|endoftext|>"]
    letters = [letter + end for letter in ascii_lowercase + "." for end in ("", "</w>")]
    vocabulary = {token: number for number, token in enumerate(letters + marks)}
    inputs = ["input_ids", "attention_mask"] if architecture == "clip" else ["input_ids"]
    transformers.CLIPTokenizer(vocabulary, [], model_input_names=inputs).save_pretrained(path)
    ids = {"bos_token_id": len(letters), "eos_token_id": len(letters) + 1, "pad_token_id": 0}
    text = SIZES | ids | {"vocab_size": len(vocabulary), "max_position_embeddings": 40}
    config = {"text_config": text, "vision_config": _PATCHES, "projection_dim": 16}
    processor, settings = ("CLIP", _CROP) if architecture == "clip" else ("Siglip", _SQUASH)
    return _save(path, architecture, config, f"{processor}ImageProcessorPil", settings)


def tiny_joined(path) -> str:
    return f"{tiny_image_encoder(path / 'image')} + {tiny_encoder(path / 'text')}"


def _save(path, architecture, config, processor, settings) -> Path:
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.for_model(architecture, **config)
    redraw(transformers.AutoModel.from_config(config)).save_pretrained(path)
    getattr(transformers, processor)(**settings).save_pretrained(path)
    return Path(path)


def images(count):
    """Of different sizes. Each pair in turn is two noisy views of one pattern."""
    generator = np.random.default_rng(0)
    patterns = generator.uniform(0, 200, (3, 4, 4, 3))
    views = [patterns[n // 2 % 3] + generator.uniform(0, 55, (4, 4, 3)) for n in range(count)]
    return [
        Image.fromarray(view.astype(np.uint8)).resize((40 + 7 * n, 70 - 3 * n))
        for n, view in enumerate(views)
    ]


def tone(hertz, seconds, rate=16000):
    times = np.arange(round(seconds * rate)) / rate
    return Audio(np.float32(0.5 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))), rate)


def clips(count):
    """Tones of three lengths. Each pair in turn is close in pitch."""
    return [tone(400 * (1 + n // 2 % 3) + 10 * n, 0.3 + 0.2 * (n % 3)) for n in range(count)]


def inputs_for(modality, texts):
    """As many inputs of this modality as there are texts."""
    count = len(texts)
    return {
        "text": lambda: list(texts),
        "features": lambda: [(n // 2 % 3, 1.0, -0.1 * n) for n in range(count)],
        "image": lambda: images(count),
        "audio": lambda: clips(count),
        "image_text": lambda: list(map(ImageText, images(count), texts)),
    }[modality]()

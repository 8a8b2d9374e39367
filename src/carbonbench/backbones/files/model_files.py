"""What a model's files say about it, read without torch or transformers."""

import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from carbonbench.backbones.kinds import AUDIO_MODELS, CLASS_TOKEN_MODELS, CONVOLUTIONAL_MODELS
from carbonbench.core.errors import UserError, listed
from carbonbench.core.hashing import digest, file_sha256
from carbonbench.core.store import Store

# Sentence-transformers keeps each module in a folder such as `1_Pooling`.
_MODULE = r"(\d+_\w+/)?"
_SETTINGS = re.compile(
    rf"{_MODULE}config\.json|modules\.json|config_sentence_transformers\.json"
    r"|(pre)?processor_config\.json"
    r"|sentence_[\w-]+_config\.json|(model\.safetensors|pytorch_model\.bin)\.index\.json"
)
_VOCABULARY = re.compile(r"(tokenizer|tekken)\.json|vocab\.\w+|[\w.-]+\.(model|spm|tiktoken)")
_TOKENIZER = re.compile(
    r"(tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|merges\.txt|bpe\.codes|chat_template\.(jinja|json)"
)
_WEIGHTS = (
    re.compile(rf"{_MODULE}model([-.][\w.-]*\d+-of-\d+)?\.safetensors"),
    re.compile(rf"{_MODULE}pytorch_model(-\d+-of-\d+)?\.bin"),
)
PROCESSORS_TEMPLATE = "chat_template.json"  # which a tokenizer does not read
_PROCESSORS = {"preprocessor_config.json", "processor_config.json"}
_MEDIA_KINDS = dict.fromkeys(CLASS_TOKEN_MODELS + CONVOLUTIONAL_MODELS, "image_encoder")
_MEDIA_KINDS |= dict.fromkeys(AUDIO_MODELS, "audio_encoder")
# The names that architectures give these sizes.
_DEPTH = ("encoder_layers", "num_hidden_layers", "num_layers", "n_layers", "n_layer")
_WIDTH = ("hidden_size", "d_model", "n_embd", "n_embed", "dim")


def files_in(folder: Path) -> list[str]:
    paths = [*folder.glob("*"), *folder.glob("[0-9]*_*/*")]
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def is_settings(file: str) -> bool:
    return bool(_SETTINGS.fullmatch(file))


def weight_files(listing: list[str]) -> list[str]:
    """In each folder, the safetensors if there are any, or else the older format."""
    safe, pickled = ([file for file in listing if form.fullmatch(file)] for form in _WEIGHTS)
    covered = {Path(file).parent for file in safe}
    return safe + [file for file in pickled if Path(file).parent not in covered]


def needed_files(name: str, kind: str, folder: Path, listing: list[str]) -> list[str]:
    """The files that decide the model's outputs. Read-mes and exports to other runtimes do not."""
    weights = weight_files(listing)
    if all("/" in file for file in weights):
        raise UserError(
            f"'{name}' has no weights (model.safetensors or pytorch_model.bin).",
            "Save the whole model with `save_pretrained`, or download it again.",
        )
    index = "model.safetensors" if weights[-1].endswith("safetensors") else "pytorch_model.bin"
    if f"{index}.index.json" in listing:
        shards = read_json(folder / f"{index}.index.json").get("weight_map", {}).values()
        if missing := sorted(set(shards) - set(listing)):
            raise UserError(f"'{name}' lacks {listed(missing)}.", "Download the model again.")
    if kind in _MEDIA_KINDS.values():
        if not _PROCESSORS & set(listing):
            raise UserError(
                f"'{name}' has no preprocessor_config.json, which says how to prepare its inputs.",
                "Save its image processor or feature extractor beside it with `save_pretrained`.",
            )
        return sorted([*weights, *filter(is_settings, listing)])
    if not any(map(_VOCABULARY.fullmatch, listing)):
        raise UserError(
            f"'{name}' has no tokenizer.", "Save the tokenizer beside it with `save_pretrained`."
        )
    small = (_SETTINGS, _VOCABULARY, _TOKENIZER)
    return sorted(weights + [file for file in listing if any(p.fullmatch(file) for p in small)])


def read_kind(name: str, folder: Path, listing: list[str]) -> str:
    if "config.json" not in listing:
        raise UserError(
            f"'{name}' has no config.json.", "Give a folder that `save_pretrained` wrote."
        )
    config = read_json(folder / "config.json")
    model_type = config.get("model_type")
    architecture = (config.get("architectures") or [""])[0]
    if not model_type or ("auto_map" in config and not _in_transformers(model_type)):
        raise UserError(
            f"'{name}' is not of an architecture that transformers ships.",
            "Choose another model: code that comes with a model is never run.",
        )
    if model_type in _MEDIA_KINDS:
        return _MEDIA_KINDS[model_type]
    if re.search(r"ForCausalLM$|(?<!With)(?<!XLNet)LMHeadModel$", architecture):
        return "text_encoder" if "modules.json" in listing else "causal_lm"
    if _holds_a_causal_model(config, architecture) and "modules.json" not in listing:
        return "causal_lm"
    if "vocab_size" not in config or _PROCESSORS & set(listing):
        raise UserError(
            f"'{name}' is not a text-only model, and there is no recipe for its architecture "
            f"({model_type}).",
            "For text, choose a text encoder or a language model. For images or audio, choose one "
            f"of {', '.join(_MEDIA_KINDS)}.",
        )
    if config.get("is_encoder_decoder") and not architecture.endswith("EncoderModel"):
        return "seq2seq_lm"
    return "text_encoder"


def _holds_a_causal_model(config: dict[str, Any], architecture: str) -> bool:
    """As Gemma 3 does, beside a tower for images. Older checkpoints have no `text_config`."""
    text = config.get("text_config") or config
    has_tower = "vision_config" in config or "audio_config" in config
    two_stacks = config.get("is_encoder_decoder") or text.get("is_encoder_decoder")
    return has_tower and architecture.endswith("ForConditionalGeneration") and not two_stacks


def read_widths(folder: Path) -> list[int]:
    """The width of each block's output. Empty where the blocks cannot be told apart."""
    config = read_json(folder / "config.json")
    config = config.get("text_config") or config
    if config.get("model_type") in CONVOLUTIONAL_MODELS:
        return config.get("hidden_sizes") or []
    depth, width = (next(filter(None, map(config.get, keys)), 0) for keys in (_DEPTH, _WIDTH))
    shares_its_blocks = "num_hidden_groups" in config  # as ALBERT does
    return [] if shares_its_blocks or not isinstance(depth, int) or not width else [width] * depth


def _in_transformers(model_type: str) -> bool:
    package = importlib.util.find_spec("transformers")
    assert package and package.origin
    return (Path(package.origin).parent / "models" / model_type.replace("-", "_")).is_dir()


def read_json(path: Path, shape: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        content = None
    if not isinstance(content, shape):
        raise UserError(
            f"The model's file {path} is missing or damaged.", "Save or download the model again."
        )
    return content


def content_hash(folder: Path, files: list[str], store: Store) -> str:
    """A file is read again only when its size or time stamps have changed."""
    address = f"models/folders/{digest(str(folder.resolve()))}"
    remembered = store.recall(address) or {}
    known = {}
    for file in files:
        status = (folder / file).stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        old_stamp, old_hash = remembered.get(file, (None, None))
        known[file] = [stamp, old_hash if stamp == old_stamp else file_sha256(folder / file)]
    if known != remembered:
        store.write(address, known)
    return digest({file: sha256 for file, (_, sha256) in known.items()})

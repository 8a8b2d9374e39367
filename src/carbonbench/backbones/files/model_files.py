"""What a model's files say about it, read without torch or transformers."""

import importlib.util
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from carbonbench.core.errors import UserError, listed
from carbonbench.core.hashing import digest, file_sha256
from carbonbench.core.store import Store

# The architectures of other modalities, by `model_type`. Each needs a recipe and a token rule.
CLASS_TOKEN_MODELS = ("deit", "dinov2", "dinov2_with_registers", "vit")
CONVOLUTIONAL_MODELS = ("convnext", "convnextv2", "regnet", "resnet")
TWO_TOWER_MODELS = ("clip", "siglip")
AUDIO_MODELS = ("hubert", "wav2vec2", "whisper")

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
_STATIC = re.compile(rf"{_MODULE}(model\.safetensors|tokenizer\.json)")
PROCESSORS_TEMPLATE = "chat_template.json"  # which a tokenizer does not read
_PROCESSORS = {"preprocessor_config.json", "processor_config.json"}
_CAUSAL = re.compile(r"ForCausalLM$|(?<!With)(?<!XLNet)LMHeadModel$")
# The names that architectures give these sizes.
_DEPTH = ("encoder_layers", "num_hidden_layers", "num_layers", "n_layers", "n_layer")
_WIDTH = ("hidden_size", "d_model", "n_embd", "n_embed", "dim")


@dataclass(frozen=True)
class ModelFiles:
    """A model's folder, or its place on the hub. `folder` holds at least its small files."""

    name: str
    folder: Path
    listing: list[str]

    @cached_property
    def config(self) -> dict[str, Any]:
        if "config.json" not in self.listing:
            raise UserError(
                f"'{self.name}' has no config.json.", "Give a folder that `save_pretrained` wrote."
            )
        return read_json(self.folder / "config.json")

    @property
    def model_type(self) -> str:
        return self.config.get("model_type") or ""

    @property
    def architecture(self) -> str:
        return (self.config.get("architectures") or [""])[0]

    def is_image_encoder(self) -> bool:
        return self.model_type in CLASS_TOKEN_MODELS + CONVOLUTIONAL_MODELS

    def has_two_towers(self) -> bool:
        return self.model_type in TWO_TOWER_MODELS

    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    def is_audio_encoder(self) -> bool:
        return self.model_type in AUDIO_MODELS

    def is_text_model(self) -> bool:
        text_only = "vocab_size" in self.config and not _PROCESSORS & set(self.listing)
        return self._is_in_transformers() and (text_only or bool(_CAUSAL.search(self.architecture)))

    def is_seq2seq_lm(self) -> bool:
        one_stack = self.architecture.endswith("EncoderModel") or _CAUSAL.search(self.architecture)
        return (
            self.is_text_model() and self.config.get("is_encoder_decoder", False) and not one_stack
        )

    def is_causal_lm(self) -> bool:
        """With sentence-transformers' files, it is an encoder."""
        is_causal = bool(_CAUSAL.search(self.architecture)) or self._holds_a_causal_model()
        return self._is_in_transformers() and is_causal and "modules.json" not in self.listing

    def is_static(self) -> bool:
        """Older models of model2vec list no modules."""
        if "modules.json" not in self.listing:
            return self.model_type == "model2vec"
        first = read_json(self.folder / "modules.json", list)[:1]
        return any(module["type"].endswith(".StaticEmbedding") for module in first)

    def refusal(self) -> UserError:
        """Why no kind recognises it."""
        if not self._is_in_transformers():
            return UserError(
                f"'{self.name}' is not of an architecture that transformers ships.",
                "Choose another model, or load it in a plug-in: code that comes with a model is "
                "never run.",
            )
        known = CLASS_TOKEN_MODELS + CONVOLUTIONAL_MODELS + TWO_TOWER_MODELS + AUDIO_MODELS
        return UserError(
            f"'{self.name}' is not a text-only model, and there is no recipe for its architecture "
            f"({self.model_type}).",
            "For text, choose a text encoder or a language model. For images or audio, choose one "
            f"of {', '.join(known)}, or a timm model. A plug-in can load any other.",
        )

    def weights_and_settings(self) -> list[str]:
        """Read-mes and exports to other runtimes decide no output, and are left out."""
        weights = weight_files(self.listing)
        if all("/" in file for file in weights):
            raise UserError(
                f"'{self.name}' has no weights (model.safetensors or pytorch_model.bin).",
                "Save the whole model with `save_pretrained`, or download it again.",
            )
        index = "model.safetensors" if weights[-1].endswith("safetensors") else "pytorch_model.bin"
        if f"{index}.index.json" in self.listing:
            shards = read_json(self.folder / f"{index}.index.json").get("weight_map", {}).values()
            if missing := sorted(set(shards) - set(self.listing)):
                cause = f"'{self.name}' lacks {listed(missing)}."
                raise UserError(cause, "Download the model again.")
        return sorted([*weights, *filter(is_settings, self.listing)])

    def with_processor(self) -> list[str]:
        files = self.weights_and_settings()
        if not _PROCESSORS & set(self.listing):
            raise UserError(
                f"'{self.name}' has no preprocessor_config.json, which says how to prepare its "
                "inputs.",
                "Save its image processor or feature extractor beside it with `save_pretrained`.",
            )
        return files

    def with_tokenizer(self) -> list[str]:
        files = self.weights_and_settings()
        if not (vocabulary := [*filter(_VOCABULARY.fullmatch, self.listing)]):
            raise UserError(
                f"'{self.name}' has no tokenizer.",
                "Save the tokenizer beside it with `save_pretrained`.",
            )
        return sorted([*files, *vocabulary, *filter(_TOKENIZER.fullmatch, self.listing)])

    def with_processor_and_tokenizer(self) -> list[str]:
        return sorted({*self.with_processor(), *self.with_tokenizer()})

    def with_vectors(self) -> list[str]:
        """A static model's. Torch's older format could not be read without torch."""
        files = [*filter(_STATIC.fullmatch, self.listing)]
        if missing := {"model.safetensors", "tokenizer.json"} - {Path(own).name for own in files}:
            cause = f"'{self.name}' lacks {listed(sorted(missing))}."
            raise UserError(cause, "Save the static model again with `save_pretrained`.")
        return sorted([*files, *filter(is_settings, self.listing)])

    def widths(self) -> list[int]:
        """The width of each block's output. Empty where the blocks cannot be told apart."""
        if self.is_static() or self.is_timm():
            return []
        config = self.config.get("text_config") or self.config
        if self.has_two_towers():  # A config leaves out what is at the base models' size.
            base = {"num_hidden_layers": 12, "hidden_size": 768}
            config = base | (self.config.get("vision_config") or {})
        if config.get("model_type") in CONVOLUTIONAL_MODELS:
            return config.get("hidden_sizes") or []
        depth, width = (next(filter(None, map(config.get, keys)), 0) for keys in (_DEPTH, _WIDTH))
        shares_blocks = "num_hidden_groups" in config  # as ALBERT does
        return [] if shares_blocks or not isinstance(depth, int) or not width else [width] * depth

    def _holds_a_causal_model(self) -> bool:
        """As Gemma 3 does, beside a tower for images. Older checkpoints have no `text_config`."""
        config, text = self.config, self.config.get("text_config") or self.config
        has_tower = "vision_config" in config or "audio_config" in config
        two_stacks = config.get("is_encoder_decoder") or text.get("is_encoder_decoder")
        generates = self.architecture.endswith("ForConditionalGeneration")
        return has_tower and generates and not two_stacks

    def _is_in_transformers(self) -> bool:
        if not self.model_type or "auto_map" not in self.config:
            return bool(self.model_type)
        package = importlib.util.find_spec("transformers")
        assert package and package.origin
        return (Path(package.origin).parent / "models" / self.model_type.replace("-", "_")).is_dir()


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

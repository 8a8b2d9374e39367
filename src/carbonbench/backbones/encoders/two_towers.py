"""CLIP and SigLIP: an encoder of images, beside one that puts texts in the same space."""

import json
from collections.abc import Iterable
from typing import Any, final

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from carbonbench.backbones.base import as_texts
from carbonbench.backbones.batching import runs
from carbonbench.backbones.capabilities import Description, Matrix
from carbonbench.backbones.encoders.pixels import BATCH_TOKENS, PixelEncoder, processed
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.pretrained import LOCAL, Pretrained


@final
class TwoTowers(Pretrained, PixelEncoder):
    """Its `model` is the images' tower, so that is all that a method tunes or a shift rotates."""

    def load(self) -> None:
        super().load()
        self.meter.watch(self._image_projection)
        self._text_meter = FlopMeter(self._text, intercepts=self.runtime.fast_paths)
        self._text_meter.watch(self._text_projection)

    def read_processor(self) -> None:
        named = get_tokenizer_config(self.folder, local_files_only=True).get("tokenizer_class")
        if named == "SiglipTokenizer" and (self.folder / "tokenizer.json").exists():
            # That class needs sentencepiece, and its makers publish this file for doing without.
            self.tokenizer = transformers.TokenizersBackend.from_pretrained(self.folder, **LOCAL)
        else:
            super().read_processor()
        self.processor = transformers.AutoImageProcessor.from_pretrained(
            self.folder, backend="pil", **LOCAL
        )

    def trim_model(self) -> None:
        both = self.model
        self.model, self._text = both.vision_model, both.text_model
        self._is_clip = both.config.model_type == "clip"
        self._image_projection = both.visual_projection if self._is_clip else nn.Identity()
        self._text_projection = both.text_projection if self._is_clip else nn.Identity()

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        """Of images, or of texts."""
        given = inputs if isinstance(inputs, str) else list(inputs)
        if not (given and isinstance(given[0], str)):
            return super().embed(given, unit)
        texts, longest = as_texts(given, "texts"), self._text.config.max_position_embeddings
        with self.ledger.span("embedding"), torch.no_grad():
            batches = runs(texts, lambda _: longest, self.pass_tokens(BATCH_TOKENS))
            rows = torch.cat([self._read_texts(batch, longest) for batch in batches]).float()
            return (functional.normalize(rows, dim=-1) if unit else rows).cpu().numpy()

    def _read_texts(self, texts: list[str], longest: int) -> Tensor:
        # SigLIP was trained on lower case at one length, and reads the last place of that.
        batch = self.tokenizer(
            texts if self._is_clip else [text.lower() for text in texts],
            padding=True if self._is_clip else "max_length",
            truncation=True,
            max_length=longest,
            return_token_type_ids=False,
            return_tensors="pt",
        ).to(self.device)
        rows = self._text_projection(self._text(**batch).pooler_output)
        count, length = batch["input_ids"].shape
        self._text_meter.attention(count * length**2)
        tokens = int(batch["attention_mask"].sum()) if "attention_mask" in batch else count * length
        self.ledger.count(
            tokens=tokens, tokens_stateless=tokens, flops=self._text_meter.take(), forward_passes=1
        )
        return rows

    def pixels(self, image: Image.Image) -> Tensor:
        return processed(image, self.processor)

    def size(self, prepared: Tensor) -> int:
        return self.model.embeddings.num_positions

    def vectors(self, batch: Tensor) -> Tensor:
        return self._image_projection(self.model(pixel_values=batch).pooler_output)

    def rate_kinds(self) -> list[str]:
        return ["image_encoder"]

    def token_rule(self) -> str:
        patch = self.model.config.patch_size
        return f"patches of {patch} x {patch} pixels + {super().token_rule()}"

    def describe(self) -> Description:
        recipe = json.loads(self.processor.to_json_string()) | {"pooling": "its own projection"}
        return super().describe() | {"recipe": recipe}

"""Pretrained encoders of images: vision transformers and convolutional networks."""

import json
from typing import final

import torch
import transformers
from PIL import Image
from torch import Tensor

from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.encoders.last_block import LastBlock
from carbonbench.backbones.encoders.pixels import NOMINAL_RULE, PixelEncoder, processed
from carbonbench.backbones.files.model_files import CLASS_TOKEN_MODELS
from carbonbench.backbones.neural.pretrained import LOCAL, Pretrained
from carbonbench.core.errors import UserError

# Tokens beside the patches and any registers.
_LEADING_TOKENS = {"deit": 2}


@final
class ImageEncoder(Pretrained, PixelEncoder):
    unread_weights = ("pooler", "mask_token")
    vouches_for_formula = True

    def read_processor(self) -> None:
        # Torchvision, where it is installed, would give slightly other pixels.
        self.processor = transformers.AutoImageProcessor.from_pretrained(
            self.folder, backend="pil", **LOCAL
        )
        shapes = {self.pixels(Image.new("RGB", size)).shape for size in ((48, 32), (32, 48))}
        if len(shapes) > 1:
            raise UserError(
                f"The image processor of '{self.name}' gives images of different sizes.",
                "In its preprocessor_config.json, set a height and a width, or a centre crop.",
            )

    def trim_model(self) -> None:
        self._has_class_token = self.model.config.model_type in CLASS_TOKEN_MODELS
        if self._has_class_token:
            self.model.pooler = None

    def patch_model(self) -> None:
        if self._has_class_token:
            LastBlock(self.blocks()[-1], self.model.config.model_type)
        else:
            self.model.to(memory_format=self.layout)
            for layer in self.model.modules():
                if isinstance(layer, torch.nn.ReLU):
                    layer.inplace = True

    def pixels(self, image: Image.Image) -> Tensor:
        return processed(image, self.processor)

    def size(self, prepared: Tensor) -> int:
        if not self._has_class_token:
            return super().size(prepared)
        patch = self.model.config.patch_size
        return (prepared.shape[1] // patch) * (prepared.shape[2] // patch) + self._leading_tokens

    def vectors(self, batch: Tensor) -> Tensor:
        output = self.model(pixel_values=batch)
        if not self._has_class_token:
            return output.pooler_output.flatten(1)
        states, tokens = output.last_hidden_state, self.size(batch[0])
        keys, unread = len(batch) * tokens, tokens - states.shape[1]  # by the last block
        self.meter.attention(keys * tokens, states.requires_grad, spared=keys * unread)
        return states[:, 0]

    def rate_kinds(self) -> list[str]:
        return [self.kind if self._has_class_token else "pretrained_convolutional"]

    def token_rule(self) -> str:
        if not self._has_class_token:
            return NOMINAL_RULE
        patch = self.model.config.patch_size
        return f"patches of {patch} x {patch} pixels, and {self._leading_tokens} more"

    def describe(self) -> Description:
        pooling = "class token" if self._has_class_token else "mean of the last feature map"
        recipe = json.loads(self.processor.to_json_string()) | {"pooling": pooling}
        return super().describe() | {"recipe": recipe}

    @property
    def _leading_tokens(self) -> int:
        config = self.model.config
        registers = getattr(config, "num_register_tokens", 0)
        return _LEADING_TOKENS.get(config.model_type, 1) + registers

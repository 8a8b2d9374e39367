"""Models of the timm library, which builds each one and its preprocessing."""

from typing import final

from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.encoders.pixels import NOMINAL_RULE, PixelEncoder, not_too_thin
from carbonbench.backbones.files.hub import folder_of
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.core.errors import UserError


@final
class TimmEncoder(PixelEncoder):
    def load(self) -> None:
        super().load()
        try:
            import timm
        except (ImportError, RuntimeError) as error:
            raise UserError(
                f"'{self.name}' needs timm, which cannot be imported: {error}.",
                "Install the torchvision that was built for your torch, from the same index.",
            ) from error
        try:
            # With its classifier, since `num_classes=0` lets any missing weight stay random.
            model = timm.create_model(f"local-dir:{folder_of(self.spec)}", pretrained=True)
        except (OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise UserError(
                f"'{self.name}' cannot be loaded: {' '.join(str(error).split()):.200}",
                "Save or download it again, or upgrade timm.",
            ) from error
        model.reset_classifier(0)
        self._recipe = timm.data.resolve_model_data_config(model)
        self._transform = timm.data.create_transform(**self._recipe)
        self.adopt(model.to(self.dtype).to(memory_format=self.layout))
        # Its blocks multiply outside their layers too, as attention does.
        self.meter = FlopMeter(self.model, True, self.runtime.fast_paths)
        self.meter.use_counter()

    def pixels(self, image: Image.Image) -> Tensor:
        if self._recipe["input_size"][0] == 1:
            image = image.convert("L")
        is_cropped = self._recipe["crop_mode"] == "center"
        return self._transform(not_too_thin(image) if is_cropped else image)

    def vectors(self, batch: Tensor) -> Tensor:
        return self.model(batch)

    def rate_kinds(self) -> list[str]:
        attends = any("Attention" in type(part).__name__ for part in self.model.modules())
        return ["image_encoder" if attends else "pretrained_convolutional"]

    def describe(self) -> Description:
        recipe = self._recipe | {"pooling": "the input of its classifier"}
        return super().describe() | {"tokenizer": NOMINAL_RULE, "recipe": recipe}

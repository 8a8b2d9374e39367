"""Making a table of embeddings. It runs as a `prepare`, so it is cached and resumed."""

from itertools import groupby
from typing import Any

import numpy as np

from carbonbench.backbones.plugged import BrokenBackbone
from carbonbench.backbones.stand_in import input_keys
from carbonbench.backbones.table import Embedding, EmbeddingTable, as_numbers, embedded, recalled
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media
from carbonbench.core.settings import Settings
from carbonbench.data.items import Item
from carbonbench.episodes.shift_settings import Rotation
from carbonbench.methods.common.class_names import as_example, has_text_tower
from carbonbench.methods.common.indexing import Storing

# Texts of like length share a pass, so many are taken at once. Images and clips take more memory.
TEXTS_A_STEP, MEDIA_A_STEP = 1024, 64


class Tabulating(Storing):
    version = 1
    model_free = False
    _refusal: UserError | None = None  # of the last input that was left out

    class Knobs(Settings):
        rotate: Rotation | None = None
        seed: int = 0  # of the rotation

    def setup(self) -> None:
        backbone: Any = self.backbone
        if rotation := self.knobs.rotate:
            backbone.rotate(rotation.angle, rotation.rank, rotation.layer, self.knobs.seed)

    def prepare(self, rows: Any) -> dict[str, Any]:
        backbone: Any = self.backbone
        call = "embed_tokens" if self.context.family.per_word else "embed"
        distinct = list({item.input: row for row, item in enumerate(rows.items)}.values())
        size = MEDIA_A_STEP if isinstance(rows.items[0].input, Media) else TEXTS_A_STEP
        parts: list[dict[str, np.ndarray]] = []
        for step in rows.dev.steps(-(-len(distinct) // size), lambda: parts, parts.extend):
            inputs = rows.dev.inputs(distinct[step * size : (step + 1) * size])
            inputs += self._class_names(rows.items) if step == 0 else []
            by_key = dict(zip(input_keys(inputs) or [], inputs, strict=True))
            found = recalled(rows.earlier, call, list(by_key))
            new = [own for key, own in by_key.items() if key not in found]
            # Beside images, names take a call of their own.
            for _, alike in groupby(new, lambda own: isinstance(own, str)):
                found |= self._embedded(call, list(alike))
            if found:
                parts.append(_arrays(found))
        if not parts:
            raise UserError("None of its inputs could be embedded.", str(self._refusal or ""))
        keys, counts, cut, vectors = (np.concatenate([p[name] for p in parts]) for name in parts[0])
        parts.clear()
        order = keys.argsort(kind="stable")
        vectors = vectors[keys.repeat(counts).argsort(kind="stable")]
        starts = np.concatenate([[0], counts[order].cumsum()])
        described = backbone.describe(), list(backbone.notes())
        return vars(EmbeddingTable(call, keys[order], starts, vectors, cut[order], *described))

    def _class_names(self, items: list[Item]) -> list[str]:
        """Some methods take them as examples, and would load the model for these alone."""
        backbone: Any = self.backbone
        family, caption = self.context.family, has_text_tower(backbone.spec)
        if not (family.classifies and (caption or isinstance(items[0].input, str))):
            return []
        classes = {name for item in items for name in family.classes_of(item)}
        names = {as_example(name, caption) for name in classes}
        return sorted(names - {"", *(item.input for item in items)})

    def _embedded(self, call: str, inputs: list[Any]) -> dict[bytes, Embedding]:
        """An input that the backbone refuses is left out, and fails only its own episodes."""
        backbone: Any = self.backbone
        keys = input_keys(inputs) or []
        try:
            return dict(zip(keys, embedded(backbone, call, inputs), strict=True))
        except BrokenBackbone:
            raise
        except UserError as error:
            self._refusal = error
        if (half := len(inputs) // 2) == 0:
            return {}
        return self._embedded(call, inputs[:half]) | self._embedded(call, inputs[half:])


def _arrays(found: dict[bytes, Embedding]) -> dict[str, np.ndarray]:
    return {
        "keys": as_numbers(list(found)),
        "counts": np.array([len(own.rows) for own in found.values()]),
        "truncated": np.array([own.truncated for own in found.values()]),
        "vectors": np.concatenate([own.rows for own in found.values()]),
    }

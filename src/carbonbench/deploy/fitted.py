"""A method with what it learned, and that as two files.

What a method learns is the state that `adapt` returns, the attributes that it sets meanwhile, and
what its backbone has `learned`.
"""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carbonbench.core import artefacts
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.deploy.packing import Packer, Unpacker
from carbonbench.methods.base import Method

STATE, LEARNED = "state.safetensors", "learned.safetensors"


@dataclass(frozen=True)
class Fitted:
    method: Method
    state: Any
    ways: int
    seed: int

    @classmethod
    def fit(cls, built: Method, support: Support, seed: int) -> "Fitted":
        """As in an episode. The backbone holds only the last fit."""
        method = copy.copy(built)
        seed_global_generators(seed)
        if method.backbone is not None:
            method.backbone.begin_episode(support)
        return cls(method, method.adapt(support, seed), len(support.classes), seed)

    def predict(self, inputs: list[Any]) -> Predictions:
        # What `evaluate` sets on the method must not reach the next call.
        method, queries = copy.copy(self.method), Queries(inputs)
        try:
            returned = method.evaluate(queries, self.state, self.seed)
        finally:
            if method.backbone is not None:
                method.backbone.forget_notes()
        return method.context.family.check(returned, Support([], [], [""] * self.ways), queries)

    def pack(
        self,
        built: Method,
        trusted: bool,
        is_example: Callable[[Any], bool],
        leaving_out: Collection[str] = (),
    ) -> tuple[Any, Packer]:
        packer = Packer(_live(built, self.method), trusted, is_example, leaving_out)
        before, now = vars(built), vars(self.method)
        changed = {
            k: value for k, value in now.items() if k not in before or before[k] is not value
        }
        return [packer.pack(self.state, "state"), packer.pack(changed, "self")], packer

    @classmethod
    def unpack(
        cls, built: Method, packed: Any, ways: int, seed: int, trusted: bool, prefix: Any
    ) -> "Fitted":
        method = copy.copy(built)
        unpacker = Unpacker(_live(built, method), trusted, built.context.device, prefix)
        state, attributes = map(unpacker.unpack, packed)
        vars(method).update(attributes)
        return cls(method, state, ways, seed)

    def write(self, packed: Any, folder: Path) -> None:
        backbone = self.method.backbone
        (folder / STATE).write_bytes(artefacts.encode([packed, self.ways, self.seed]))
        (folder / LEARNED).write_bytes(artefacts.encode(backbone.learned() if backbone else None))

    @classmethod
    def read(cls, built: Method, folder: Path, trusted: bool) -> "Fitted":
        if built.backbone is not None:
            built.backbone.recall(artefacts.decode((folder / LEARNED).read_bytes()))

        def prefix(tokens: list[int]) -> Any:
            import torch

            with torch.inference_mode():
                return built.backbone.scorer.run_prefix(tokens)

        packed, ways, seed = artefacts.decode((folder / STATE).read_bytes())
        return cls.unpack(built, packed, ways, seed, trusted, prefix)


def _live(built: Method, method: Method) -> dict[str, object]:
    """What building gives anew, so that a state only has to name it."""
    context = built.context
    return {
        **{f"self.{name}": value for name, value in vars(built).items()},
        **{f"context.{name}": value for name, value in vars(context).items()},
        "model": getattr(built.backbone, "model", None),
        "method": method,
    }

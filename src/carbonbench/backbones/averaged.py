"""Several text encoders as one. Each runs on its own runtime, so this imports no torch."""

from collections.abc import Iterable, Sequence
from typing import Any, final

import numpy as np

from carbonbench.backbones import registry
from carbonbench.backbones.base import LearnableByHead, as_texts
from carbonbench.backbones.capabilities import Description, Matrix, described_together
from carbonbench.core.types import Support
from carbonbench.runtime.predict import Average


@final
class Averaged(LearnableByHead):
    def load(self) -> None:
        specs = self.spec.parts
        self._parts: list[Any] = [registry.load(own, self.runtime, self.ledger) for own in specs]

    def begin_episode(self, support: Support) -> None:
        for part in self._parts:
            part.begin_episode(support)

    def embed(self, inputs: Iterable[str], unit: bool = True) -> Matrix:
        with self.ledger.span("embedding"):
            return Average(self._parts).embed(as_texts(inputs, "texts"), unit)

    def portable(self) -> Average | None:
        encoders = [part.portable() for part in self._parts]
        return Average(encoders) if all(encoders) else None

    def truncates(self, inputs: Sequence[Any]) -> list[bool]:
        return np.any([part.truncates(inputs) for part in self._parts], axis=0).tolist()

    def notes(self) -> dict[str, int]:
        cut = (part.notes().get("truncated_inputs", 0) for part in self._parts)
        return {"truncated_inputs": max(cut)}

    def forget_notes(self) -> None:
        for part in self._parts:
            part.forget_notes()

    def describe(self) -> Description:
        return described_together(
            {str(at): own.describe() for at, own in enumerate(self._parts, 1)}
        )

"""A method that tunes its encoder, as it predicts once that encoder is converted."""

import copy
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

from carbonbench.core import events
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.portable import check_scores
from carbonbench.deploy.trimming import REAL_ROWS
from carbonbench.methods.base import Method
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.runtime.predict import Embeds, Head, Rows


class LastConversion:
    """Stands for the backbone, which like it holds only the last fit."""

    quotes_examples = False
    encoder: Embeds

    def __init__(self, tuned: Any) -> None:
        self.begin_episode, self.forget_notes = tuned.begin_episode, tuned.forget_notes

    def embed(self, inputs: Sequence[Any], unit: bool = True) -> Rows:
        return self.encoder.embed(inputs, unit)

    def portable(self) -> Embeds:
        return self.encoder


class NoExplicitHead(Exception):
    """What the method learned is more than arrays over an encoder."""


class Converting(Method[LastConversion, tuple[Head, Support]]):
    """Each fit is tuned and then converted, so held-out rows judge the kind of model that ships."""

    needs: ClassVar = ("trainable",)

    def __init__(self, tuning: Method, twin: Any, runtime: str, scratch: Path) -> None:
        """`twin` is its backbone in fp32 on the CPU, if it tunes anywhere else."""
        self._tuning, self._twin, self._runtime, self._scratch = tuning, twin, runtime, scratch
        self.knobs, self.context = tuning.knobs, tuning.context
        self.backbone = LastConversion(tuning.backbone)

    def adapt(self, support: Support, seed: int) -> tuple[Head, Support]:
        from carbonbench.backbones.onnx.converting import convert

        method = copy.copy(self._tuning)
        state = method.adapt(support, seed)
        if (on_torch := method.explicit(state, method.backbone)) is None:
            raise NoExplicitHead
        # `convert` checks the encoder, and this the head.
        inputs, ways = support.inputs[:REAL_ROWS], len(support.classes)
        given = Fitted(method, state, ways, seed).predict(inputs)
        check_scores(on_torch.scores(inputs), scores_of(given, ways))
        events.note(f"Converting the tuned encoder to {self._runtime}.")
        folder = Path(mkdtemp(dir=self._scratch))
        if self._twin:
            self._twin.recall(method.backbone.learned())
        self.backbone.encoder = convert(self._twin or method.backbone, folder, self._runtime)
        head = method.explicit(state, self.backbone.encoder)
        assert head
        return head, support

    def explicit(self, state: tuple[Head, Support], encoder: Embeds) -> Head:
        return state[0]

    def evaluate(self, queries: Queries, state: tuple[Head, Support], seed: int) -> Predictions:
        head, support = state
        return self.context.family.predict(head.scores(queries.inputs).tolist(), support, queries)

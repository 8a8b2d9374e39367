"""The stages that a query passes in turn, until one is sure enough to answer it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from carbonbench.core.types import ANSWERED_BY, Predictions, Support
from carbonbench.families.replies import UNANSWERED
from carbonbench.methods.common.joining import BY_QUERY, joined_artefacts
from carbonbench.methods.common.members import AdaptedMethod
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.runtime.predict import Exit


class RouteStage(NamedTuple):
    place: int  # among the members
    adapted: AdaptedMethod
    exit: Exit
    share: float  # of the calibration rows, which it answered


@dataclass(frozen=True)
class Route:
    stages: list[RouteStage]  # without those that were dropped
    support: Support  # for its classes
    rows: int  # what the calibration rows were worth

    @property
    def judge(self) -> int:
        """The first stage with an encoder's features, which tell strays best, or else the last."""
        for at, stage in enumerate(self.stages):
            backbone = stage.adapted.method.backbone
            if hasattr(backbone, "embed") and not hasattr(backbone, "embed_sparse"):
                return at
        return len(self.stages) - 1

    def predict(self, inputs: Sequence[Any], seed: int) -> Predictions:
        return self.follow(len(inputs), self._asking(inputs, seed))

    def follow(
        self, count: int, ask: Callable[[RouteStage, list[int]], Predictions]
    ) -> Predictions:
        """`ask` gives a stage's predictions for those of `count` queries that reach it."""
        if len(self.stages) == 1:
            given = ask(only := self.stages[0], list(range(count)))
            kept = {**(given.artefacts or {}), ANSWERED_BY: [only.place] * count}
            return Predictions(given.labels, given.scores, kept)
        ways, waiting = len(self.support.classes), np.arange(count)
        labels, scores, places = (
            np.empty(count, object),
            np.empty((count, ways)),
            np.empty(count, int),
        )
        for stage in self.stages:
            given = ask(stage, (asked := waiting).tolist())
            own = scores_of(given, ways)
            labels[asked], scores[asked] = given.labels, stage.exit.rescaled(own)
            places[asked] = stage.place
            if not len(waiting := asked[~stage.exit.answers(own)]):
                break
        kept = {}
        if stage is self.stages[-1]:  # Its prompts and replies are kept, at their queries' places.
            theirs = {
                name: own for name, own in (given.artefacts or {}).items() if name in BY_QUERY
            }
            others = np.flatnonzero(places != stage.place).tolist()
            kept = joined_artefacts([theirs, {}], [asked.tolist(), others])
        if unanswered := [at for at, label in enumerate(labels) if label is None]:
            kept[UNANSWERED] = unanswered
        return Predictions(labels.tolist(), scores.tolist(), kept | {ANSWERED_BY: places.tolist()})

    def vouches(self, inputs: Sequence[Any], seed: int) -> np.ndarray:
        """Whether a stage before the judge answers each, by a wide margin."""
        vouched, waiting = np.zeros(len(inputs), bool), np.arange(len(inputs))
        for stage in self.stages[: self.judge]:
            if len(waiting):
                given = self._asking(inputs, seed)(stage, waiting.tolist())
                scores = scores_of(given, len(self.support.classes))
                vouched[waiting] = stage.exit.vouches(scores)
                waiting = waiting[~stage.exit.answers(scores)]
        return vouched

    def _asking(
        self, inputs: Sequence[Any], seed: int
    ) -> Callable[[RouteStage, list[int]], Predictions]:
        return lambda stage, at: stage.adapted.predict([inputs[i] for i in at], self.support, seed)

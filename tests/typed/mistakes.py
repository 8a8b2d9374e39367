"""For mypy, which reports an `ignore` that is not needed: each marks a mistake that it must find.

Every other line is what an author may write, on each public base class.
"""

from typing import Any, Protocol

import numpy as np
from sample_plugin import Centroids

import carbonbench as cb
from carbonbench import Matrix, Predictions, Queries, Support


class Lengths(cb.BackbonePlugin[str]):
    files = ("scale.npy",)

    def load(self) -> None:
        self.scale = np.load(self.path("scale.npy"))

    def embed(self, inputs: list[str]) -> list[list[float]]:
        return [[len(text) * self.scale, 1.0] for text in inputs]


class Loudness(cb.BackbonePlugin[cb.Audio]):
    modality = "sound"  # type: ignore[assignment]

    def embed(self, inputs: list[str]) -> Matrix:  # type: ignore[override]
        return np.ones((len(inputs), 2))


class Slips(Centroids):
    def adapt(self, support: Support, seed: int) -> Matrix:
        print(self.knobs.temprature)  # type: ignore[attr-defined]
        print(self.knobs.temperature + "1")  # type: ignore[operator]
        self.backbone.score(support.inputs, ["yes", "no"])  # type: ignore[attr-defined]
        self.backbone.embed(support.inputs, normalise=False)  # type: ignore[call-arg]
        self.backbone.embed(support)  # type: ignore[arg-type]
        self.context.declare(flop=1)  # type: ignore[call-arg]
        self.context.memory.retrieve(support, 4, seed)  # type: ignore[union-attr]
        self.context.channel.exchange(1)  # type: ignore[union-attr]
        if memory := self.context.memory:
            print(memory.retrieve(support, 4, seed).after(support).labels)
            memory.retrieve(support, "4", seed)  # type: ignore[arg-type]
        print(cb.Methd)  # type: ignore[attr-defined]
        return support  # type: ignore[return-value]


class OtherState(cb.Method[cb.CanEmbed, Matrix]):
    def evaluate(self, queries: Queries, state: Support, seed: int) -> list[int]:  # type: ignore[override]
        return [0] * len(queries.inputs)


class ScoresAndWrites(cb.CanScore, cb.CanGenerate, Protocol): ...


class Both(cb.Method[ScoresAndWrites, None]):
    def evaluate(self, queries: Queries, state: None, seed: int) -> list[str]:
        self.backbone.score(queries.inputs, ["yes", "no"])
        self.backbone.generate(queries.inputs)  # type: ignore[call-arg]
        return self.backbone.generate(queries.inputs, 4)


class Scaled(cb.LinearMethod):
    class Knobs(cb.LinearMethod.Knobs):
        scale: float = 1.0

    @classmethod
    def uses_unlabelled(cls, knobs: Knobs) -> bool:
        return knobs.scale > 1

    def fit(self, features: Matrix, targets: Matrix) -> cb.Linear:
        print(self.knobs.normalise, self.knobs.normalize)  # type: ignore[attr-defined]
        return cb.Linear(self.knobs.scale * np.tensordot(features.T, targets, 1))


class Tuning(cb.TuningMethod):
    rates = cb.Rates(text_encodr=0.1)  # type: ignore[call-arg]

    def setup(self) -> None:
        print(self.knobs.steps, self.knobs.rank)  # type: ignore[attr-defined]


class Prompting(cb.PromptingMethod[cb.CanPrompt, cb.Primed]):
    def adapt(self, support: Support, seed: int) -> cb.Primed:
        self.backbone.prime("Label this.")  # type: ignore[arg-type]
        return self.backbone.prime(self.context.family.prompt(self.template, support, [0]))


class Retrieving(cb.RetrievingMethod[None, cb.Retrieved]):
    def adapt(self, support: Support, seed: int) -> cb.Retrieved:
        self.backbone.embed(support.inputs)  # type: ignore[attr-defined]
        return self.retrieve(support, seed + self.knobs.retrieved)


class Federated(cb.FederatedMethod[cb.CanEmbed]):
    def adapt(self, support: Support, seed: int) -> cb.Conversation:
        self.context.channel.send(support.labels)  # type: ignore[attr-defined]
        return (yield from self.context.channel.exchange(support.labels))

    def evaluate(self, queries: Queries, state: list[int], seed: int) -> Predictions:
        return Predictions(state)


class Picks(cb.Selector):
    def gains(self) -> Matrix:
        self.candidates.declare(flop=1)  # type: ignore[call-arg]
        return self.candidates.similarity


class OfFeatures(cb.ShiftScore):
    def score(self, seen: cb.Embedded) -> float:
        return float(seen.features.std() + seen.losses)  # type: ignore[attr-defined]


class OfPrompts(cb.ShiftScore[cb.Demonstrated]):
    def prepare(self, dev: cb.Dev, see: Any) -> float:
        return len(dev.episode("first"))  # type: ignore[arg-type]

    def score(self, seen: cb.Demonstrated) -> float:
        return max(seen.losses)

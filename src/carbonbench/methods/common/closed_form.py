"""What `kernel_ridge`, `lda` and `blend` share. Each adds only how it solves for a head."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import StrictBool

from carbonbench.backbones.capabilities import CanEmbed
from carbonbench.core.settings import Count, Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import FEATURES, Family
from carbonbench.methods.base import KnobValues, Method, Obstacle, Situation
from carbonbench.methods.common.class_names import has_text_tower, names_as_support, names_obstacle
from carbonbench.methods.common.examples import BACKBONE, Examples, Solved, Vectors
from carbonbench.methods.common.ngrams import FLOPS_PER_COUNT
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.self_training import guess_labels
from carbonbench.methods.common.sparse import SparseRows, features_of
from carbonbench.runtime.predict import Embeds, Head, Rows, Sparse, Term, unit_length

State = tuple[Head, Support]


class ClosedFormKnobs(Settings):
    class_weight: Literal["none", "balanced"] = "balanced"
    """With `balanced`, each class weighs the same however few its rows. It has no effect where a
    row may have several classes, or none."""
    names: StrictBool = True
    """On text or with a CLIP, each class's name and description is one more example of it."""
    self_training: Count = 0
    """Rounds of guessing labels for the unlabelled inputs, which then join the examples. It serves
    classification only. Inputs of no class get a guess too."""


class ClosedFormMethod(Method[CanEmbed, State]):
    version = 1
    needs = (FEATURES,)
    zero_shot = True

    class Knobs(ClosedFormKnobs):
        pass

    @abstractmethod
    def solve(self, examples: Examples, seed: int, groups: np.ndarray | None) -> Solved:
        """`groups` has a number for each labelled row, and asks for `left_out`."""

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        if family.head == "ridge" and family.has_classes and not family.classifies:
            return "it needs each output for each row, and a row here shows only one", "`ridge`"
        if knobs["self_training"] and not family.labels_are_classes:
            return "`self_training` guesses one class a row", "`self_training: 0`"
        return None

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if situation.sampling.shots != 0:
            return super().misfit(knobs, situation)
        if knobs["self_training"] or not knobs["names"]:
            return "with no shots, it goes by names alone", "`names: true` and no `self_training`"
        return names_obstacle(situation) or super().misfit(knobs, situation)

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        """Each support has n-grams and names of its own."""
        is_clip = has_text_tower(situation.backbone)
        return situation.modality == "text" or situation.family.per_word or is_clip

    @classmethod
    def uses_unlabelled(cls, knobs: Any) -> bool:
        return knobs.self_training > 0

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues] | None:
        return {FEATURES: {"normalise": True}}

    def adapt(self, support: Support, seed: int) -> State:
        if not support.inputs:
            return self._nearest_name(support), support
        return self.solve(self._examples(support), seed, None).head, support

    def adapt_leaving_out(
        self, support: Support, seed: int, groups: Sequence[int] | None = None
    ) -> tuple[State, Predictions] | None:
        """Guessed labels would carry a row's own label into the fit that leaves it out."""
        family = self.context.family
        if not family.classifies or self._self_trains(support) or replaced_steps(type(self)):
            return None
        numbers = np.arange(len(support.inputs)) if groups is None else np.array(groups)
        head, scores = self.solve(self._examples(support), seed, numbers)
        assert scores is not None
        return (head, support), family.predict(scores.tolist(), support, Queries(support.inputs))

    def evaluate(self, queries: Queries, state: State, seed: int) -> Predictions:
        (head, support), features = state, self._features(queries.inputs)
        if not isinstance(features, np.ndarray):
            features = Sparse(features.data, features.indices, features.indptr, features.shape[1])
        scores = np.asarray(head.biases, float)
        for term in head.terms:
            rows = features if term.encoder is BACKBONE else term.encoder.embed(queries.inputs)
            scores = scores + term(rows)
            self.context.declare(flops=_flops(term, rows))
        return self.context.family.predict(scores.tolist(), support, queries)

    def explicit(self, state: State, encoder: Embeds) -> Head | None:
        if replaced_steps(type(self)) - {"solve"}:
            return None
        terms = [
            replace(t, encoder=encoder) if t.encoder is BACKBONE else t for t in state[0].terms
        ]
        return replace(state[0], terms=terms)

    def _examples(self, support: Support) -> Examples:
        family, features = self.context.family, self._features(support.inputs)
        is_text = not family.per_word and all(isinstance(x, str) for x in support.inputs)
        targets = self._targets(support)
        examples = Examples(
            features,
            list(support.inputs) if is_text else None,
            targets,
            counts=np.ones(len(targets)),
            labelled=len(targets),
            balanced=self.knobs.class_weight == "balanced" and family.head == "class_means",
        )
        reads_names = self.knobs.names and family.classifies and (is_text or self._captions)
        if reads_names and (named := names_as_support(support, family, self._captions)).inputs:
            texts, targets = named.inputs, self._targets(named)
            examples = examples.plus(self._features(texts), texts, targets, np.ones(len(texts)))
        if self._self_trains(support):
            features, rounds = self._features(support.unlabelled), self.knobs.self_training
            guessed = guess_labels(examples, features, rounds, self.context)
            examples = examples.plus(features, list(support.unlabelled), *guessed)
        return examples

    def _nearest_name(self, support: Support) -> Head:
        """There is nothing to solve for: a score is the cosine, as in CLIP."""
        named = names_as_support(support, self.context.family, self._captions)
        features, targets = self._features(named.inputs), self._targets(named)
        self.context.declare(flops=(2 * len(targets) + 3) * features.shape[1] * targets.shape[1])
        weights = unit_length(features.T @ targets, axis=0).astype(np.float32)
        return Head([Term(BACKBONE, weights)], np.zeros(targets.shape[1]))

    @property
    def _captions(self) -> bool:
        return has_text_tower(getattr(self.backbone, "spec", None))

    def _self_trains(self, support: Support) -> bool:
        return bool(self.knobs.self_training and support.unlabelled)

    def _features(self, inputs: list[Any]) -> Vectors:
        found = features_of(self, inputs)
        return found.values if isinstance(found, SparseRows) else found

    def _targets(self, support: Support) -> np.ndarray:
        """[rows, outputs]: what `Family.predict` takes, were the estimates perfect."""
        family = self.context.family
        if family.classifies:  # without a Python object for each cell
            marks = np.zeros((len(support.labels), len(support.classes)))
            for row, label in zip(marks, support.labels, strict=True):
                row[list(family.indices_in(label))] = 1
            return marks
        shares = np.array(family.targets(support))
        return shares[:, 0] if family.head == "class_means" else shares[..., 1]


def _flops(term: Term, rows: Rows) -> int:
    assert isinstance(term.weights, np.ndarray)
    (inner, outputs), count = term.weights.shape, len(rows)
    values = rows.values.size if isinstance(rows, Sparse) else rows.size
    if term.stored is None:
        own = FLOPS_PER_COUNT * values * (term.encoder is not BACKBONE)
        return own + (2 * values + count) * outputs
    products = values * inner
    if isinstance(rows, Sparse) and isinstance(term.stored, Sparse):
        products = int(np.diff(term.stored.starts)[rows.columns].sum())
    return 2 * products + count * (inner * (3 + 2 * outputs) + outputs)

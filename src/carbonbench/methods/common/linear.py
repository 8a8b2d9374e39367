"""What the methods on frozen features share. Each adds only how it fits a linear map."""

import random
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Literal, NamedTuple, cast

import numpy as np
from pydantic import StrictBool
from typing_extensions import TypeVar

from carbonbench.backbones.capabilities import CanEmbed, Matrix
from carbonbench.core.errors import UserError
from carbonbench.core.settings import Positive, Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.perturbation import perturbed
from carbonbench.families.base import FEATURES, Family
from carbonbench.methods.base import DevUse, KnobValues, Method, Obstacle, Situation
from carbonbench.methods.common.losses import (
    Weights,
    loss_obstacle,
    regulariser_of,
    weight_of,
)
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.sparse import (
    Features,
    SparseRows,
    features_of,
    is_large,
    sparse_backbone,
    stacked,
    times,
)
from carbonbench.methods.common.whitening import Whitening, fit_whitening
from carbonbench.runtime.predict import Embeds, Head, Pairs, Term, unit_length

DEV_ROWS = 2048  # enough for a mean, whatever the split's size
CHUNK = 128
# A plug-in's `fit` is given arrays. The built-in ones take sparse rows too.
FeaturesT = TypeVar("FeaturesT", default=Matrix)


class Linear(NamedTuple):
    weights: np.ndarray  # [width, questions, options]
    biases: np.ndarray | float = 0.0  # [questions, options]


class LinearKnobs(Settings):
    pairs: StrictBool = False
    """Each input is two lines of text, which are embedded apart and then compared. Use it for
    similarity and entailment, of which one embedding of both says little."""
    centre: Literal["none", "support", "unlabelled", "dev"] = "none"
    """Whose mean is subtracted from the features. `unlabelled` is both parts of the support."""
    whiten: Literal["none", "support", "unlabelled"] = "none"
    """Whose covariance then whitens them."""
    # The strongest that lost under 0.3 points on dev, by benchmarks/unlabelled_weights.py.
    damping: Positive = 3.0
    """The higher it is, the less they are whitened. A direction with a share s of the variance
    shrinks by 1 / sqrt(1 + s / `damping`)."""
    normalise: StrictBool = True
    """Features have unit length, before any centring or whitening and again after it. Try `false`
    on numeric columns whose scale matters. `tfidf`, and models that end in a normalising layer,
    have unit length anyway."""
    transductive: StrictBool = False
    """They are then centred on the mean of the queries and of all the support that is read."""


class Penalty(NamedTuple):
    """A regulariser, with the rows that it reads."""

    name: str
    weight: float
    views: Sequence[Features]  # as in `Seen`


class Seen(NamedTuple):
    support: Support
    features: Features | None  # the support's, centred and whitened, if they are still to be fitted
    centre: np.ndarray | None
    linear: Linear | None  # a transductive fit has to wait for the queries
    whitening: Whitening | None = None
    # If they are read, the unlabelled inputs' features; and for `consistency`, changed copies'.
    views: Sequence[Features] = ()


class LinearMethod(Method[CanEmbed], Generic[FeaturesT]):
    """A linear head on frozen features. One that defines only `fit` exports as portable."""

    version = 1
    needs = (FEATURES,)
    # Whether the map gives the logits of the targets' shares, rather than the shares.
    gives_logits: ClassVar[bool] = True
    regulariser_weights: ClassVar[Weights] = Weights()

    class Knobs(LinearKnobs):
        pass

    @abstractmethod
    def fit(self, features: FeaturesT, targets: Matrix) -> Linear:
        """From [rows, width], and [rows, questions, options] as `Family.targets` gives them."""

    def fit_regularised(self, features: Features, targets: np.ndarray, penalty: Penalty) -> Linear:
        """For a method whose `Knobs` also extend `RegulariserKnobs`."""
        raise NotImplementedError(f"{type(self).__name__} has no `fit_regularised`.")

    @classmethod
    def uses_unlabelled(cls, knobs: Any) -> bool:
        return "unlabelled" in (knobs.centre, knobs.whiten) or bool(regulariser_of(knobs))

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        if knobs.get("regulariser") == "entropy" and not cls.gives_logits:
            return "`entropy` needs probabilities, which it does not give", "`linear_probe`"
        return loss_obstacle(cls, knobs, family)

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if knobs["pairs"] and (situation.modality != "text" or situation.family.per_word):
            return "`pairs` is for pairs of texts with one target", "pairs: false"
        if knobs["centre"] == "dev" and (name := situation.fitted):
            reason = f"{name}'s features differ in each episode, so dev has no mean of them"
            return reason, "`centre: support`"
        return super().misfit(knobs, situation)

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        """Each support has n-grams of its own."""
        return situation.fitted == "tfidf" or super().params_vary(situation)

    @classmethod
    def is_transductive(cls, knobs: Any) -> bool:
        return knobs.transductive

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues] | None:
        return None if knobs["pairs"] else {FEATURES: {"normalise": knobs["normalise"]}}

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        unread = set(cls.Knobs.model_fields) - {"centre", "normalise", "pairs"}
        return DevUse(ignores=tuple(sorted(unread))) if knobs.centre == "dev" else None

    def prepare(self, dev: Dev) -> np.ndarray:
        """The mean of the dev split's features, as in SimpleShot's CL2N."""
        rows = np.random.default_rng(dev.seed).permutation(len(dev))[:DEV_ROWS].tolist()
        chunks = (dev.inputs(rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK))
        return self._mean([self.features(chunk) for chunk in chunks])

    def apply(self, linear: Linear, features: Features) -> np.ndarray:
        """[rows, questions, options]."""
        self.context.declare(flops=2 * features.size * linear.weights[0].size)
        return times(features, linear.weights) + linear.biases

    def adapt(self, support: Support, seed: int) -> Any:
        return self.learn(support, self.features(support.inputs), seed)

    def evaluate(self, queries: Queries, state: Any, seed: int) -> Predictions:
        return self.predict(queries, self.features(queries.inputs), state)

    def explicit(self, state: Any, encoder: Embeds) -> Head | None:
        if state.linear is None or replaced_steps(type(self)) - {"fit", "fit_regularised"}:
            return None
        centre, whitening, knobs = state.centre, state.whitening, self.knobs
        weights, biases = state.linear
        term = Term(Pairs(encoder) if knobs.pairs else encoder, None, knobs.normalise, centre)
        term.rescale = self._rescales(centre is not None or whitening is not None)
        if whitening:
            term.shrink = whitening.axes * whitening.losses**0.5
            weights = weights if term.rescale else weights * whitening.scale
        return linear_head(term, Linear(weights, biases), self.context.family, self.gives_logits)

    def learn(self, support: Support, features: Features, seed: int = 0) -> Seen:
        knobs, views = self.knobs, self._views(support, seed)
        pools = {"support": [features], "unlabelled": [features, *views[:1]]}
        centre, whitening = self.artefact if knobs.centre == "dev" else None, None
        if knobs.centre in pools:
            centre = self._mean(pools[knobs.centre])
        if knobs.whiten in pools:
            whitening = fit_whitening(stacked(pools[knobs.whiten]), knobs.damping, self.context)
        features, *views = (self._moved(rows, centre, whitening) for rows in (features, *views))
        if knobs.transductive:
            return Seen(support, features, centre, None, whitening, views)
        return Seen(support, None, centre, self._fit(support, features, views), whitening)

    def predict(self, queries: Queries, features: Features, state: Seen) -> Predictions:
        support, known, centre, linear, whitening, views = state
        features = self._moved(features, centre, whitening)
        if linear is None:
            assert known is not None
            centre = self._mean([known, *views[:1], features])
            known, features, *views = (self._moved(x, centre) for x in (known, features, *views))
            linear = self._fit(support, known, views)
        estimates = self.apply(linear, features)
        return self.context.family.decode(estimates.tolist(), support, queries, self.gives_logits)

    def features(self, inputs: list[Any]) -> Features:
        if not self.knobs.pairs:
            return features_of(self, inputs, self.knobs.normalise)
        halves = [half for text in inputs for half in _halves(text)]
        sparse = sparse_backbone(self)
        embedded: Any = (
            sparse.embed_sparse(halves)
            if sparse
            else self.backbone.embed(halves, self.knobs.normalise)
        )
        u, v = embedded[::2], embedded[1::2]
        self.context.declare(flops=3 * embedded.size)
        # Sentence-BERT's features (Reimers and Gurevych, 2019), and the cosine.
        columns = [u / 2, v / 2, abs(u - v), (u * v).sum(axis=1)[:, None]]
        return SparseRows.beside(columns) if sparse else np.hstack(columns)

    def _rescales(self, moved: bool) -> bool:
        """Whether the last step before the map is to unit length."""
        return moved and self.knobs.normalise

    def _views(self, support: Support, seed: int) -> list[Features]:
        if not (support.unlabelled and self.uses_unlabelled(self.knobs)):
            return []
        views = [support.unlabelled]
        if regulariser_of(self.knobs) == "consistency":
            views.append(perturbed(support.unlabelled, random.Random(seed)))
        return list(map(self.features, views))

    def _fit(self, support: Support, features: Features, views: Sequence[Features]) -> Linear:
        precision = np.float32 if is_large(features) else None
        targets = np.array(self.context.family.targets(support), precision)
        if not ((name := regulariser_of(self.knobs)) and views):
            return self.fit(cast(FeaturesT, features), targets)
        penalty = Penalty(name, weight_of(self.knobs, self.regulariser_weights), views)
        return self.fit_regularised(features, targets, penalty)

    def _mean(self, parts: Sequence[Features]) -> np.ndarray:
        features = stacked(parts)
        self.context.declare(flops=features.size)
        return features.mean(axis=0)

    def _moved(
        self, features: Features, centre: np.ndarray | None, whitening: Whitening | None = None
    ) -> Features:
        if centre is None and whitening is None:
            return features
        if centre is not None:
            # Sparse rows put the subtraction off, and pay for it in each product.
            self.context.declare(flops=0 if isinstance(features, SparseRows) else features.size)
            features = features - centre
        if whitening is not None:
            features = whitening.apply(features, self.context)
        return self._at_unit_length(features) if self.knobs.normalise else features

    def _at_unit_length(self, features: Features) -> Features:
        if isinstance(features, SparseRows):
            return features.at_unit_length(self.context.declare)
        self.context.declare(flops=3 * features.size)
        return unit_length(features)


def linear_head(term: Term, linear: Linear, family: Family, logits: bool) -> Head:
    """`term` with the map's weights, for the outputs that `Family.decode` takes from it."""
    weights, biases = linear.weights, np.broadcast_to(linear.biases, linear.weights.shape[1:])
    if family.head == "class_means":
        return Head([replace(term, weights=weights[:, 0])], biases[0].copy())
    second = np.array([-1.0 * logits, 1.0], weights.dtype)
    return Head([replace(term, weights=weights @ second)], biases @ second, sigmoid=logits)


def _halves(text: str) -> tuple[str, str]:
    first, _, last = text.rpartition("\n")
    if not first:
        raise UserError(
            f"The knob `pairs` needs two lines in each input, but {text!r:.60} has one.",
            "Name two columns under dataset.input, or remove the knob.",
        )
    return first, last

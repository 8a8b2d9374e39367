"""What the meta-learned methods share: training a network on dev, one episode an update."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from carbonbench.backbones.capabilities import CanLearn
from carbonbench.core.settings import Positive, PositiveCount, Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Ways
from carbonbench.families.base import FEATURES, Family
from carbonbench.methods.base import DevUse, KnobValues, Method, Obstacle, StateT

if TYPE_CHECKING:
    from torch import Tensor


class MetaTrain(Settings):
    episodes: Annotated[PositiveCount, Field(le=10_000_000)] = 2000
    """Dev episodes, each one update."""
    ways: Ways | None = None
    """Classes in those episodes. Default: the task's."""
    shots: PositiveCount | None = None
    """Their labelled examples of a class. Default: the task's."""
    queries: PositiveCount | None = None
    """Their queries of a class. Default: the task's."""
    small_classes: Literal["refuse", "skip"] | None = None
    """`skip` leaves out dev classes that are too small. Default: the task's."""

    def use(self, ignores: tuple[str, ...] = ()) -> DevUse:
        names = {"ways", "shots", "queries", "small_classes"}
        fix = "The knob `meta_train` can set its own ways, shots and queries."
        return DevUse(
            self.episodes, self.model_dump(include=names, exclude_none=True), ignores, fix
        )


class OuterKnobs(MetaTrain):
    lr: Positive | None = None
    """The outer rate, which falls to 0 along a half cosine. Default: by backbone."""
    jitter: Annotated[float, Field(strict=True, ge=0, le=0.5)] = 0.0
    """For `conv4`: each image gets a random affine map, whose entries are off by up to this
    much."""
    turn_classes: StrictBool = False
    """For `conv4`: each class of an episode is turned or mirrored as a whole."""


class MetaKnobs(Settings):
    backbone: Any = None
    meta_train: OuterKnobs = OuterKnobs()
    """The training on dev."""

    @model_validator(mode="after")
    def _augments_pixels(self) -> Self:
        augments = self.meta_train.jitter or self.meta_train.turn_classes
        if augments and self.backbone not in (None, "conv4", "conv4-28"):
            raise ValueError(
                f"`jitter` and `turn_classes` change the pixels that conv4 learns from, but "
                f"'{self.backbone}' is frozen. Remove them from `meta_train`."
            )
        return self


class MetaMethod(Method[CanLearn, tuple[StateT, Support]]):
    """A batch has one row an input, or a word. Targets are [rows, questions, options]."""

    version = 1
    needs = (FEATURES, "learnable")
    needs_device = True
    Knobs = MetaKnobs

    @abstractmethod
    def fit(self, support: "Tensor", targets: "Tensor") -> StateT:
        """What `logits` needs, from the support's batch."""

    @abstractmethod
    def logits(self, queries: "Tensor", fitted: StateT) -> "Tensor":
        """[rows, questions, options]."""

    @abstractmethod
    def learning_logits(self, support: "Tensor", targets: "Tensor", queries: "Tensor") -> "Tensor":
        """Both of these in meta-training, with gradients to the network's weights."""

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse:
        return knobs.meta_train.use()

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        if knobs["meta_train"]["turn_classes"] and not family.labels_are_classes:
            return "`turn_classes` is for classification", "turn_classes: false"
        return None

    def setup(self) -> None:
        self.network = self.backbone.learnable(self.context.family.per_word, self.context.device)

    def prepare(self, dev: Dev) -> Any:
        from carbonbench.backbones.meta.dev_inputs import ItemCache
        from carbonbench.backbones.tuning.outer_loop import OuterLoop

        network, items = self.network, ItemCache(self.network, dev.inputs)
        network.start(*items.get([0]))
        lr = self.knobs.meta_train.lr or network.default_rate
        outer = OuterLoop([w.requires_grad_() for w in network.weights], lr, dev.episodes)

        def save() -> list[Any]:
            return [outer.save(), network.save()["statistics"], items.save()]

        def restore(saved: list[Any]) -> None:
            outer.restore(saved[0])
            network.restore_statistics(saved[1])
            items.restore(saved[2])

        for index in dev.steps(dev.episodes, save, restore):
            support, queries = dev.draw(index)
            batch = network.batch(items.get(support.inputs + queries.inputs))
            known, asked = self._targets(support, batch), self._targets(queries, batch)
            shown, hidden = self._augmented(batch, known, asked).split([len(known), len(asked)])
            cross_entropy(self.learning_logits(shown, known, hidden), asked).backward()
            outer.step(index)
        return network.save()

    def load_artefact(self, artefact: Any) -> None:
        self.network.restore(artefact)

    def adapt(self, support: Support, seed: int) -> tuple[StateT, Support]:
        batch = self.network.batch(self.network.read(support.inputs))
        return self.fit(batch, self._targets(support, batch)), support

    def evaluate(self, queries: Queries, state: tuple[StateT, Support], seed: int) -> Predictions:
        import torch

        fitted, support = state
        with torch.no_grad():
            logits = self.logits(self.network.batch(self.network.read(queries.inputs)), fitted)
        return self.context.family.decode(logits.tolist(), support, queries, logits=True)

    def _targets(self, labelled: Support, like: "Tensor") -> "Tensor":
        return like.new_tensor(self.context.family.targets(labelled))

    def _augmented(self, batch: "Tensor", *targets: "Tensor") -> "Tensor":
        import torch

        from carbonbench.backbones.meta.dev_inputs import augmented

        jitter, turns = self.knobs.meta_train.jitter, self.knobs.meta_train.turn_classes
        if not (jitter or turns):
            return batch
        return augmented(batch, jitter, torch.cat(targets)[:, 0].argmax(-1) if turns else None)


def cross_entropy(logits: "Tensor", targets: "Tensor") -> "Tensor":
    """The mean over the questions that have an answer."""
    return -(targets * logits.log_softmax(-1)).sum() / targets.sum()

"""What a tuning method asks of its backbone's tuner. No torch, since methods import it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from carbonbench.families.prompts import Template

# A loss has to fall by this share of the best so far, to count as progress.
LEAST_PROGRESS = 0.01


class ContrastPair(NamedTuple):
    """Two of the support's inputs, and the cosine that their embeddings should have."""

    first: int
    second: int
    cosine: float


class Known(NamedTuple):
    """The features of the first `examples`, under the weights as they now are."""

    examples: int
    features: Any  # a NumPy array, with a row an example or a word


class Regulariser(NamedTuple):
    """A penalty on the outputs for the unlabelled support, which is added to each step's loss."""

    name: str
    weight: float
    batch: int  # unlabelled inputs a step
    seed: int


@dataclass(frozen=True)
class TuningPlan:
    rates: Sequence[float]  # Adam's, one a step
    # These two are for language models.
    template: Template | None = None
    max_tokens: int | None = None  # of a reply. None leaves it to the family.
    # Early stopping.
    stop_loss: float | None = None
    patience: int | None = None
    max_gradient_norm: float | None = None
    regulariser: Regulariser | None = None
    # Whether each class weighs the same in the loss, however few its rows.
    balanced: bool = False
    # An earlier head to go on from, as `Tuner.copy_of_head` gave it.
    head: Mapping[str, Any] | None = None
    # An encoder's `fit` hands it the support's features, as they are before the first step.
    on_features: Callable[[Any], None] | None = None
    # False where `Tuner.informed` will replace the state, so that no prompt is primed in vain.
    predicts: bool = True

    @property
    def may_stop_early(self) -> bool:
        return self.stop_loss is not None or self.patience is not None

    def stops_after(self, losses: Sequence[float]) -> bool:
        """From the loss that each step so far began with."""
        if self.stop_loss is not None and losses[-1] <= self.stop_loss:
            return True
        if self.patience is None or len(losses) <= self.patience:
            return False
        best_before, recent = min(losses[: -self.patience]), losses[-self.patience :]
        return min(recent) > (1 - LEAST_PROGRESS) * best_before

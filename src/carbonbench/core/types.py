"""What a method is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

# What a data set gives an example in place of a class: a number, or texts such as its words' tags.
Target = float | tuple[str, ...] | None
# In place of a class's index, in an open-set episode: a query of no class, or one turned away.
NONE = -1
# Among a cascade's artefacts: each query's stage, from 0, and what its calibration rows were worth.
ANSWERED_BY, CALIBRATED_ON = "answered_by", "calibrated_on"


@dataclass(frozen=True)
class Support:
    """An episode's labelled examples.

    | Family         | A label                                    | `classes`    |
    | -------------- | ------------------------------------------ | ------------ |
    | classification | an index into `classes`                    | the classes  |
    | tagging        | a BIO tag for each of `input.split(" ")`   | entity types |
    | generation     | the answers that count, the best first     | empty        |
    | regression     | a number within `range`                    | empty        |
    | decision       | [the index of the action taken, its reward] | the actions |

    In the simulator's `vector_regression`, a label is a list of numbers.
    """

    inputs: list[Any]
    labels: list[Any]
    classes: list[str]
    unlabelled: list[Any] = field(default_factory=list)
    domain: str | None = None
    language: str | None = None
    range: tuple[float, float] | None = None
    # Which paraphrase of a prompt template to use. 0 is the template itself.
    phrasing: int = 0
    # The simulator's stand-in for a memory: more (input, label) draws like the support's.
    further: list[tuple[Any, Any]] = field(default_factory=list)
    # Only for a method with a memory: what that knows each class by, however it was renamed.
    class_keys: list[str] = field(default_factory=list)
    # By name, for the classes of a text or image task that its data describes.
    descriptions: dict[str, str] = field(default_factory=dict)
    # Only for a method that is made of other entries: one number for related examples.
    groups: list[int] = field(default_factory=list)

    @property
    def targets(self) -> list[Any]:
        """What is to be predicted, under a name that suits every family."""
        return self.labels

    def with_further(self, count: int) -> "Support":
        """With the first `count` of `further` among its examples."""
        if count > len(self.further):
            raise ValueError(f"There are {len(self.further)} further draws, not {count}.")
        taken = self.further[:count]
        return replace(
            self,
            inputs=[*self.inputs, *(given for given, _ in taken)],
            labels=[*self.labels, *(label for _, label in taken)],
            further=self.further[count:],
        )


@dataclass(frozen=True)
class Queries:
    """The inputs to predict. Their labels never enter the method's process."""

    inputs: list[Any]


@dataclass(frozen=True)
class Predictions:
    """`labels`: one a query. `scores`: [queries, classes], logits or log-probabilities.

    `artefacts` is a dict of JSON to keep for an audit. `show` prints `prompts` (one a query) and
    `candidates` (one a class) beside each query.
    """

    labels: Any
    scores: Any = None
    artefacts: dict[str, Any] | None = None
    # The harness's, in an open-set episode: each query's novelty, and the method's own label.
    ranked: list[tuple[float, int | None]] | None = None

    def of(self, queries: Sequence[int]) -> "Predictions":
        """Those for some of the queries, without the artefacts."""
        labels, scores, ranked = (
            None if own is None else [own[at] for at in queries]
            for own in (self.labels, self.scores, self.ranked)
        )
        return Predictions(labels, scores, None, ranked)

"""A kind of label, with all that depends on it. Others ask the family, and never which it is."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, ClassVar, Protocol

from carbonbench.core.embedding import CanEmbed, Matrix
from carbonbench.core.inputs import Modality
from carbonbench.core.types import Predictions, Queries, Support, Target
from carbonbench.families.open_set import RankingUtility
from carbonbench.families.prompts import Prompt, Template
from carbonbench.families.reading import LabelReader
from carbonbench.families.thresholds import Thresholds
from carbonbench.families.wording import Wording

# A function of (the queries' true targets, checked predictions, the support) into [0, 1].
Utility = Callable[[Sequence[Any], Predictions, Support], float]
# [rows, questions, options]. See `Family.targets`.
Shares = list[list[list[float]]]
# From the queries' inputs to outputs that `Family.predict` takes.
Guess = Callable[[Sequence[Any]], list[Any]]
# What one query adds to an F1: the classes that it has right, and those that either side names.
Tally = tuple[Counter[Hashable], Counter[Hashable]]
Artefacts = Mapping[str, Any] | None

# What a method may need without knowing the family, which names the capability that gives it.
FEATURES, PROMPTING = "features", "prompting"


class InvalidPredictions(Exception):
    """What a method returned cannot be scored."""


class HasLabel(Protocol):
    """An example of a data set, with what its family's reader gave it."""

    @property
    def label(self) -> str: ...

    @property
    def target(self) -> Target: ...


@dataclass(frozen=True)
class SameScores:
    """A guess. Not a closure, which an export could not store."""

    scores: list[float]

    def __call__(self, inputs: Sequence[Any]) -> list[list[float]]:
        return [self.scores] * len(inputs)


class Family(ABC):
    """A kind of label. A method that calls `self.context.family` can serve several kinds."""

    # These enter the keys of stored results. Raise the first when prompts, parsing or targets
    # change, and the second when the same examples would give an episode other classes or labels.
    version: ClassVar[int] = 1
    sampling_version: ClassVar[int] = 1

    # -- What its labels are.
    # Whether episodes have classes. If not, shots and queries count per episode.
    has_classes: ClassVar[bool] = True
    # Whether an example counts for any number of classes, which its target holds, and not for one.
    several_classes: ClassVar[bool] = False
    # Whether a label is just the index of the example's class.
    labels_are_classes: ClassVar[bool] = False
    # Whether a label gives a whole input its class or classes, so that a classifier can be
    # exported. Such a family has `label_of`, `indices_in` and `suspicion`.
    classifies: ClassVar[bool] = False
    # Whether each class has a score of its own, which `thresholds` turn into a set of classes.
    label_sets: ClassVar[bool] = False
    # Whether labels are numbers, which `support.range` scales.
    has_range: ClassVar[bool] = False
    # Whether each word of a text has a label, and so a row of features.
    per_word: ClassVar[bool] = False

    # -- Where they come from.
    reader: ClassVar[type[LabelReader] | None] = None
    derived_from: ClassVar[str | None] = None  # in place of a reader: the family of its data
    modalities: ClassVar[tuple[Modality, ...] | None] = None  # None means all

    # -- How a model serves it.
    # The backbone capability behind FEATURES and PROMPTING, for those that it can use.
    capabilities: ClassVar[Mapping[str, str]] = {FEATURES: "embed", PROMPTING: "score"}
    # `class_means` where `targets` has one question, and `ridge` where each has two options, of
    # which `predict` takes the second's share. None if no encoder can serve it.
    head: ClassVar[str | None]
    template: ClassVar[str]  # the name of its default prompt template
    # The default for a model that cannot score `choices`, and so must be told them.
    reply_template: ClassVar[str | None] = None
    shows_every_example: ClassVar[bool] = True  # among its `demonstrations`

    # -- How it is scored and worded.
    utilities: ClassVar[Mapping[str, Utility]]  # the first is the default
    # For each utility that is an F1, and no mean over queries: from a truth and a prediction.
    tallies: ClassVar[Mapping[str, Callable[[Any, Any], Tally]]] = {}
    # Those that a task with `out_of_scope` has besides. Without any, it cannot have that key.
    ranking_utilities: ClassVar[Mapping[str, RankingUtility]] = {}
    wording: ClassVar[type[Wording]] = Wording
    noun: ClassVar[str] = "class"
    nouns: ClassVar[str] = "classes"
    remark: ClassVar[str] = ""  # that every description of its tasks must make

    @property
    def one_class_each(self) -> bool:
        return self.has_classes and not self.several_classes

    @property
    def simulated_only(self) -> bool:
        return not (self.reader or self.derived_from)

    # -- From a data set's examples to an episode's labels.

    def classes_of(self, example: HasLabel) -> Sequence[str]:
        """Those that it counts for in splits and episodes. Without classes, one with no name."""
        return (example.label,)

    def with_classes(self, target: Any, names: Mapping[str, str]) -> Target:
        """With `several_classes`: a target that keeps only these, each under its new name."""
        raise NotImplementedError

    def truth(self, example: HasLabel, indices: Mapping[str, int]) -> Any:
        """A query's label as JSON, with all that scoring needs. `indices` has the classes'."""
        target = example.target
        return list(target) if isinstance(target, tuple) else target

    def revealed(self, truth: Any, rng: random.Random) -> Any:
        """What a support example's label tells of its truth."""
        return truth

    def truths(self, examples: Iterable[HasLabel], classes: Sequence[str]) -> list[Any]:
        indices = {name: index for index, name in enumerate(classes)}
        return [self.truth(example, indices) for example in examples]

    def labels(
        self, examples: Iterable[HasLabel], classes: Sequence[str], rng: random.Random
    ) -> list[Any]:
        """As a support with these classes holds them."""
        return [self.revealed(truth, rng) for truth in self.truths(examples, classes)]

    def renamed(self, label: Any, names: Mapping[str, str]) -> Any:
        """An episode's label once its classes have these other names. An index stays as it is."""
        return label

    def named(self, value: Any, classes: Sequence[str]) -> Any:
        """A prediction or a query's label, with a class's name for each index."""
        return value

    # -- For a family that `classifies`.

    def label_of(self, indices: Collection[int]) -> Any:
        """The label of an input that is of just these classes."""
        raise NotImplementedError

    def indices_in(self, label: Any) -> Sequence[int]:
        """The classes that a label or a prediction names."""
        raise NotImplementedError

    def marks(self, labels: Iterable[Any], ways: int) -> list[list[float]]:
        """[rows, classes]: 1 where a label or a prediction names the class."""
        named = (set(self.indices_in(label)) for label in labels)
        return [[float(index in own) for index in range(ways)] for own in named]

    def thresholds(self, scores: Any, labels: Sequence[Any]) -> Thresholds | None:
        """With `label_sets`: from held-out rows' scores, [rows, classes], and their labels."""
        return None

    def suspicion(self, scores: Any, labels: Sequence[Any]) -> list[float]:
        """From the same: how wrong each label looks. Above 0, the model would give another."""
        raise NotImplementedError

    # -- What methods and the harness call.

    @property
    def default_utility(self) -> str:
        return next(iter(self.utilities))

    def utility(
        self, name: str, support: Support, truth: Sequence[Any], predictions: Predictions
    ) -> float:
        if ranking := self.ranking_utilities.get(name):
            return ranking.of(truth, predictions)
        return self.utilities[name](truth, predictions, support)

    def utility_names(self, open_set: bool = False) -> list[str]:
        return list(self.utilities)

    @abstractmethod
    def check(self, returned: Any, support: Support, queries: Queries) -> Predictions:
        """What `evaluate` returned, as plain lists, or InvalidPredictions."""

    @abstractmethod
    def predict(
        self, outputs: list[Any], support: Support, queries: Queries, artefacts: Artefacts = None
    ) -> Predictions:
        """From a head's rows, or from a language model's scores or strings, one a query."""

    @abstractmethod
    def guess(self, support: Support) -> Guess:
        """The trivial baseline, which uses no model."""

    def features(self, backbone: CanEmbed, inputs: Sequence[Any], unit: bool = True) -> Matrix:
        """[rows, width]: the frozen features that `targets` has a row for."""
        return backbone.embed(inputs, unit)

    def targets(self, support: Support) -> Shares:
        """[rows, questions, options]: the support's labels, in one form for all families.

        Each question about a row has shares over its options that sum to 1, or zeros where the
        answer was not seen. A class is one question with a share of 1.
        """
        raise TypeError(f"{type(self).__name__} has no targets that features can predict.")

    def decode(
        self, estimates: Shares, support: Support, queries: Queries, logits: bool = False
    ) -> Predictions:
        """From estimates of `targets` for the queries' rows: the shares, or their logits."""
        if self.head == "class_means":
            return self.predict([row[0] for row in estimates], support, queries)
        seconds = [[(softmax(pair) if logits else pair)[1] for pair in row] for row in estimates]
        return self.predict(seconds, support, queries)

    def vote(self, votes: list[Any], support: Support) -> tuple[Any, bool]:
        """One query's prediction from several, and whether a tie had to be broken."""
        return plurality(votes, votes)

    def groups(self, support: Support) -> list[int]:
        """Each example's class, over which demonstrations are balanced. Without classes, 0."""
        return [0] * len(support.labels)

    def demonstrations(self, support: Support, seed: int) -> list[int]:
        """Indices of the support's examples to show, so that any first few represent it."""
        return random.Random(seed).sample(range(len(support.labels)), len(support.labels))

    def prompt(
        self, template: Template, support: Support, shown: Sequence[int], generate: bool = False
    ) -> Prompt:
        """The task in words, with the support examples at `shown` as demonstrations.

        With `generate`, the model writes its answer even where there are `choices` to score.
        """
        template = template.phrased(support.phrasing)
        template = replace(template, instruction=self.instruct(template.instruction, support))
        written, choices = self.written(support), self.choices(support)
        examples = [(support.inputs[index], written[index]) for index in shown]
        if choices and not generate:
            return Prompt(template, examples, choices)
        return Prompt(template, examples, [], _allowance(written + choices))

    def instruct(self, instruction: str, support: Support) -> str:
        return instruction.replace("{classes}", ", ".join(class_names(support)))

    @abstractmethod
    def written(self, support: Support) -> list[str]:
        """Each support example's answer, as one line of a prompt."""

    def choices(self, support: Support) -> list[str]:
        """The answers that a language model scores. With none, it writes its own."""
        return []


def class_names(support: Support) -> list[str]:
    """As a prompt shows them: with spaces for underscores, unless that would confuse two."""
    names = [" ".join(name.replace("_", " ").split()) for name in support.classes]
    return names if len(set(names)) == len(names) and all(names) else list(support.classes)


def in_rounds(labelled: Iterable[tuple[int, int]], seed: int) -> list[int]:
    """Orders (index, class) pairs in rounds of one a class, each round in an order of its own."""
    generator, pairs = random.Random(seed), list(labelled)
    by_class: dict[int, list[int]] = {}
    for index, label in generator.sample(pairs, len(pairs)):
        by_class.setdefault(label, []).append(index)
    rounds = (generator.sample(row, len(row)) for row in zip_longest(*by_class.values()))
    return [index for row in rounds for index in row if index is not None]


def by_rarest(classes: Sequence[Collection[int]], ways: int) -> list[int]:
    """Each example's rarest class. Those with none form a last group."""
    counts = Counter(index for own in classes for index in own)
    return [min(own, key=counts.__getitem__, default=ways) for own in classes]


def plurality(votes: Sequence[Any], meanings: Sequence[Hashable]) -> tuple[Any, bool]:
    """The first vote for the commonest meaning, and whether another meaning is as common."""
    (winner, most), *others = Counter(meanings).most_common(2)
    return votes[meanings.index(winner)], any(count == most for _, count in others)


def softmax(logits: Sequence[float]) -> list[float]:
    top = max(logits)
    weights = [math.exp(logit - top) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]


def one_hot(index: int, length: int) -> list[float]:
    return [0.0] * index + [1.0] + [0.0] * (length - index - 1)


def _allowance(answers: Sequence[str]) -> int:
    """Tokens for about twice the longest answer. Outside ASCII, a token may hold one byte."""
    longest = max(len(answer.encode(errors="replace")) - len(answer) / 2 for answer in answers)
    return min(256, 16 + math.ceil(longest))


def balancing_weights(classes: Iterable[int]) -> dict[int, float]:
    """From each row's class, as scikit-learn's `balanced`. The rows' weights have a mean of 1."""
    counts = Counter(classes)
    return {own: counts.total() / (len(counts) * count) for own, count in counts.items()}

"""How `show` and the report word each family's labels and predictions."""

from dataclasses import dataclass
from typing import Any

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.inputs import Media
from carbonbench.families.spans import NO_ENTITY, spans_of, write
from carbonbench.results.layout import MEDIA

Example = dict[str, Any]
_FEATURES_SHOWN = 8


def example_view(episode: Episode, example: Labelled) -> Example:
    """An image or a clip is given as its path within the results folder."""
    if not isinstance(media := example.input, Media):
        return example._asdict()
    path = f"{MEDIA}/{episode.files[media.content]}"
    return {**example._asdict(), "input": path, **({"text": media.text} if media.text else {})}


def input_text(example: Example) -> str:
    given = example["input"]
    if isinstance(given, str):
        return f"{given}\n{example['text']}" if "text" in example else given
    more = f" and {len(given) - _FEATURES_SHOWN:,} more" if len(given) > _FEATURES_SHOWN else ""
    return ", ".join(f"{value:g}" for value in given[:_FEATURES_SHOWN]) + more


@dataclass
class Wording:
    classes: list[str]
    support_heading = query_heading = "Label"

    def ordered(self, support: list[Example]) -> list[Example]:
        return support

    def target(self, value: Any, example: Example) -> str:
        return str(value)

    def shown(self, example: Example) -> str:
        return self.truth(example)

    def truth(self, example: Example) -> str:
        return self.target(example["label"], example)

    def prediction(self, query: Example) -> str:
        if query["prediction"] is None:
            return f"no answer in {query['reply']!r}" if "reply" in query else "no answer"
        return self.target(query["prediction"], query)

    def verdict(self, query: Example) -> str:
        return self.prediction(query)

    def tally(self, queries: list[Example]) -> list[str]:
        return []

    def best_utility(self, query: Example) -> float:
        return 1.0

    def classes_of(self, query: Example) -> list[str]:
        """The true ones, which `confusions` can name."""
        return []

    def confusions(self, query: Example) -> list[tuple[str, str]]:
        """Of a wrong answer: each true class, with what was given for it."""
        return []


class _RightOrWrong(Wording):
    def is_right(self, query: Example) -> bool:
        return query["prediction"] is not None and self.prediction(query) == self.truth(query)

    def verdict(self, query: Example) -> str:
        return "right" if self.is_right(query) else f"WRONG: {super().verdict(query)}"

    def tally(self, queries: list[Example]) -> list[str]:
        return [f"{sum(map(self.is_right, queries))} of {len(queries)} right"]


class _Classification(_RightOrWrong):
    def ordered(self, support: list[Example]) -> list[Example]:
        return sorted(support, key=lambda example: example["label"])

    def target(self, value: Any, example: Example) -> str:
        return self.classes[value]

    def classes_of(self, query: Example) -> list[str]:
        return [self.truth(query)]

    def confusions(self, query: Example) -> list[tuple[str, str]]:
        return [(self.truth(query), self.prediction(query))]


class _Decision(_Classification):
    support_heading, query_heading = "Logged action", "Best action"

    def shown(self, example: Example) -> str:
        action, reward = example["label"]
        return f"{self.classes[action]} (reward {reward:g})"

    def truth(self, example: Example) -> str:
        rewards = example["label"]
        return self.classes[rewards.index(max(rewards))]

    def best_utility(self, query: Example) -> float:
        return max(query["label"])


class _Tagging(_RightOrWrong):
    support_heading = query_heading = "Entities"

    def target(self, value: Any, example: Example) -> str:
        names = {name: name for name in self.classes}
        return write(example["input"].split(" "), spans_of(value), names)

    def is_right(self, query: Example) -> bool:
        return spans_of(query["prediction"]) == spans_of(query["label"])

    def classes_of(self, query: Example) -> list[str]:
        return [span.kind for span in spans_of(query["label"])]

    def confusions(self, query: Example) -> list[tuple[str, str]]:
        """Entities are matched by both their ends, as the utility matches them."""
        true, given = (
            {(span.start, span.stop): span.kind for span in spans_of(query[side])}
            for side in ("label", "prediction")
        )
        pairs = [(true.get(ends, NO_ENTITY), given.get(ends, NO_ENTITY)) for ends in true | given]
        return [(truth, prediction) for truth, prediction in pairs if truth != prediction]


class _Generation(Wording):
    support_heading = query_heading = "Answers"

    def truth(self, example: Example) -> str:
        return " | ".join(example["label"])


class _Regression(Wording):
    support_heading = query_heading = "Target"

    def target(self, value: Any, example: Example) -> str:
        return f"{value:.6g}"


class _VectorRegression(_Regression):
    def target(self, value: Any, example: Example) -> str:
        return ", ".join(f"{number:.3g}" for number in value)


WORDING: dict[str, type[Wording]] = {
    "classification": _Classification,
    "tagging": _Tagging,
    "generation": _Generation,
    "regression": _Regression,
    "decision": _Decision,
    "vector_regression": _VectorRegression,
}

"""How `show` and the report word a family's labels and predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class WordedExample(NamedTuple):
    """A query with what a method gave for it, or a support example."""

    input: Any
    label: Any
    prediction: Any = None
    reply: str | None = None  # what a language model wrote


@dataclass
class Wording:
    classes: list[str]
    support_heading = query_heading = "Label"

    def rank(self, label: Any) -> Any:
        """The support is listed in this order."""
        return 0

    def text(self, value: Any, example: WordedExample) -> str:
        """Of a label or a prediction."""
        return str(value)

    def shown(self, example: WordedExample) -> str:
        """A support example's label."""
        return self.truth(example)

    def truth(self, query: WordedExample) -> str:
        return self.text(query.label, query)

    def prediction(self, query: WordedExample) -> str:
        if query.prediction is None:
            return "no answer" if query.reply is None else f"no answer in {query.reply!r}"
        return self.text(query.prediction, query)

    def verdict(self, query: WordedExample) -> str:
        return self.prediction(query)

    def tally(self, queries: list[WordedExample]) -> list[str]:
        return []

    def best_utility(self, query: WordedExample) -> float:
        return 1.0

    def classes_of(self, query: WordedExample) -> list[str]:
        """The true ones, which `confusions` can name."""
        return []

    def confusions(self, query: WordedExample) -> list[tuple[str, str]]:
        """Of a wrong answer: each true class, with what was given for it."""
        return []


class RightOrWrong(Wording):
    def is_right(self, query: WordedExample) -> bool:
        return query.prediction is not None and self.prediction(query) == self.truth(query)

    def verdict(self, query: WordedExample) -> str:
        return "right" if self.is_right(query) else f"WRONG: {super().verdict(query)}"

    def tally(self, queries: list[WordedExample]) -> list[str]:
        return [f"{sum(map(self.is_right, queries))} of {len(queries)} right"]

"""One short written answer a query."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import Any, ClassVar

from carbonbench.core.data_table import as_list, text_of
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families import answers
from carbonbench.families.base import (
    PROMPTING,
    Artefacts,
    Family,
    Guess,
    InvalidPredictions,
    Utility,
    plurality,
)
from carbonbench.families.checks import one_a_query, without_scores
from carbonbench.families.reading import LabelReader, LabelsRead
from carbonbench.families.wording import WordedExample, Wording

MAX_ANSWER_CHARACTERS = 10_000


def best_of_accepted(nearness: Callable[[list[str], list[str]], float]) -> Utility:
    def utility(truth: Sequence[list[str]], predictions: Predictions, support: Support) -> float:
        given = (answers.tokens(text, support.language) for text in predictions.labels)
        return fmean(
            max(nearness(words, answers.tokens(text, support.language)) for text in accepted)
            for words, accepted in zip(given, truth, strict=True)
        )

    return utility


class AnswerReader(LabelReader):
    usual_names = ("answer", "answers")

    def suits(self) -> bool:
        return self.column in self.table.called(*self.usual_names)

    def is_label(self, placeholder: str) -> bool:
        return self.suits()

    def read(self, inputs: list[int], classes: Collection[str]) -> LabelsRead:
        found = list(map(_accepted, self.table.cells(self.column)))
        self.table.object_to(
            [row for row, texts in enumerate(found) if not texts],
            f"The label column '{self.table.header[self.column]}' is blank",
            "Fill it in, or remove the row: a blank answer cannot be scored.",
        )
        return LabelsRead(targets=found)


def _accepted(cell: Any) -> tuple[str, ...]:
    # SQuAD's answers carry their positions, as a map of lists or a list of maps.
    given = cell.get("text") if isinstance(cell, dict) else cell
    each = [given] if (listed := as_list(given)) is None else listed
    texts = (text_of(one.get("text") if isinstance(one, dict) else one) for one in each)
    return tuple(dict.fromkeys(filter(None, texts)))


class AnswerWording(Wording):
    support_heading = query_heading = "Answers"

    def truth(self, query: WordedExample) -> str:
        return " | ".join(query.label)


class Generation(Family):
    utilities: ClassVar = {
        "exact_match": best_of_accepted(answers.exact_match),
        "token_f1": best_of_accepted(answers.token_f1),
        "edit_similarity": best_of_accepted(answers.edit_similarity),
    }
    has_classes = False
    reader, wording = AnswerReader, AnswerWording
    capabilities: ClassVar = {PROMPTING: "generate"}
    head = None
    template = "question"

    def check(self, returned: Any, support: Support, queries: Queries) -> Predictions:
        given = without_scores(one_a_query(returned, queries))
        for answer in given.labels:
            if not isinstance(answer, str):
                raise InvalidPredictions(f"The answer {answer!r:.60} is not one string.")
            if re.search("[\ud800-\udfff]", answer):
                raise InvalidPredictions(f"The answer {answer!r:.60} is not valid Unicode.")
            if len(answer) > MAX_ANSWER_CHARACTERS:
                raise InvalidPredictions(
                    f"An answer has {len(answer):,} characters, over the limit of "
                    f"{MAX_ANSWER_CHARACTERS:,}."
                )
        return given

    def predict(
        self, outputs: list[Any], support: Support, queries: Queries, artefacts: Artefacts = None
    ) -> Predictions:
        return Predictions([text.strip() for text in outputs], None, dict(artefacts or {}))

    def vote(self, votes: list[Any], support: Support) -> tuple[Any, bool]:
        """Replies that score alike vote together. A blank one counts only if all are."""
        votes = list(filter(None, votes)) or votes
        return plurality(votes, [tuple(answers.tokens(text, support.language)) for text in votes])

    def guess(self, support: Support) -> Guess:
        [(commonest, _)] = Counter(self.written(support)).most_common(1)
        return lambda inputs: [commonest] * len(inputs)

    def written(self, support: Support) -> list[str]:
        return [" ".join(accepted[0].split()) for accepted in support.labels]

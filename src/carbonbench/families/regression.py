"""One number a query, on a declared range."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from statistics import fmean, median
from sys import float_info
from typing import Any, ClassVar

from carbonbench.core.data_table import column_name, text_of
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families import replies
from carbonbench.families.base import (
    Artefacts,
    Family,
    Guess,
    InvalidPredictions,
    Shares,
    softmax,
)
from carbonbench.families.checks import one_a_query, without_scores
from carbonbench.families.reading import CLASS_WORDS, FEW_VALUES, LabelReader, LabelsRead
from carbonbench.families.wording import WordedExample, Wording

MAX_STEPS = 10  # between the least and the greatest value that a language model scores
_WHOLE = re.compile(r"[-+\N{MINUS SIGN}]?\d*([.,]0*)?")
_SECTION = re.compile(r"[1-9]\d*[.,]0*[1-9]\d*")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


def one_minus_mse(truth: Sequence[float], predictions: Predictions, support: Support) -> float:
    """1 - the mean squared error over the range squared, and no less than 0.

    A query with no answer is out by the whole range.
    """
    low, high = range_of(support)
    pairs = zip(truth, predictions.labels, strict=True)
    errors = [1.0 if given is None else (true - given) / (high - low) for true, given in pairs]
    return max(0.0, 1 - sum(error * error for error in errors) / len(errors))


class NumberReader(LabelReader):
    def suits(self) -> bool:
        table, column = self.table, self.column
        if not table.is_numeric(column):
            return False
        values = set(map(text_of, table.cells(column)))
        # Codes such as 1.1 and 1.2 recur, so they stay classes unless the column says otherwise.
        if _are_codes(column_name(table.header[column]), values, len(table.rows)):
            return False
        has_fractions, are_many = not all(map(_WHOLE.fullmatch, values)), len(values) > FEW_VALUES
        signs = has_fractions + are_many + (column in table.called("score", "rating"))
        return signs > 1 or 2 * len(values) > len(table.rows) > 2 * FEW_VALUES

    def read(self, inputs: list[int], classes: Collection[str]) -> LabelsRead:
        table = self.table
        # A spreadsheet's last row would pass for an example, and stretch the range.
        if any(text_of(cell).casefold().rstrip(":") in _TOTALS for cell in table.rows[-1]):
            fix = "Remove it or, if it is an example, move it up."
            table.object_to([len(table.rows) - 1], "The last row looks like a total", fix)
        return LabelsRead(targets=table.numbers(self.columns, "label")[0])


def _are_codes(name: str, values: set[str], rows: int) -> bool:
    """Ratings can be called `label` too, but some of those are whole or under 1."""
    if 2 * len(values) > rows or not CLASS_WORDS.search(name) or re.search("score|rating", name):
        return False
    return "label" not in name or all(map(_SECTION.fullmatch, values))


class NumberWording(Wording):
    support_heading = query_heading = "Target"

    def text(self, value: Any, example: WordedExample) -> str:
        return f"{value:.6g}"


class Regression(Family):
    utilities: ClassVar = {"one_minus_mse": one_minus_mse}
    has_classes, has_range = False, True
    reader, wording = NumberReader, NumberWording
    head = "ridge"
    template = "rating"

    def check(self, returned: Any, support: Support, queries: Queries) -> Predictions:
        given = without_scores(one_a_query(returned, queries))
        for value in replies.given_answers(given):
            if not is_finite(value):
                raise InvalidPredictions(f"The prediction {value!r:.60} is not a finite number.")
        return replace(given, labels=[None if x is None else float(x) for x in given.labels])

    def predict(
        self, outputs: list[Any], support: Support, queries: Queries, artefacts: Artefacts = None
    ) -> Predictions:
        """A head's row is [a share of the range]. A longer row scores `choices`.

        Their expected value has less squared error than the likeliest one. A reply may give any
        number.
        """
        low, high = range_of(support)
        if isinstance(outputs[0], str):
            read = [
                x if x is None else min(max(x, low), high) for x in map(replies.number, outputs)
            ]
            return replies.matched(read, outputs, artefacts or {})
        if len(outputs[0]) == 1:
            values = [low + share * (high - low) for [share] in outputs]
        else:
            levels = list(map(float, _levels(support)))
            values = [
                sum(share * level for share, level in zip(softmax(row), levels, strict=True))
                for row in outputs
            ]
            artefacts = {**(artefacts or {}), "candidate_scores": outputs}
        clipped = [min(max(value, low), high) for value in values]
        return Predictions(clipped, None, dict(artefacts or {}))

    def vote(self, votes: list[Any], support: Support) -> tuple[Any, bool]:
        return median(votes), False

    def guess(self, support: Support) -> Guess:
        mean = [fmean(_shares(support))]
        return lambda inputs: [mean] * len(inputs)

    def targets(self, support: Support) -> Shares:
        """A value is a mixture of the range's two ends."""
        return [[[1.0 - share, share]] for share in _shares(support)]

    def instruct(self, instruction: str, support: Support) -> str:
        low, high = range_of(support)
        return instruction.replace("{low}", f"{low:.10g}").replace("{high}", f"{high:.10g}")

    def written(self, support: Support) -> list[str]:
        levels = _levels(support)
        return [f"{min(levels, key=lambda at: abs(float(at) - y)):f}" for y in support.labels]

    def choices(self, support: Support) -> list[str]:
        return [f"{level:f}" for level in _levels(support)]


def is_finite(value: Any) -> bool:
    # `math.isfinite` would raise on a whole number that is too large for a float.
    is_number = isinstance(value, Real)
    return is_number and abs(value) <= float_info.max


def range_of(support: Support) -> tuple[float, float]:
    assert support.range, "a regression declares its range"
    return support.range


def _shares(support: Support) -> list[float]:
    low, high = range_of(support)
    return [(value - low) / (high - low) for value in support.labels]


def _levels(support: Support) -> list[Decimal]:
    """Round numbers, evenly spaced, that cover the support's values within the range."""
    low, high = min(support.labels), max(support.labels)
    if math.isclose(low, high):
        low, high = range_of(support)
    least, most = Decimal(str(low)), Decimal(str(high))
    power = ((most - least) / MAX_STEPS).adjusted()
    steps = (Decimal(size).scaleb(power).normalize() for size in (1, 2, 5, 10))
    step = next(step for step in steps if step * MAX_STEPS >= most - least)
    levels = (step * n for n in range(math.floor(least / step), math.ceil(most / step) + 1))
    low, high = range_of(support)
    return [level for level in levels if low <= float(level) <= high]

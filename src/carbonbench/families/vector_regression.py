"""Several numbers a query, as the simulator gives them. The range is a scale, and clips none."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import (
    FEATURES,
    Artefacts,
    Family,
    Guess,
    InvalidPredictions,
    Shares,
)
from carbonbench.families.checks import one_a_query, sized_list, without_scores
from carbonbench.families.regression import NumberWording, is_finite, one_minus_mse, range_of
from carbonbench.families.wording import WordedExample


def one_minus_mean_mse(
    truth: Sequence[list[float]], predictions: Predictions, support: Support
) -> float:
    """As in regression, over every output of every query."""
    true, predicted = ([y for row in rows for y in row] for rows in (truth, predictions.labels))
    return one_minus_mse(true, Predictions(predicted), support)


class VectorWording(NumberWording):
    def text(self, value: Any, example: WordedExample) -> str:
        return ", ".join(f"{number:.3g}" for number in value)


class VectorRegression(Family):
    utilities: ClassVar = {"one_minus_mse": one_minus_mean_mse}
    capabilities: ClassVar = {FEATURES: "embed"}
    modalities = ("features",)
    has_classes, has_range = False, True
    wording = VectorWording
    head = "ridge"

    def check(self, returned: Any, support: Support, queries: Queries) -> Predictions:
        given, outputs = without_scores(one_a_query(returned, queries)), len(support.labels[0])
        rows = [sized_list(row, outputs, "numbers", "outputs") for row in given.labels]
        for row in rows:
            if not all(map(is_finite, row)):
                raise InvalidPredictions(f"The prediction {row!r:.60} is not all finite numbers.")
        return replace(given, labels=[list(map(float, row)) for row in rows])

    def predict(
        self, outputs: list[Any], support: Support, queries: Queries, artefacts: Artefacts = None
    ) -> Predictions:
        """A row has a share of the range for each output."""
        low, high = range_of(support)
        values = [[low + share * (high - low) for share in row] for row in outputs]
        return Predictions(values, None, dict(artefacts or {}))

    def guess(self, support: Support) -> Guess:
        means = list(map(fmean, zip(*_shares(support), strict=True)))
        return lambda inputs: [means] * len(inputs)

    def targets(self, support: Support) -> Shares:
        """Each output is a question, and its value a mixture of the range's two ends."""
        return [[[1.0 - share, share] for share in row] for row in _shares(support)]

    def written(self, support: Support) -> list[str]:
        return [", ".join(f"{value:g}" for value in row) for row in support.labels]


def _shares(support: Support) -> list[list[float]]:
    low, high = range_of(support)
    return [[(value - low) / (high - low) for value in row] for row in support.labels]

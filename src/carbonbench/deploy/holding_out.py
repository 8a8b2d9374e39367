"""The config fitted again without some rows, for its accuracy and the meaning of its scores."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from carbonbench.data.items import Item
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.manifest import HeldOut
from carbonbench.deploy.probabilities import fit_temperature, scores_of
from carbonbench.deploy.rows import FOLDS, Rows
from carbonbench.families.base import PROMPTING
from carbonbench.methods.base import Method

# Enough for one temperature.
ENOUGH_ROWS = 400


def hold_out(
    built: Method, rows: Rows, seen: Iterable[Item], seed: int, batch_size: int
) -> tuple[HeldOut, float] | None:
    """With the temperature. What tunes or prompts is fitted once, and the rest five times."""
    from scipy.stats import binomtest

    is_dear = bool({"trainable", PROMPTING} & set(built.needs))
    scores, labels, truth = [], [], list[int]()
    for fold in islice(rows.folds(seen), 1 if is_dear else FOLDS):
        held: list[int] = []
        for unit in fold:
            held += unit * (len(truth) + len(held) < ENOUGH_ROWS)
        if not held:
            break
        fitted = Fitted.fit(built, rows.part(sorted({*range(len(rows.items))} - {*held})), seed)
        # Of a very large group, only some rows are asked.
        asked = rows.part(held[:ENOUGH_ROWS])
        for start in range(0, len(asked.inputs), batch_size):
            predicted = fitted.predict(asked.inputs[start : start + batch_size])
            scores.append(scores_of(predicted, fitted.ways))
            labels += predicted.labels
        truth += asked.labels
    if not truth:
        return None
    right = sum(label == true for label, true in zip(labels, truth, strict=True))
    lo, hi = binomtest(right, len(truth)).proportion_ci(method="wilson")
    found = HeldOut(rows=len(truth), accuracy=right / len(truth), lo=lo, hi=hi)
    return found, fit_temperature(np.concatenate(scores), np.array(truth))

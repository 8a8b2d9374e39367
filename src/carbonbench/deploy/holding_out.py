"""Predicting rows that a fit has not seen, for its accuracy and the meaning of its scores."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from carbonbench.data.items import Item
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.manifest import HeldOut
from carbonbench.deploy.probabilities import fit_temperature, scores_of
from carbonbench.deploy.rows import FOLDS, Rows
from carbonbench.families.base import PROMPTING
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import Method

# Enough for one temperature.
ENOUGH_ROWS = 400


class Trial(NamedTuple):
    fitted: Fitted
    rows: list[int]  # that it has not seen


def hold_out(
    built: Method,
    fitted: Fitted,
    prompts: Sequence[Prompt],
    rows: Rows,
    seen: Sequence[Item],
    batch_size: int,
) -> tuple[HeldOut, float] | None:
    """With the temperature. `seen` are the rows of its trainings, and `prompts` the fit's own."""
    from scipy.stats import binomtest

    quoted = {text for prompt in prompts for text, _ in prompt.demonstrations}
    shown = [item for item in rows.items if item.input in quoted]
    # Another prompt can score very differently. But the rows that a long one leaves out are
    # mostly of the large classes.
    as_it_is = (
        bool(prompts) and "trainable" not in built.needs and 2 * len(shown) <= len(rows.items)
    )
    trials: Iterable[Trial] = _refits(built, rows, seen, fitted.seed)
    if as_it_is:
        trials = [Trial(fitted, _first_rows(sorted(chain(*rows.folds([*seen, *shown]))), 0))]
    scores, labels, truth = [], [], list[int]()
    for trial in trials:
        asked = rows.part(trial.rows[: ENOUGH_ROWS - len(truth)])
        for start in range(0, len(asked.inputs), batch_size):
            predicted = trial.fitted.predict(asked.inputs[start : start + batch_size])
            scores.append(scores_of(predicted, fitted.ways))
            labels += predicted.labels
        truth += asked.labels
    if not truth:
        return None
    right = sum(label == true for label, true in zip(labels, truth, strict=True))
    lo, hi = binomtest(right, len(truth)).proportion_ci(method="wilson")
    found = HeldOut(
        rows=len(truth), refitted=not as_it_is, accuracy=right / len(truth), lo=lo, hi=hi
    )
    return found, fit_temperature(np.concatenate(scores), np.array(truth))


def _refits(built: Method, rows: Rows, seen: Sequence[Item], seed: int) -> Iterator[Trial]:
    """What tunes or prompts is fitted once. Each fit replaces the last in the backbone."""
    is_dear, count = bool({"trainable", PROMPTING} & set(built.needs)), 0
    for fold in islice(rows.folds(seen), 1 if is_dear else FOLDS):
        if held := _first_rows(fold, count):
            others = sorted({*range(len(rows.items))} - {*held})
            yield Trial(Fitted.fit(built, rows.part(others), seed), held)
            count += len(held)


def _first_rows(units: list[list[int]], already: int) -> list[int]:
    """Whole units, until there are enough rows."""
    held: list[int] = []
    for unit in units:
        if already + len(held) < ENOUGH_ROWS:
            held += unit
    return held

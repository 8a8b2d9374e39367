"""A voter is one order of the demonstrations. Its scores may be calibrated, and several pooled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from carbonbench.backbones.capabilities import Answers, CanPrompt
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import Family
from carbonbench.families.prompts import Prompt
from carbonbench.families.replies import UNANSWERED

RAW_SCORES = "log_probabilities"
CONTENT_FREE = ("N/A", "[MASK]", "")
FOLDS = 5
_LOG_TEMPERATURES = np.linspace(-4, 4, 401)


class Ballot(NamedTuple):
    outputs: list[Any]  # for each query, a row of scores or a reply
    artefacts: dict[str, Any]


class Voter:
    def __init__(self, backbone: CanPrompt, prompt: Prompt, order: list[int], cache: bool) -> None:
        self._backbone, self.order = backbone, order
        self._primed = backbone.prime(prompt, cache)

    def answer(self, texts: Sequence[str]) -> Ballot:
        return self._ballot(self._backbone.answer(self._primed, texts))

    def _ballot(self, answers: Answers) -> Ballot:
        return Ballot(answers.outputs, {"demonstrations": self.order, **answers.artefacts})


class ContextualVoter(Voter):
    """Divides each label's probability by its share on content-free inputs.

    That bias comes from the demonstrations. So a long query, which sees fewer, is divided by what
    those fewer give.
    """

    def __init__(self, backbone: CanPrompt, prompt: Prompt, order: list[int], cache: bool) -> None:
        super().__init__(backbone, prompt, order, cache)
        self._content_free: dict[int, Answers] = {}
        self._bias(self._primed.shown)

    def _ballot(self, answers: Answers) -> Ballot:
        pairs = zip(answers.outputs, answers.shown, strict=True)
        calibrated = [(row - self._bias(shown)).tolist() for row, shown in pairs]
        probes = [
            {"shown": shown, "prompts": free.prompts, RAW_SCORES: free.outputs}
            for shown, free in self._content_free.items()
        ]
        record = {RAW_SCORES: answers.outputs, "content_free": probes}
        return Ballot(calibrated, super()._ballot(answers).artefacts | record)

    def _bias(self, shown: int) -> np.ndarray:
        if shown not in self._content_free:
            # Under a bare template, an empty input leaves no token to continue.
            texts = [text for text in CONTENT_FREE if self._primed.prompt.text(text, shown).strip()]
            primed = replace(self._primed, shown=shown)
            self._content_free[shown] = self._backbone.answer(primed, texts)
        return contextual_bias(self._content_free[shown].outputs)


def pooled(ballots: Sequence[Ballot]) -> Ballot:
    """Of scores: the log of each label's mean probability. One ballot stays as it is."""
    if len(ballots) == 1:
        return ballots[0]
    shares = log_softmax(np.array([ballot.outputs for ballot in ballots]))
    scores = np.logaddexp.reduce(shares, axis=0) - np.log(len(ballots))
    records = [{RAW_SCORES: ballot.outputs} | ballot.artefacts for ballot in ballots]
    return Ballot(scores.tolist(), _merged(records))


def elected(
    ballots: Sequence[Ballot], family: Family, support: Support, queries: Queries
) -> Predictions:
    """Of replies: what the family makes of each query's votes. An unmatched reply casts none."""
    each = [family.predict(replies, support, queries, record) for replies, record in ballots]
    if len(each) == 1:
        return each[0]
    labels, ties = [], 0
    for votes in zip(*(predictions.labels for predictions in each), strict=True):
        cast = [vote for vote in votes if vote is not None]
        label, tied = family.vote(cast, support) if cast else (None, False)
        labels.append(label)
        ties += tied
    records = [
        {**(predictions.artefacts or {}), "replies": ballot.outputs}
        for predictions, ballot in zip(each, ballots, strict=True)
    ]
    unanswered = [at for at, label in enumerate(labels) if label is None]
    return Predictions(labels, None, _merged(records) | {"ties": ties, UNANSWERED: unanswered})


def _merged(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Each voter's record, the sums of their counts, and the first one's wording."""
    first = records[0]
    counts = [name for name, value in first.items() if isinstance(value, int)]
    wording = [name for name in ("demonstrations", "prompts", "candidates") if name in first]
    return {
        **{name: first[name] for name in wording},
        **{name: sum(record[name] for record in records) for name in counts},
        "votes": records,
    }


def log_softmax(scores: Any) -> np.ndarray:
    shifted = scores - np.max(scores, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def contextual_bias(scores: Sequence[Sequence[float]]) -> np.ndarray:
    """Zhao et al. (2021): the log of each label's share of its probability on no content."""
    return log_softmax(np.logaddexp.reduce(scores, axis=0))


def folds(shown: Sequence[int], groups: Sequence[int]) -> list[list[int]]:
    """Deals the demonstrations so that each fold takes as few as it can from any one class."""
    by_class = sorted(shown, key=groups.__getitem__)
    return [by_class[start::FOLDS] for start in range(min(FOLDS, len(shown)))]


def fit_temperature(scores: Sequence[Sequence[float]], truth: Sequence[int]) -> float:
    """Guo et al. (2017): the divisor of the scores under which the true labels are likeliest.

    Its logarithm has a standard normal prior. A few examples are often all right, and would then
    drive it to 0.
    """
    if not truth:
        return 1.0
    given, rows = np.array(scores), np.arange(len(truth))

    def loss(log_temperature: float) -> float:
        likelihood = log_softmax(given / np.exp(log_temperature))[rows, truth].sum()
        return log_temperature**2 / 2 - likelihood

    return float(np.exp(min(_LOG_TEMPERATURES, key=loss)))

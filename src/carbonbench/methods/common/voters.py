"""A voter is one order of the demonstrations. Several are pooled into one prediction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import Family
from carbonbench.families.prompts import Prompt
from carbonbench.families.replies import UNANSWERED
from carbonbench.methods.common.calibration import CONTENT_FREE, contextual_bias, log_softmax

RAW_SCORES = "log_probabilities"


class Ballot(NamedTuple):
    outputs: list[Any]  # for each query, a row of scores or a reply
    artefacts: dict[str, Any]


class Voter:
    def __init__(self, backbone: Any, prompt: Prompt, order: list[int], cache: bool) -> None:
        self._backbone, self.order = backbone, order
        self._primed = backbone.prime(prompt, cache)

    def answer(self, texts: Sequence[str]) -> Ballot:
        return self._ballot(self._backbone.answer(self._primed, texts))

    def _ballot(self, answers: Any) -> Ballot:
        return Ballot(answers.outputs, {"demonstrations": self.order, **answers.artefacts})


class ContextualVoter(Voter):
    """Divides each label's probability by its share on content-free inputs.

    That bias comes from the demonstrations. So a long query, which sees fewer, is divided by what
    those fewer give.
    """

    def __init__(self, backbone: Any, prompt: Prompt, order: list[int], cache: bool) -> None:
        super().__init__(backbone, prompt, order, cache)
        self._content_free: dict[int, Any] = {}
        self._bias(self._primed.shown)

    def _ballot(self, answers: Any) -> Ballot:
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

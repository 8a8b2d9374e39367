"""Reading a written reply where the answers form a fixed list, or are numbers.

A reply that names no answer is the prediction None, which is wrong and not invalid.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from carbonbench.core.types import Predictions
from carbonbench.families import answers

UNANSWERED = "unanswered_queries"
# What follows must not continue the number, as in "1,500" or "3/4".
_NUMBER = re.compile(r"[\s*\"'`]*([-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)(?![.,/:]?\d)")


class Names:
    """Matches a reply to the one name that it is. One that merely occurs in it does not count."""

    def __init__(self, names: Sequence[str], language: str | None) -> None:
        # From strict to loose, so that `C` and `C++` stay apart.
        self._forms: list[Callable[[str], str]]
        self._forms = [str.strip, _folded, partial(_words, language=language)]
        self._known = [[form(name) for name in names] for form in self._forms]

    def index(self, reply: str) -> int | None:
        for text in _readings(reply):
            for form, known in zip(self._forms, self._known, strict=True):
                if (given := form(text)) and known.count(given) == 1:
                    return known.index(given)
        return None


def number(reply: str) -> float | None:
    """The number that the reply begins with."""
    found = (_NUMBER.match(text.replace("\N{MINUS SIGN}", "-")) for text in _readings(reply))
    return next((float(match[1]) for match in found if match), None)


def matched(labels: list[Any], replies: list[str], artefacts: Mapping[str, Any]) -> Predictions:
    """A reply that was cut off or refused has its own count, so it is not also called unmatched."""
    unanswered = [at for at, label in enumerate(labels) if label is None]
    counted = (artefacts.get(name, ()) for name in ("cut_off_queries", "refused_queries"))
    unmatched = set(unanswered).difference(*counted)
    record = {"replies": replies, "unmatched_replies": len(unmatched), UNANSWERED: unanswered}
    return Predictions(labels, None, {**artefacts, **record})


def given_answers(predictions: Predictions) -> list[Any]:
    """The labels, less each None that the artefacts declare. Any other None is a mistake."""
    artefacts = predictions.artefacts
    declared = artefacts.get(UNANSWERED) if isinstance(artefacts, dict) else None
    excused = declared if isinstance(declared, list) else []
    labels = enumerate(predictions.labels)
    return [label for at, label in labels if label is not None or at not in excused]


def _readings(reply: str) -> tuple[str, str]:
    """A chat model often repeats the cue, as in "Label: lost card"."""
    return reply, reply.partition(":")[2]


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def _words(text: str, language: str | None) -> str:
    # A sign is part of a name such as `-1`, and other punctuation is not.
    signed = re.sub(r"(?<!\w)-(?=\d)", "\N{MINUS SIGN}", text)
    return " ".join(answers.tokens(re.sub(r"[-_]|(?<=\d)\W(?=\d)", " ", signed), language))

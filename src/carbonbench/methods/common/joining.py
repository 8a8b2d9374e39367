"""The artefacts of several requests or clients, joined as those of one call would be."""

from collections.abc import Mapping, Sequence
from typing import Any

from carbonbench.core.types import ANSWERED_BY
from carbonbench.families.replies import UNANSWERED

_ONE_A_QUERY = (
    *("prompts", "replies", "dropped_by_query", "log_probabilities", "candidate_scores"),
    ANSWERED_BY,
)
_PLACES = (UNANSWERED, "cut_off_queries", "refused_queries")
_COUNTS = (
    *("ties", "dropped_demonstrations", "cut_off_replies", "refused_replies"),
    *("unmatched_replies", "unmatched_entities"),
)
BY_QUERY = (*_ONE_A_QUERY, *_PLACES, *_COUNTS, "candidates")  # which some requests may lack
JOINED = (*BY_QUERY, "votes")
# The merge warns of these, so those of all clients are added up.
_SHORTFALLS = (
    *("truncated_inputs", "missing_demonstrations"),
    *("missing_candidates", "missing_retrieved"),
)

Places = Sequence[Sequence[int]]  # for each part, where its queries stand among the episode's


def in_order(values: list[list[Any]], places: Places) -> list[Any]:
    found = dict(
        pair for own in zip(places, values, strict=True) for pair in zip(*own, strict=True)
    )
    return [found[place] for place in sorted(found)]


def joined_artefacts(records: list[Any], places: Places) -> Any:
    """What a plug-in varies between requests is listed by request."""
    if strays := [record for record in records if not isinstance(record, dict | None)]:
        return strays[0]
    if not any(records):
        return records[0]
    names = dict.fromkeys(name for record in records for name in record or {})
    return {n: _one(n, [(record or {}).get(n) for record in records], places) for n in names}


def shortfalls(records: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    named = (name for name in _SHORTFALLS if any(name in record for record in records))
    return {name: sum(record.get(name, 0) for record in records) for name in named}


def _one(name: str, values: list[Any], places: Places) -> Any:
    if name in BY_QUERY and None in values:
        values = [
            _blank(name, values, len(part)) if own is None else own
            for own, part in zip(values, places, strict=True)
        ]
    if name in _COUNTS and all(isinstance(value, int) for value in values):
        return sum(values)
    if all(isinstance(value, list) for value in values):
        if name in _ONE_A_QUERY and list(map(len, values)) == list(map(len, places)):
            return in_order(values, places)
        if name in _PLACES:
            pairs = zip(values, places, strict=True)
            return sorted(
                place for own, part in pairs for at, place in enumerate(part) if at in own
            )
        if name == "votes" and all(isinstance(vote, dict) for own in values for vote in own):
            return [joined_artefacts(list(votes), places) for votes in zip(*values, strict=False)]
    return values[0] if len(set(map(repr, values))) == 1 else values


def _blank(name: str, values: list[Any], queries: int) -> Any:
    """For a request that lacks it, as when a cascade's prompt was not needed."""
    if name in _ONE_A_QUERY:
        return [None] * queries
    given = next((own for own in values if own is not None), None)
    return [] if name in _PLACES else 0 if name in _COUNTS else given

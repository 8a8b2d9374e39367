"""`protocol.query_batch`: an episode's queries as requests that are answered one after another."""

import time
from typing import Any, NamedTuple

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import Family, InvalidPredictions
from carbonbench.metering.ledger import Ledger, cpu_time
from carbonbench.methods.base import Method
from carbonbench.methods.common.joining import Places, in_order, joined_artefacts


class Served(NamedTuple):
    """What the method returned for each request. It is checked outside the metered window."""

    batch: int
    replies: list[Any]
    seconds: list[float]


def serve(
    method: Method, queries: Queries, state: Any, seed: int, batch: int | None, ledger: Ledger
) -> Any:
    """`method.evaluate`, on `batch` queries at a time if that is set. For the `infer` phase."""
    if batch is None:
        return method.evaluate(queries, state, seed)
    served, before = Served(batch, [], []), _seconds_so_far(ledger)
    for request in _requests(queries, batch):
        served.replies.append(method.evaluate(request, state, seed))
        now = _seconds_so_far(ledger)
        served.seconds.append(now - before)
        before = now
    return served


def checked(returned: Any, family: Family, support: Support, queries: Queries) -> Predictions:
    """`family.check`, which also joins the replies to several requests."""
    if not isinstance(returned, Served):
        return family.check(returned, support, queries)
    requests = _requests(queries, returned.batch)
    parts = [family.check(r, support, q) for r, q in zip(returned.replies, requests, strict=True)]
    every, batch = range(len(queries.inputs)), returned.batch
    return joined(parts, [every[start : start + batch] for start in every[::batch]])


def joined(parts: list[Predictions], places: Places) -> Predictions:
    """Checked predictions for parts of an episode's queries, as one call would have given them."""
    if len({part.scores is None for part in parts}) > 1:
        raise InvalidPredictions("Some queries were answered with scores, and some without.")
    return Predictions(
        in_order([part.labels for part in parts], places),
        parts[0].scores and in_order([part.scores for part in parts], places),
        joined_artefacts([part.artefacts for part in parts], places),
    )


def _requests(queries: Queries, batch: int) -> list[Queries]:
    inputs = queries.inputs
    return [Queries(inputs[start : start + batch]) for start in range(0, len(inputs), batch)]


def _seconds_so_far(ledger: Ledger) -> float:
    """By the ledger's clock, which leaves out a hosted model's waits for a rate limit."""
    ledger.synchronize()
    ledger.settle(time.monotonic(), cpu_time())
    return ledger.read()["seconds_infer"] or 0.0

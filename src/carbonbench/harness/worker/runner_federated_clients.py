"""A client's share of an episode, and all clients' answers as one set of predictions."""

from dataclasses import dataclass, field, replace
from typing import Any

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import Family
from carbonbench.harness.worker import serving
from carbonbench.metering.channel import Conversation, Traffic
from carbonbench.metering.parties import Parties
from carbonbench.methods.base import Method

# Artefacts that the merge warns of. Those of all clients are added up.
_SHORTFALLS = (
    *("truncated_inputs", "missing_demonstrations"),
    *("missing_candidates", "missing_retrieved"),
)


@dataclass
class Client:
    method: Method
    support: Support
    queries: Queries
    places: list[int]  # of its queries among the episode's
    adapting: Conversation
    returned: Any = None
    notes: dict[str, Any] = field(default_factory=dict)  # the backbone's, from its turns


def share_of(
    client: int, support: Support, queries: Queries, layout: dict[str, Any]
) -> tuple[Support, Queries, list[int]]:
    """It names what a client gets, so that nothing new in `Support` reaches it by default."""

    def own(values: Any, side: str) -> list[Any]:
        dealt = zip(values, layout["clients"][side], strict=False)
        return [value for value, owner in dealt if owner == client]

    shared = {"domain": support.domain, "language": support.language}
    share = Support(
        inputs=own(support.inputs, "support"),
        labels=own(support.labels, "support"),
        unlabelled=own(support.unlabelled, "unlabelled"),
        classes=support.classes,
        class_keys=support.class_keys,
        range=support.range,
        phrasing=support.phrasing,
        **(layout["places"][client] if "places" in layout else shared),
    )
    places = own(range(len(queries.inputs)), "queries")
    return share, Queries([queries.inputs[place] for place in places]), places


def answers_of(clients: list[Client], traffic: Traffic, parties: Parties, family: Family) -> Any:
    """The artefact `clients` holds what each had, spent and logged for itself."""
    parts, records = [], []
    for number, client in enumerate(clients):
        record = {
            "examples": len(client.support.inputs),
            "queries": len(client.places),
            "bytes_sent": traffic.sent[number],
            "bytes_received": traffic.received[number],
            "seconds": parties.spent[number]["seconds"],
            **client.notes,
        }
        if client.places:
            answer = serving.checked(client.returned, family, client.support, client.queries)
            if isinstance(logged := answer.artefacts or {}, dict):
                joinable = {name: logged[name] for name in logged if name in serving.JOINED}
                record = {name: logged[name] for name in logged if name not in joinable} | record
                answer = replace(answer, artefacts=joinable)
            parts.append(answer)
        records.append(record)
    whole = serving.joined(parts, [client.places for client in clients if client.places])
    if isinstance(whole.artefacts, dict):
        whole = replace(
            whole, artefacts=whole.artefacts | _shortfalls(records) | {"clients": records}
        )
    return _with_latencies(whole, clients)


def _shortfalls(records: list[dict[str, Any]]) -> dict[str, int]:
    named = (name for name in _SHORTFALLS if any(name in record for record in records))
    return {name: sum(record.get(name, 0) for record in records) for name in named}


def _with_latencies(whole: Predictions, clients: list[Client]) -> Any:
    """Under `protocol.query_batch`, the seconds of every client's requests."""
    served = [client.returned for client in clients if isinstance(client.returned, serving.Served)]
    seconds = [request for own in served for request in own.seconds]
    return serving.Served(len(whole.labels), [whole], seconds) if served else whole

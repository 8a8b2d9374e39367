"""What a service did that a reader of the results should know."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from carbonbench.core.errors import listed
from carbonbench.families.replies import UNANSWERED
from carbonbench.harness.jobs.shard_log import ShardLog

_ALL_CUT_OFF = (
    "Every reply reached `max_tokens` before it ended, as when a model reasons, so this config has "
    "no result. Raise that knob, to some thousands for a reasoning model."
)


def no_result(shards: Iterable[ShardLog]) -> dict[str, str]:
    """What replaces the status of each of a config's episodes, if it never got to an answer."""
    cut_off = False
    for shard in shards:
        meters = {meter["episode"]: meter for job in shard.jobs for meter in job["raw"]["meters"]}
        for record in (record for record in shard.records if record["status"] == "ok"):
            endings = {request["ending"] for request in meters[record["episode"]]["requests"]}
            # A reply that matches a class is an answer, however it ends.
            unanswered = (record["artefacts"] or {}).get(UNANSWERED, record["labels"])
            if "whole" in endings or len(unanswered) < len(record["labels"]):
                return {}
            cut_off |= "cut_off" in endings
    return {"status": "error", "error": _ALL_CUT_OFF} if cut_off else {}


class HostedIncidents:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._waited: dict[str, float] = defaultdict(float)
        self._models: dict[str, set[str]] = defaultdict(set)

    def add(self, label: str, meters: list[dict[str, Any]]) -> None:
        for request in (request for meter in meters for request in meter.get("requests", ())):
            self._counts[label].update(
                sent=1,
                uncounted=request["input"] is None,
                retried=request["waited"] > 0,
                replayed=request["replayed"],
            )
            self._waited[label] += request["waited"]
            self._models[label] |= {request["model"]} - {None}

    def warnings(self) -> Iterator[str]:
        for label, counts in self._counts.items():
            if counts["uncounted"]:
                yield (
                    f"{label} got no `usage` for {counts['uncounted']:,} of {counts['sent']:,} "
                    "requests, so those episodes' tokens and price are null, and a prompt that the "
                    "server cut would go unnoticed."
                )
            if counts["retried"]:
                yield (
                    f"{label} waited {self._waited[label]:,.1f} s on rate limits and faults of "
                    f"the service, in {counts['retried']:,} of {counts['sent']:,} requests. That "
                    "is logged as `seconds_waiting`, and is not in `seconds`."
                )
            if len(models := self._models[label]) > 1:
                yield f"{label} was answered by several models: {listed(sorted(models))}."

    def cautions(self) -> Iterator[str]:
        if labels := [label for label, counts in self._counts.items() if counts["replayed"]]:
            yield (
                f"Replies that were paid for earlier were used again, for {listed(labels, 3)}. "
                "Each counts with the tokens and time that it took then."
            )

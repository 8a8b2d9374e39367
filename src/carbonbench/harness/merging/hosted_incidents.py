"""What a service did that a reader of the results should know."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from carbonbench.core.errors import listed

# A token of prose has about four bytes, so at this many the service has not read them all.
_MOST_BYTES_A_TOKEN = 8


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
                shortened=0 < (request["input"] or 0) < request["bytes"] / _MOST_BYTES_A_TOKEN,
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
                    "requests, so those episodes' tokens and price are null."
                )
            if counts["shortened"]:
                yield (
                    f"{label} was counted too few tokens for its prompt in "
                    f"{counts['shortened']:,} of {counts['sent']:,} requests. The server may be "
                    "cutting prompts silently, as Ollama does: raise its context, or lower `demos`."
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

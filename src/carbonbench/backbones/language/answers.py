"""What a language model made of an episode's queries."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Answers:
    outputs: list[Any]  # for each query, a row of the candidates' scores, or its reply
    prompts: list[str]
    shown: list[int]  # for each query, how many demonstrations it saw
    dropped: list[int]  # and how many did not fit
    candidates: list[str]
    cut_off: list[int]  # the queries whose replies reached the token limit
    refused: list[int] | None = None  # those that a hosted model or its filter declined

    @property
    def artefacts(self) -> dict[str, Any]:
        """What an audit needs, as JSON."""
        record = {
            "prompts": self.prompts,
            "dropped_demonstrations": sum(self.dropped),
            "dropped_by_query": self.dropped,
        }
        if self.candidates:
            return record | {"candidates": self.candidates}
        if self.refused is not None:
            record |= {"refused_replies": len(self.refused), "refused_queries": self.refused}
        return record | {"cut_off_replies": len(self.cut_off), "cut_off_queries": self.cut_off}

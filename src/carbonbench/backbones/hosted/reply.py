"""What a service made of one request, read from the protocol's JSON."""

import re
from dataclasses import dataclass
from typing import Any, Literal

Messages = list[dict[str, str]]
Ending = Literal["whole", "cut_off", "refused", "too_long"]
# Some servers leave a model's reasoning in the text. If it was cut off, the tag is never closed.
_REASONING = re.compile(r"\A.*</think>|\A\s*<think>.*", re.DOTALL)


@dataclass(frozen=True)
class Reply:
    text: str = ""  # its first line
    ending: Ending = "whole"
    # Tokens, or None where the service did not say. `cached` is part of `input`, and `reasoning`
    # of `output`.
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    reasoning: int | None = None
    model: str | None = None  # the version that answered
    seconds: float = 0.0  # of the attempt that succeeded
    waited: float = 0.0  # before that one: failed attempts and pauses


def text_bytes(messages: Messages) -> int:
    return sum(len(message["content"].encode(errors="replace")) for message in messages)


def read_reply(body: dict[str, Any]) -> Reply:
    """Of a body that has a choice with a message."""
    choice = body["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    line, newline, _ = _REASONING.sub("", _text(message.get("content"))).lstrip().partition("\n")
    ending: Ending = "whole"
    if message.get("refusal") or reason in ("content_filter", "refusal"):
        line, ending = "", "refused"
    elif reason in ("length", "model_length") and not newline:
        ending = "cut_off"
    model = body.get("model") if isinstance(body.get("model"), str) else None
    return Reply(line.strip(), ending, **_tokens(body.get("usage")), model=model)


def _text(content: Any) -> str:
    if isinstance(content, list):  # of parts, some of which may be reasoning
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        return "".join(_text(part.get("text")) for part in parts)
    return content if isinstance(content, str) else ""


def _tokens(usage: Any) -> dict[str, Any]:
    sent, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    total = _count(usage, "total_tokens")
    # No prompt has 0 tokens: that is a server which fills in what it does not count.
    if not sent or (written is None and total is None):
        return {}
    cached = _count(usage, "prompt_tokens_details", "cached_tokens")
    if cached is None:
        cached = _count(usage, "prompt_cache_hit_tokens")  # DeepSeek's name
    return {
        "input": sent,
        "cached": cached and min(cached, sent),
        # Some services count reasoning, which they bill, in the total alone.
        "output": max(written or 0, (total or 0) - sent),
        "reasoning": _count(usage, "completion_tokens_details", "reasoning_tokens"),
    }


def _count(found: Any, *path: str) -> int | None:
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found if type(found) is int and found >= 0 else None

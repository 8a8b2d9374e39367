"""What a service made of one request, read from the protocol's JSON."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from carbonbench.core.errors import UserError

Messages = list[dict[str, str]]
Ending = Literal["whole", "cut_off", "refused", "too_long"]
# Some servers leave a model's reasoning in the text. A chat template may have opened it already,
# and if it was cut off it is never closed.
_REASONING_MARKS = (
    *((f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "thought", "reasoning")),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<|channel>thought", "<channel|>"),  # Gemma
    ("<|channel|>", "<|channel|>final<|message|>"),  # gpt-oss
)
_OPENS, _CLOSES = ("|".join(map(re.escape, marks)) for marks in zip(*_REASONING_MARKS, strict=True))
_NOT_THE_ANSWER = re.compile(
    rf"\A.*(?:{_CLOSES})|\A\s*(?:{_OPENS}).*"
    # gpt-oss's channels without their special tokens, and the end of its turn with them.
    r"|\Aanalysis.*assistantfinal|<\|(?:return|end)\|>\s*\Z",
    re.DOTALL,
)
# Values of `finish_reason`, in lower case and up to any colon.
_FILTERED = (
    *("content_filter", "refusal", "sensitive"),  # OpenAI and Gemini, Anthropic, Z.ai
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),  # Gemini's own
)
_AT_THE_LIMIT = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
# By which OpenRouter, DeepSeek (twice), vLLM and Z.ai say that they broke off.
_BROKEN_OFF = ("error", "insufficient_system_resource", "aborted", "abort", "network_error")


class TooLong(UserError):
    """The fault of one input, and not of the service."""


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
    from_ollama: bool = False
    seconds: float = 0.0  # of the attempt that succeeded
    waited: float = 0.0  # before that one: failed attempts and pauses


def text_bytes(messages: Messages) -> int:
    return sum(len(message["content"].encode(errors="replace")) for message in messages)


def read_reply(body: dict[str, Any]) -> Reply | None:
    """Of a body that has a choice. None if that is neither an answer nor a reason for none."""
    choice = body["choices"][0]
    reason = str(choice.get("finish_reason")).partition(":")[0].lower()
    # Gemini leaves the message out where it would be empty.
    if not isinstance(message := choice.get("message"), dict):
        message = {}
    line = _NOT_THE_ANSWER.sub("", _text(message.get("content"))).lstrip().partition("\n")[0]
    ending: Ending = "whole"
    if message.get("refusal") or reason in _FILTERED:
        line, ending = "", "refused"
    elif reason in _AT_THE_LIMIT:  # also past the first line, which may be untagged reasoning
        ending = "cut_off"
    elif reason in _BROKEN_OFF or not message:
        return None
    return Reply(
        line.strip(),
        ending,
        **_tokens(body.get("usage")),
        model=body.get("model") if isinstance(body.get("model"), str) else None,
        from_ollama=body.get("system_fingerprint") == "fp_ollama",
    )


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

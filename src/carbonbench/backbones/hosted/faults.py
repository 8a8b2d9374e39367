"""What a service's error means: an outcome of the request, a reason to wait, or one to stop."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from carbonbench.backbones.hosted.reply import Reply
from carbonbench.backbones.hosted.settings import Service

# The protocol has no common code for any of these.
_TOO_LONG = (
    *("context_length_exceeded", "exceeds the context window"),  # OpenAI
    "maximum context length",  # vLLM, OpenRouter, Mistral
    *("context length is only", "longer than the maximum model length"),  # other versions of vLLM
    "longer than the model's context length",  # SGLang, Together
    "tokens + `max_new_tokens` must be",  # TGI
    "greater than the context length",  # LM Studio
    "exceed_context_size_error",  # llama.cpp
    "but the model takes at most",  # `transformers serve`
    "prompt is too long",  # Anthropic
    "exceeds the maximum number of tokens allowed",  # Gemini
    "maximum prompt length",  # xAI
    "reduce the length of the messages",  # Groq
    "input is too long",  # Bedrock
)
_REFUSED = ("content_filter", "content_policy_violation", "invalid_prompt", "input was flagged")
# OpenAI's reasoning models may say this in an error, in place of `finish_reason: length`.
_CUT_OFF = "model output limit was reached"
_NO_MONEY = (
    *("insufficient_quota", "credit_balance_exhausted"),
    *("spend_limit", "organization_usage_limit_exceeded"),
    "credit balance is too low",  # Anthropic, with a 400
)
_IF_DECLINED = (
    "If this is how the service declines an input, add a phrase of it to the backbone's `refusals`."
)


@dataclass
class Fault(Exception):
    """An attempt that gave no reply. `what` follows the service's name in a sentence."""

    what: str
    fix: str = "Check the service, and the backbone's `api`."
    passing: bool = False  # another attempt may succeed
    rate_limit: bool = False
    retry_after: float | None = None
    maybe_billed: bool = False
    bad_request: bool = False  # as for a field that the service does not know


def outcome_of(service: Service, status: int, said: str) -> Reply | None:
    """An error that is the service's last word on this one prompt, and so a result."""
    if _exceeds_the_rate(said):
        return None
    if status in (400, 413, 422) and (status == 413 or _holds(said, *_TOO_LONG)):
        return Reply(ending="too_long", input=0, cached=0, output=0, reasoning=0)
    if status == 400 and _holds(said, _CUT_OFF):
        return Reply(ending="cut_off")
    if _holds(said, *service.refusals) or (status in (400, 403) and _holds(said, *_REFUSED)):
        return Reply(ending="refused")
    return None


def fault_of(
    service: Service, status: int, said: str, quote: str, headers: Mapping[str, str]
) -> Fault:
    """`said` is the error's body, which may hold the key. Only `quote` may be shown."""
    what = f"answered {status}: {quote}"
    if status == 401:  # whose body often holds parts of the key
        fix = "Put a key in an environment variable, and name that in `key_env`."
        if service.key_env:
            fix = f"Check the key in {service.key_env}."
        return Fault("answered 401: it wants a valid key", fix)
    # An empty account gets the status of a rate limit, but waiting does not help.
    if status == 402 or _holds(said, *_NO_MONEY):
        return Fault(what, "Add credit to the account, or raise its quota.")
    if _exceeds_the_rate(said):
        return Fault(what, "Raise the account's rate limit, or lower `demos` or `max_tokens`.")
    if status == 429:
        fix = (
            "Run fewer jobs at once, as with `-- --cores 1`, or raise the backbone's `patience_s`."
        )
        return Fault(what, fix, passing=True, rate_limit=True, retry_after=_retry_after(headers))
    if status in (408, 409) or status >= 500:
        # A gateway that gave up may have left the model at work.
        gave_up = status in (504, 524)
        return Fault(what, passing=True, retry_after=_retry_after(headers), maybe_billed=gave_up)
    return Fault(what, _fix(service, status, said), bad_request=status in (400, 422))


def _fix(service: Service, status: int, said: str) -> str:
    if status < 400:
        return "Redirects are not followed, so give the final address as `api`."
    if status == 403:
        return f"Check that the key may use the model '{service.model}'. {_IF_DECLINED}"
    if status in (404, 405):
        return "Check `model`, and that `api` is the base URL, which mostly ends in /v1."
    if _holds(said, "max_completion_tokens") and _holds(said, "support", "permit", "unexpected"):
        other = "max_completion_tokens" if service.limit_field == "max_tokens" else "max_tokens"
        return f"Give the backbone `limit_field: {other}`."
    if _holds(said, "temperature"):
        return "Give the backbone `temperature: null`, which leaves it out."
    return f"Check `model`, `extra` and the knob `max_tokens`. {_IF_DECLINED}"


def _exceeds_the_rate(said: str) -> bool:
    """One request is more than the account may send in a minute: OpenAI's 429, or Groq's 413.

    No pause helps, and the model would have taken the prompt.
    """
    return _holds(said, "request too large") and _holds(said, "rate_limit_exceeded")


def _holds(said: str, *phrases: str) -> bool:
    return any(phrase.casefold() in said.casefold() for phrase in phrases)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In milliseconds, in seconds, or as a date."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) / unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        if (seconds := parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()) > 0:
            return seconds
    return None

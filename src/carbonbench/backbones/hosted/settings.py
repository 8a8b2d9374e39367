"""A backbone that is given as a map. No message here repeats a value, which could be a key."""

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from carbonbench.core.settings import Count, Positive, Settings
from carbonbench.metering.settings import NotNegative

Text = Annotated[str, Field(min_length=1)]
SUFFIX = " (hosted)"  # keeps its name apart from that of the same model, loaded locally
_NOT_FOR_EXTRA = {
    "model": "Use the key `model`.",
    "messages": "Use the knob `template`.",
    "temperature": "Use the key `temperature`.",
    "max_tokens": "Use the knob `max_tokens`.",
    "max_completion_tokens": "Use the knob `max_tokens`, and `limit_field`.",
    "n": "Only one reply is read. Remove it.",
    "stream": "Replies are read whole. Remove it.",
}


class Service(Settings):
    api: str
    """The base URL of an OpenAI-compatible chat service, without a password or a query."""
    model: Text
    """The service's name for the model. Give a dated version where there is one."""
    temperature: NotNegative | None = 0.0
    """`null` leaves it out, for models that refuse it."""
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The field of a request that carries the knob `max_tokens`."""
    extra: dict[str, JsonValue] = Field(default_factory=dict)
    """More fields for each request. They are logged."""
    # These do not change a reply, and so enter no key.
    key_env: str | None = None
    """The environment variable that holds the key, in capitals. Default: no key is sent."""
    name: Text | None = None
    """Its name in `prices.hosted` and in labels. Default: `model`."""
    timeout_s: Positive = 120.0
    """How long the service may stay silent on one attempt."""
    retries: Annotated[Count, Field(le=100)] = 5
    """Further attempts after faults other than a rate limit."""
    patience_s: NotNegative = 600.0
    """How long one request may be tried, pauses included."""
    refusals: list[Text] = Field(default_factory=list)
    """Phrases that mark an error as the service declining an input. The protocol has no code for
    that, and an error in unknown words stops the run."""

    @field_validator("api", mode="before")
    @classmethod
    def _is_a_base_url(cls, given: Any) -> str:
        try:
            url = urlsplit(given if isinstance(given, str) else "")
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or not re.fullmatch(r"[!-~]+", given):
            raise ValueError("This is not a URL. Give one such as http://127.0.0.1:8000/v1.")
        if "@" in url.netloc or "?" in given or "#" in given:
            raise ValueError(
                "The URL is logged, so it may hold no password or query. Put the key in an "
                "environment variable, and name that in `key_env`."
            )
        return given.rstrip("/").removesuffix("/chat/completions")

    @field_validator("key_env", mode="before")
    @classmethod
    def _is_not_the_key(cls, given: Any) -> Any:
        # Capitals only, since many a key is a valid name in mixed case.
        if given is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(given)):
            raise ValueError(
                "This is not the name of an environment variable, in capitals. Put the key in a "
                "variable such as MY_API_KEY, and write only that name here."
            )
        return given

    @field_validator("extra")
    @classmethod
    def _leaves_the_request_alone(cls, given: dict[str, Any]) -> dict[str, Any]:
        for field in sorted(given.keys() & _NOT_FOR_EXTRA):
            raise ValueError(f"`extra` cannot set `{field}`. {_NOT_FOR_EXTRA[field]}")
        return given

    @property
    def priced_as(self) -> str:
        return self.name or self.model

    @property
    def label(self) -> str:
        return self.priced_as + SUFFIX

    @property
    def identity(self) -> dict[str, str]:
        asked = {"temperature", "limit_field", "extra"}
        changed = self.model_dump(include=asked, exclude_defaults=True)
        request = {"request": json.dumps(changed, sort_keys=True)} if changed else {}
        return {"api": self.api, "model": self.model, **request}


def label_of(written: dict[str, Any]) -> str:
    """`Service.label`, of a map that has not been checked yet."""
    return f"{written.get('name') or written.get('model')}{SUFFIX}"

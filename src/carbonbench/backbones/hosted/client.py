"""One attempt at a request, through the `openai` client. Nothing that leaves here holds the key."""

import json
import os
import re
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from carbonbench.backbones.hosted.faults import Fault, fault_of, outcome_of
from carbonbench.backbones.hosted.reply import Messages, Reply, read_reply
from carbonbench.backbones.hosted.settings import Service
from carbonbench.core.errors import UserError

HIDDEN = "[key]"
_TELLING = 8  # this many characters of a key are taken to come from it
_QUOTED = 300  # characters of an error
_CONNECT_S = 10.0
# Local decoding has no penalty, and servers apply the model's own or theirs unless told otherwise.
_NO_PENALTIES = {
    "repetition_penalty": 1,  # vLLM, SGLang
    "repeat_penalty": 1,  # llama.cpp, LM Studio
    "frequency_penalty": 0,  # which `transformers serve` takes for the first
    "presence_penalty": 0,
}


def check_access(service: Service) -> None:
    if find_spec("openai") is None:
        raise UserError(
            f"'{service.label}' needs the `openai` client, which is not installed.",
            "Install the extra: pip install 'carbonbench-fsl[hosted]', or in a checkout "
            "pip install -e '.[hosted]'.",
        )
    _read_key(service)


class Client:
    """It opens nothing, and needs no key, until the first request."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._penalties: dict[str, int] | None = None  # those that it has accepted
        # By process: a forked child that used its parent's connection could get another's reply.
        self._posts: dict[int, Any] = {}

    def attempt(self, messages: Messages, max_tokens: int) -> Reply:
        """Or a `Fault`, which is raised out here so that it holds none of the library's errors."""
        post, penalties = self._post, self._penalties
        if penalties is None:
            penalties = _without(_NO_PENALTIES, self._service.extra)
        while True:
            began = time.monotonic()
            found = self._outcome(post, self._body(messages, max_tokens, penalties))
            if isinstance(found, Reply):
                break
            if self._penalties is not None or not (refused := _refused(penalties, found)):
                raise found
            penalties = _without(penalties, refused)
        if found.ending == "whole" or found.input:  # Another error may have come first.
            self._penalties = penalties
        model = found.model and self._without_key(found.model)
        text, seconds = self._without_key(found.text), time.monotonic() - began
        return replace(found, text=text, model=model, seconds=seconds)

    def _body(
        self, messages: Messages, max_tokens: int, penalties: dict[str, int]
    ) -> dict[str, Any]:
        service = self._service
        body = {"model": service.model, "messages": messages, service.limit_field: max_tokens}
        if service.temperature is not None:
            body["temperature"] = service.temperature
        return body | {"extra_body": penalties | service.extra}

    def _outcome(self, post: Any, body: dict[str, Any]) -> Reply | Fault:
        import httpx2
        import openai

        try:
            response = post(**body).http_response
        except openai.APIStatusError as error:
            return self._error(error.status_code, error.response)
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                reason = self._quote(str(error.__cause__))
                return Fault(f"cannot be reached: {reason}", passing=True)
            if isinstance(error, openai.APITimeoutError):
                what = f"did not answer within {self._service.timeout_s:g} s"
                fix = "Check the service, or raise the backbone's `timeout_s`."
                return Fault(what, fix, passing=True, maybe_billed=True)
            return Fault("broke the connection", passing=True, maybe_billed=True)
        return self._accepted(response)

    def _accepted(self, response: Any) -> Reply | Fault:
        """A gateway that has sent its status already puts a later error in the body."""
        match body := _json(response):
            case {"error": {"code": int(status)}} if 400 <= status < 600:
                return self._error(status, response)
            case {"choices": [dict(), *_]} if reply := read_reply(body):
                return reply
        what = f"sent no chat completion: {self._quote(_said(response))}"
        is_a_page = "html" in response.headers.get("content-type", "")
        return Fault(what, passing=not is_a_page, maybe_billed=not is_a_page)

    def _error(self, status: int, response: Any) -> Reply | Fault:
        said = _said(response)
        if outcome := outcome_of(self._service, status, said):
            return outcome
        return fault_of(self._service, status, said, self._quote(said), response.headers)

    def _without_key(self, text: str) -> str:
        """A shorter key is a placeholder, which could well be a word of a right answer."""
        return text.replace(self._key, HIDDEN) if len(self._key) >= _TELLING else text

    def _quote(self, said: str) -> str:
        """Services echo a key whole, cut short, or with stars for its middle."""
        starts = range(max(len(self._key) - _TELLING, 0) + 1)
        signs = {"***", *(self._key[at : at + _TELLING] for at in starts)} if self._key else ()
        text = " ".join(
            HIDDEN if any(sign in word for sign in signs) else word
            for word in said.split()[:_QUOTED]
        )
        return text[:_QUOTED] + "..." * (len(text) > _QUOTED)

    @cached_property
    def _key(self) -> str:
        return _read_key(self._service)

    @property
    def _post(self) -> Any:
        if (process := os.getpid()) not in self._posts:
            self._posts[process] = self._connect()
        return self._posts[process]

    def _connect(self) -> Any:
        check_access(service := self._service)
        key = self._key
        with _no_ambient_settings():
            import openai

            client = openai.OpenAI(
                base_url=service.api,
                api_key=key or "unused",  # it insists on one, which is then left out
                timeout=openai.Timeout(service.timeout_s, connect=_CONNECT_S),
                max_retries=0,  # `with_retries` says why
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            )
        create = client.chat.completions.with_raw_response.create
        headers = {} if key else {"Authorization": openai.omit}
        return lambda **body: create(**body, extra_headers=headers)


def _refused(fields: dict[str, int], fault: Fault) -> list[str]:
    """Those that the error names. Any of them could be behind a bad request that names none."""
    named = [name for name in fields if name in fault.what and not fault.maybe_billed]
    return named or (list(fields) if fault.bad_request else [])


def _without(fields: dict[str, int], names: Container[str]) -> dict[str, int]:
    return {name: value for name, value in fields.items() if name not in names}


def _read_key(service: Service) -> str:
    if not (name := service.key_env):
        return ""
    if not (key := os.environ.get(name, "").strip()):
        raise UserError(
            f"The variable {name}, which is to hold the key of '{service.label}', is not set.",
            "Export it. For a server that needs no key, leave out `key_env`.",
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(
            f"The variable {name} holds spaces, or characters that a request cannot carry.",
            "Set it to the key alone.",
        )
    return key


def _said(response: Any) -> str:
    """Through the parser, which undoes any escapes that would disguise the key."""
    body = _json(response)
    return response.text if body is None else json.dumps(body, ensure_ascii=False)


def _json(response: Any) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


@contextmanager
def _no_ambient_settings() -> Iterator[None]:
    """The client would send the keys, organisation, project and headers of OPENAI_* to any host."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)

"""A hosted model's replies to `predict`, kept so that a call that fails is not paid for twice."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from carbonbench.backbones.hosted.model import HostedModel
from carbonbench.backbones.hosted.reply import Messages, Reply
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest


class PaidReplies:
    def __init__(self) -> None:
        self._kept: dict[str, Reply] = {}
        self._file: TextIO | None = None

    def connect(self, backbone: HostedModel) -> None:
        ask = backbone.send

        def send(messages: Messages, max_tokens: int, repeat: int) -> Reply:
            key = digest([backbone.spec.service, messages, max_tokens, repeat])
            if kept := self._kept.get(key):
                return kept
            reply = ask(messages, max_tokens, repeat)
            if reply.ending != "too_long":  # That was free, and a server's context can grow.
                self._kept[key] = reply
                if self._file:  # It begins a line, since a kill may have cut the last one short.
                    self._file.write("\n" + json.dumps([key, asdict(reply)]))
                    self._file.flush()
            return reply

        backbone.send = send

    def delivered(self) -> None:
        """After a call that succeeded."""
        if not self._file:
            self._kept.clear()

    @contextmanager
    def kept_in(self, path: Path) -> Iterator[None]:
        """For work of several calls, which another process may resume."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="ascii") as self._file:
            self._file.seek(0)
            for line in self._file:
                with suppress(ValueError):
                    key, reply = json.loads(line)
                    self._kept[key] = Reply(**reply)
            try:
                yield
            except UserError as error:
                if self._kept:
                    error.fix += f" The replies so far are in {path}, so the same command resumes."
                else:
                    path.unlink()
                raise
        path.unlink()

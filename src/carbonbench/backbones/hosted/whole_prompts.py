"""Some servers, such as Ollama, cut a prompt that is too long and answer as if they had not.

Their only trace is `usage`, which counts what is left. So a prompt that may have been cut is sent
again with filler words, to see whether the count rises.
"""

import math
from collections.abc import Callable

from carbonbench.backbones.hosted.faults import Fault
from carbonbench.backbones.hosted.reply import Messages, Reply, text_bytes
from carbonbench.backbones.hosted.retries import with_retries
from carbonbench.backbones.hosted.settings import Service
from carbonbench.core.errors import UserError

_FILLER = "word "  # a token or more
_TURN_TOKENS = 16  # the most that a chat template puts around a message
_SPARE_TOKENS = 8
# Of a server other than Ollama, so that short prompts pay for no probe.
_LEAST_CONTEXT = 1024


class WholePrompts:
    """Asks with retries, and returns only replies for which the model saw the whole prompt."""

    def __init__(self, service: Service, attempt: Callable[[Messages, int], Reply]) -> None:
        self._service, self._attempt = service, attempt
        self._room: float = 0  # tokens that the server is known to take
        self._is_full = False  # it has failed to take more
        self._last: tuple[Messages, int] | None = None  # a whole prompt, and its tokens

    def ask(self, messages: Messages, max_tokens: int) -> Reply:
        reply = with_retries(self._service, lambda: self._attempt(messages, max_tokens))
        if reply.input:
            if self._was_cut(messages, max_tokens, reply):
                raise UserError(
                    f"A prompt and its reply do not fit the context of '{self._service.label}'. "
                    "The server cuts such a prompt without saying so, and the reply is no result.",
                    "Raise the server's context (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower "
                    "`demos`.",
                    self._service.api,
                )
            self._last = messages, reply.input
        return reply

    def _was_cut(self, messages: Messages, max_tokens: int, reply: Reply) -> bool:
        read, written = reply.input or 0, reply.output or 0
        # A reply that outgrows the context pushes the prompt's start out of it.
        needed = self._most_tokens(messages, read) + written
        if needed <= max(self._room, 0 if reply.from_ollama else _LEAST_CONTEXT):
            return False
        # Others may leave room for `max_tokens` as they cut.
        limit = 1 if reply.from_ollama else max_tokens
        if not self._is_full:
            # At the end, which spares the server's cache, and with a margin for later prompts.
            counted = self._count(_padded(messages, -1, needed * 5 // 4 - read), limit)
            refuses = counted is None and not reply.from_ollama
            self._room = math.inf if refuses else max(self._room, counted or 0)
            if needed <= self._room:
                return False
            self._is_full = True
        # Servers drop the start or the middle.
        for at in sorted({0, (len(messages) - 1) // 2}):
            counted = self._count(_padded(messages, at, written + _SPARE_TOKENS), limit)
            if counted is not None and counted <= read + written:
                if self._count([{"role": "user", "content": _FILLER}], limit) != read:
                    return True
                self._room = math.inf  # It gives one number for every prompt, which tells nothing.
                break
        return False

    def _most_tokens(self, messages: Messages, read: int) -> int:
        """Of the prompt if it is whole. If it was cut, this is more than the context.

        A server stops cutting once the rest fits, and no token is shorter than a byte.
        """
        sizes = [text_bytes([message]) + _TURN_TOKENS for message in messages]
        if self._last and len(messages) > 1 and self._last[0][:-1] == messages[:-1]:
            return min(read + max(sizes), self._last[1] + sizes[-1])
        return read + max(sizes)

    def _count(self, messages: Messages, max_tokens: int) -> int | None:
        """None if the server turns the prompt down."""

        def attempt() -> Reply:
            try:
                return self._attempt(messages, max_tokens)
            except Fault as fault:
                if fault.passing:
                    raise
                return Reply()

        return with_retries(self._service, attempt).input or None


def _padded(messages: Messages, at: int, words: int) -> Messages:
    padded = list(messages)
    padded[at] = messages[at] | {"content": _FILLER * words + messages[at]["content"]}
    return padded

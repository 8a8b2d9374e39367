"""A hosted chat model. It offers `generate` alone, since a service does not score given labels."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import final

from carbonbench.backbones.base import Backbone, as_texts, check_max_tokens
from carbonbench.backbones.capabilities import Answers, CanGenerate, CanPrompt, Description, Primed
from carbonbench.backbones.hosted.client import Client
from carbonbench.backbones.hosted.reply import Messages, Reply, TooLong
from carbonbench.backbones.hosted.settings import Service
from carbonbench.backbones.hosted.whole_prompts import WholePrompts
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.families.prompts import Prompt

# Of (messages, max_tokens, how often this episode has asked the same before).
Send = Callable[[Messages, int, int], Reply]


@final
class HostedModel(Backbone, CanGenerate, CanPrompt):
    def load(self) -> None:
        self._service = Service.model_validate(self.spec.service)
        self._directly = WholePrompts(self._service, Client(self._service).attempt)
        self._asked: Counter[str] = Counter()
        # In a study the harness replaces this, to keep the replies and hold the spending limit.
        self.send: Send = self._send_directly

    def forget_notes(self) -> None:
        self._asked.clear()

    def describe(self) -> Description:
        temperature = self._service.temperature
        heat = "its own temperature" if temperature is None else f"temperature {temperature:g}"
        return {
            "tokenizer": self.name,
            "recipe": {"chat_template": "the service's"},
            "flop_estimator": None,
            "path": "one request a query, in turn",
            "decoding": f"a hosted model writes at {heat}, and its first line is read",
        }

    def generate(self, prompts: Iterable[str], max_tokens: int) -> list[str]:
        """The first line of the reply to each prompt, which is sent as a user's message."""
        check_max_tokens(max_tokens)
        replies = []
        for text in as_texts(prompts, "prompts"):
            reply = self._ask([{"role": "user", "content": text}], max_tokens)
            if reply.ending == "too_long":
                raise self._too_long(f"The prompt ending {text[-40:]!r}")
            replies.append(reply.text)
        return replies

    def room(self, prompt: Prompt) -> int:
        """All of them, since only the service knows what fits."""
        return len(prompt.demonstrations)

    def prime(self, prompt: Prompt, cache: bool = True) -> Primed:
        """A service keeps nothing, so each query is sent with the whole prompt."""
        if prompt.answers:
            raise UserError(
                f"'{self.name}' cannot score given answers.",
                "Make the prompt with `generate=True`.",
            )
        self.ledger.add_to_note("demonstrations", len(prompt.demonstrations))
        return Primed(prompt, len(prompt.demonstrations))

    def answer(self, primed: Primed, queries: Iterable[str]) -> Answers:
        prompt = primed.prompt
        found = [self._fitted(prompt, query) for query in as_texts(queries, "queries")]
        endings = [reply.ending for _, _, reply in found]
        return Answers(
            outputs=[reply.text for _, _, reply in found],
            prompts=[json.dumps(messages, ensure_ascii=False) for _, messages, _ in found],
            shown=[shown for shown, _, _ in found],
            dropped=[len(prompt.demonstrations) + prompt.left_out - n for n, _, _ in found],
            candidates=[],
            cut_off=[at for at, ending in enumerate(endings) if ending == "cut_off"],
            refused=[at for at, ending in enumerate(endings) if ending == "refused"],
        )

    def _fitted(self, prompt: Prompt, query: str) -> tuple[int, Messages, Reply]:
        """While the service finds it too long, the last quarter of the demonstrations goes."""
        shown = len(prompt.demonstrations)
        while True:
            messages = prompt.turns(query, shown)
            if (reply := self._ask(messages, prompt.max_tokens)).ending != "too_long":
                return shown, messages, reply
            if not shown:
                raise self._too_long(f"With no demonstration, the prompt for {query[:40]!r}")
            shown = shown * 3 // 4

    def _ask(self, messages: Messages, max_tokens: int) -> Reply:
        request = digest([messages, max_tokens])
        with self.ledger.span("scoring"):
            reply = self.send(messages, max_tokens, self._asked[request])
            self.ledger.bill_time(reply.seconds)
        self._asked[request] += 1
        whole = None if reply.input is None or reply.output is None else reply.input + reply.output
        self.ledger.count(
            tokens=None if whole is None else whole - (reply.cached or 0),
            tokens_stateless=whole,
            tokens_generated=reply.output,
            flops=None,
            forward_passes=None,
        )
        return reply

    def _send_directly(self, messages: Messages, max_tokens: int, repeat: int) -> Reply:
        return self._directly.ask(messages, max_tokens)

    def _too_long(self, subject: str) -> TooLong:
        return TooLong(
            f"{subject} is too long for '{self.name}', with room for its reply.",
            "Shorten the input or the template, lower `max_tokens`, or choose another model.",
        )

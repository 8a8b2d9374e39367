"""A prompt as a chat, which ends where the answer begins, past any reasoning."""

import re
from typing import Any

from jinja2 import TemplateError

from carbonbench.backbones.language.prompt_format import PromptFormat
from carbonbench.backbones.language.token_tree import shared_length
from carbonbench.families.prompts import Prompt

Turns = list[dict[str, Any]]

# Some chat templates state today's date, which would change the scores overnight.
_FIXED_DATE = "{% macro strftime_now(format) %}01 Jan 2025{% endmacro %}"
_ASKED = {"role": "user", "content": "QUESTION"}
_ANSWERED = {"role": "assistant", "content": "ANSWER"}
# Such as <think>, <seed:think> and [THINK].
REASONING_TAG = re.compile(r"[<\[](\w+:)?(think|thinking|thought|reasoning)[>\]]", re.IGNORECASE)


class ChatFormat(PromptFormat):
    """Raises `TemplateError` for a template that cannot show a question and its answer."""

    name = "chat"
    is_chat = True

    def __init__(self, tokenizer: Any, fast_paths: bool = True) -> None:
        super().__init__(tokenizer, fast_paths)
        self._in_parts = False
        try:
            shows_text = _ASKED["content"] in self._chat([_ASKED])
        except (TemplateError, TypeError):
            shows_text = False
        # The templates of some models that also read images take only a list of parts.
        self._in_parts = not shows_text
        opening = self._after_question([_ASKED])
        before, found, after = self._after_question([_ASKED, _ANSWERED]).partition("ANSWER")
        if not found:
            raise TemplateError("it does not show an answer")
        start = self._answer_start(opening, before)
        # A space is part of the answer's first token.
        self._before_answer = start[len(start.rstrip(" ")) :]
        shared = shared_length(opening, start.rstrip(" "))
        self._dropped, self._added = opening[shared:], start.rstrip(" ")[shared:]
        # Some turns end only by the start of the next, and some otherwise than the last turn does.
        following = self._after_question([_ASKED, _ANSWERED, _ASKED]).partition("ANSWER")[2]
        self.after_answer = self._to_first_marker(after or following) or after.rstrip() or "\n"
        # A marker that is spelt in ordinary tokens stops no reply, and any model can copy it.
        markers = {self._to_first_marker(text) for text in (after, following)} - {""}
        self.endings = sorted(markers) or [self.after_answer] * self.after_answer.isspace()

    def render(self, prompt: Prompt, query: str, shown: int) -> str:
        return self._chat(prompt.turns(query, shown)).removesuffix(self._dropped) + self._added

    def skip_reasoning(self, tag: str) -> None:
        """For a model that begins each reply with this tag, though its template does not."""
        self._added += _closed(f"{tag}\n")
        self._before_answer = ""

    def _answer_start(self, opening: str, finished: str) -> str:
        """From a template's opening of a reply, and what it puts before a finished answer."""
        if finished.startswith(opening):
            return finished
        if (tags := [*REASONING_TAG.finditer(opening)]) and not opening[tags[-1].end() :].strip():
            return opening[: tags[-1].start()] + _closed(opening[tags[-1].start() :])
        knows_not_to_think = opening != self._after_question([_ASKED], thinking=True)
        return opening if knows_not_to_think else finished

    def _to_first_marker(self, text: str) -> str:
        """Up to the end of its first token that was added to the vocabulary, if it has one."""
        markers = (token for token in self._tokenizer.get_added_vocab() if token.strip())
        ends = [text.index(marker) + len(marker) for marker in markers if marker in text]
        return text[: min(ends, default=0)]

    def _after_question(self, turns: Turns, thinking: bool = False) -> str:
        return self._chat(turns, thinking).partition(_ASKED["content"])[2]

    def _chat(self, turns: Turns, thinking: bool = False) -> str:
        if self._in_parts:
            turns = [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]
        return self._tokenizer.apply_chat_template(
            turns,
            chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
            tokenize=False,
            add_generation_prompt=turns[-1]["role"] == "user",
            enable_thinking=thinking,
        )


def _closed(opened: str) -> str:
    """Empty reasoning, from its opening tag and the space after that."""
    tag = opened.rstrip()
    return f"{opened}{opened[len(tag) :]}{tag[0]}/{tag[1:]}\n\n"

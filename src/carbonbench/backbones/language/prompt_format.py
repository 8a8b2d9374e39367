"""A language model's own way to be prompted: its start token, its answers' tokens and their end."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any

from carbonbench.backbones.language.token_tree import Ids, Question, shared_length
from carbonbench.core.errors import UserError
from carbonbench.families.prompts import Prompt

TAIL_CHARACTERS = 128
OVERLAP_TOKENS = 8


class Format(ABC):
    name = "plain"
    is_chat = False

    def render(self, prompt: Prompt, query: str, shown: int) -> str:
        return prompt.text(query, shown)

    def candidates(self, prompt: Prompt) -> list[str]:
        return list(prompt.answers)

    def candidate(self, prompt: Prompt, answer: str) -> str:
        """The answer as it is scored, or as it would be generated, to its end."""
        return answer

    @abstractmethod
    def question(
        self, text: str, candidates: list[str], templated: bool, allowance: int = 0
    ) -> Question:
        """The tokens of a prompt and of its candidates. `templated` text is a rendered chat."""


class PromptFormat(Format):
    """For causal models: text that the answer continues, after a space and to its line's end."""

    def __init__(self, tokenizer: Any, fast_paths: bool = True) -> None:
        self._tokenizer, self._by_tail = tokenizer, fast_paths
        # An end token that the tokenizer puts after a text is not wanted.
        bare = self._encode(["a"])[0]
        self.start = _before(bare, tokenizer("a")["input_ids"])
        keeps_newlines = self._encode(["a\n"])[0] != bare
        self._before_answer = " "
        self.after_answer = "\n" if keeps_newlines else tokenizer.eos_token or "."
        self.endings = [self.after_answer]  # all the ways in which an answer may end

    def candidates(self, prompt: Prompt) -> list[str]:
        end = self.after_answer if prompt.answers_need_an_end else ""
        return [f"{self._before_answer}{answer}{end}" for answer in prompt.answers]

    def candidate(self, prompt: Prompt, answer: str) -> str:
        ends = prompt.answers_need_an_end or not prompt.answers
        return f"{self._before_answer}{answer}{self.after_answer if ends else ''}"

    def question(
        self, text: str, candidates: list[str], templated: bool, allowance: int = 0
    ) -> Question:
        """Tokenises `text + candidate` as one string, and finds where the candidates begin.

        A token may span the join. It then counts as the candidate's, and all candidates are
        scored from that same place, so that their scores stay comparable.
        """
        end = text[-TAIL_CHARACTERS:] if self._by_tail else text
        alone, tail = self._encode([text, end])
        # Tokenising a long prompt again for each candidate would cost more than a GPU's pass.
        # Its tail will do, if both cut the text alike for a good way before the candidates.
        replaced, continuations = self._join(end, tail, candidates)
        if shared_length(alone[::-1], tail[::-1]) < replaced + OVERLAP_TOKENS:
            replaced, continuations = self._join(text, alone, candidates)
        fork = len(alone) - replaced
        # A chat template writes its own start token, if it wants one.
        has_start = templated or alone[: len(self.start)] == self.start
        context = alone[:fork] if has_start else self.start + alone[:fork]
        if not context:
            raise UserError(
                f"The prompt {text!r} leaves the model no token to continue.", "Lengthen it."
            )
        return Question(context, continuations, allowance)

    def _join(self, text: str, alone: Ids, candidates: list[str]) -> tuple[int, list[Ids]]:
        """How many of the text's last tokens the candidates replace, and each one's tokens."""
        if not candidates:
            return 0, []
        joined = self._encode([text + candidate for candidate in candidates])
        if alone in joined:
            raise UserError(
                f"The label {candidates[joined.index(alone)]!r} has no tokens for this model.",
                "Rename that class.",
            )
        fork = min(shared_length(alone, ids[:-1]) for ids in joined)
        return len(alone) - fork, [ids[fork:] for ids in joined]

    def _encode(self, texts: list[str]) -> list[Ids]:
        encoded = self._tokenizer(texts, add_special_tokens=False, return_attention_mask=False)
        return encoded["input_ids"]


class Seq2SeqFormat(Format):
    """The prompt is the tokenizer's source text, and an answer its target, with their ends."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        bare = tokenizer(text_target="a", add_special_tokens=False)["input_ids"]
        # What every target begins with, after the decoder's start token.
        self.opening = _before(bare, tokenizer(text_target="a")["input_ids"])

    def question(
        self, text: str, candidates: list[str], templated: bool, allowance: int = 0
    ) -> Question:
        targets = self._tokenizer(text_target=candidates)["input_ids"] if candidates else []
        seen: dict[tuple[int, ...], str] = {}
        for candidate, ids in zip(candidates, targets, strict=True):
            if (other := seen.setdefault(tuple(ids), candidate)) != candidate:
                raise UserError(
                    f"The labels {other!r} and {candidate!r} have the same tokens for this model.",
                    "Rename those classes, or choose a model that knows their script.",
                )
        return Question(self._tokenizer(text)["input_ids"], targets, allowance)


class Endings:
    """A reply ends with its line, its turn or its text."""

    def __init__(self, tokenizer: Any, config: Any, after_answer: str = "") -> None:
        self._tokenizer = tokenizer
        declared = getattr(config, "eos_token_id", None)
        # A chat's turn may end with an added token that is not the tokenizer's end token.
        added = {id_ for token, id_ in tokenizer.get_added_vocab().items() if token.strip()}
        closing = tokenizer(after_answer, add_special_tokens=False)["input_ids"]
        self._ends = {
            *(declared if isinstance(declared, list) else [declared]),
            tokenizer.eos_token_id,
            *added.intersection(closing),
        }
        self.is_end = cache(lambda token: token in self._ends or "\n" in self._decode([token]))

    def is_open(self, reply: Ids, allowance: int) -> bool:
        return len(reply) < allowance and not self.is_end(reply[-1])

    def text(self, reply: Ids) -> str:
        body = [token for token in reply if token not in self._ends]
        return self._decode(body).partition("\n")[0].strip()

    def _decode(self, ids: Ids) -> str:
        # Cleaning up would join a full stop or an apostrophe to the word before it.
        return self._tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


def _before(bare: Ids, whole: Ids) -> Ids:
    """What the tokenizer put before a text's own tokens."""
    return whole[: next(i for i in range(len(whole)) if whole[i:][: len(bare)] == bare)]

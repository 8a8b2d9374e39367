"""What all language models share: the capabilities `score`, `generate` and `trainable`."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from carbonbench.backbones.base import as_texts
from carbonbench.backbones.language.answer_tuner import AnswerTuner
from carbonbench.backbones.language.answers import Answers
from carbonbench.backbones.language.caches import Prefix
from carbonbench.backbones.language.prompt_format import Format
from carbonbench.backbones.language.read_out import ReadOut
from carbonbench.backbones.language.replies import Endings
from carbonbench.backbones.language.token_tree import Ids, Question
from carbonbench.backbones.neural.pretrained import Pretrained
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.backbones.tuning.tuner import Edit
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.families.prompts import Prompt
from carbonbench.metering.ledger import Ledger

# How far apart, in nats, two paths' scores may lie from rounding alone.
TOLERANCE = {"fp32": 1e-3, "fp16": 0.2, "bf16": 1.0}
PROBE_TOKENS = 16
SHORTEST_QUERY = "a"


@dataclass(frozen=True)
class Primed:
    """A prompt that is ready for queries."""

    prompt: Prompt
    shown: int  # how many demonstrations fit beside the shortest query
    prefix: Prefix
    # With `keep_labels`: each demonstration's label, after all that comes before it.
    labelled: Sequence[Question] = ()


class PromptedModel(Pretrained):
    formats: Mapping[str, Format]  # by name
    format: Format  # the one in use
    endings: Endings
    max_tokens: int  # demonstrations are dropped to stay within this
    hard_limit: int  # a prompt that passes this is an error

    def __init__(self, spec: BackboneSpec, folder: Path, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(spec, folder, runtime, ledger)
        self.read_out = ReadOut(self)
        self._tuner: AnswerTuner | None = None

    def trim_model(self) -> None:
        # In half precision, different labels would often get exactly equal logits.
        if self.dtype != torch.float32:
            output = self.model.get_output_embeddings()
            for name, weight in list(output.named_parameters(recurse=False)):
                setattr(output, name, nn.Parameter(weight.float(), requires_grad=False))

    def begin_episode(self, support: Support) -> None:
        self.meter.take()
        if self._tuner:
            self._tuner.restore()

    def use_format(self, name: str) -> None:
        if name not in self.formats:
            raise UserError(
                f"'{self.name}' has no chat template that can show a question and its answer.",
                "Leave out `format: chat`, or choose a chat model.",
            )
        self.format = self.formats[name]

    def trainable(self, inject: Edit) -> AnswerTuner:
        """Lets `inject` add or unfreeze parameters of the model, once for all episodes."""
        if self._tuner:
            raise RuntimeError("The backbone is trainable already. Call `trainable` in `setup`.")
        self._tuner = AnswerTuner(self, inject)
        return self._tuner

    def score(self, prompts: Iterable[str], candidates: Iterable[str]) -> np.ndarray:
        """[prompts, candidates]: the summed log-probability of each candidate after each prompt."""
        with self.ledger.span("scoring"), torch.inference_mode():
            questions, prefix = self._as_written(prompts, as_texts(candidates, "candidates"), 0)
            return np.array(self._scores(questions, prefix))

    def generate(self, prompts: Iterable[str], max_tokens: int) -> list[str]:
        """Each prompt's greedy reply, up to the end of its line or to `max_tokens`."""
        if type(max_tokens) is not int or max_tokens < 1:
            raise TypeError(f"max_tokens must be a whole number from 1 up, not {max_tokens!r}.")
        with self.ledger.span("scoring"), torch.inference_mode():
            replies = self._replies(*self._as_written(prompts, [], max_tokens))
            return [self.endings.text(reply) for reply in replies]

    def room(self, prompt: Prompt) -> int:
        """How many of the prompt's first demonstrations fit beside the shortest query."""
        with self.ledger.span("scoring"):
            candidates = self.format.candidates(prompt)
            return self._fitted(self._unprimed(prompt), SHORTEST_QUERY, candidates)[0]

    def fits(self, prompt: Prompt, query: str) -> bool:
        """Whether `answer` can take this query, if need be with no demonstration."""
        with self.ledger.span("scoring"):
            question = self._question(prompt, query, 0, self.format.candidates(prompt))[1]
            return self._length(question) <= self.hard_limit

    def prime(self, prompt: Prompt, cache: bool = True, keep_labels: bool = False) -> Primed:
        """Finds how many demonstrations fit, and with `cache` runs them once for all queries."""
        with self.ledger.span("scoring"), torch.inference_mode():
            primed, candidates = self._unprimed(prompt), self.format.candidates(prompt)
            shown, _, question = self._fitted(primed, SHORTEST_QUERY, candidates)
            # What two different queries' prompts share is what precedes any query.
            probes = [question, self._question(prompt, "Z", shown, candidates[:1])[1]]
            labelled = [self._labelled(prompt, at) for at in range(shown if keep_labels else 0)]
            prefix = self._shared_prefix(probes, labelled) if cache else Prefix()
            self.ledger.add_to_note("demonstrations", shown)
            return replace(primed, shown=shown, prefix=prefix, labelled=labelled)

    def demonstration_losses(self, primed: Primed) -> list[float]:
        """Each label's loss in nats, given the demonstrations before it. It needs `keep_labels`.

        A label that the prefix pass did not hold, as on the plain path, is scored as a query's is.
        """
        with self.ledger.span("scoring"), torch.inference_mode():
            prefix = primed.prefix
            scores = prefix.labels.read(self) if prefix.labels else {}
            self.ledger.count(tokens_stateless=len(prefix.tokens) if scores else 0)
            places = range(len(primed.labelled))
            rest = sorted(set(places) - set(scores))
            rows = self._scores([primed.labelled[at] for at in rest], prefix)
            scores |= {at: score for at, [score] in zip(rest, rows, strict=True)}
            return [-scores[at] for at in places]

    def answer(self, primed: Primed, queries: Iterable[str]) -> Answers:
        """Scores each query's candidates, or replies. A long one loses its last demonstrations."""
        texts, seen, dropped = [], [], []
        candidates = self.format.candidates(primed.prompt)
        chosen = len(primed.prompt.demonstrations) + primed.prompt.left_out

        def questions() -> Iterator[Question]:
            for query in as_texts(queries, "queries"):
                shown, text, question = self._fitted(primed, query, candidates)
                texts.append(text)
                seen.append(shown)
                dropped.append(chosen - shown)
                yield question

        with self.ledger.span("scoring"), torch.inference_mode():
            if candidates:
                scores = self._scores(questions(), primed.prefix)
                return Answers(scores, texts, seen, dropped, candidates, [])
            replies = self._replies(questions(), primed.prefix)
            cut_off = [at for at, reply in enumerate(replies) if not self.endings.is_end(reply[-1])]
            return Answers(list(map(self.endings.text, replies)), texts, seen, dropped, [], cut_off)

    def example(self, prompt: Prompt, text: str, answer: str) -> Question:
        """One input as a prompt of its own, with the tokens that are to follow it."""
        question = self._question(prompt, text, 0, [self.format.candidate(prompt, answer)])[1]
        self._require_fit(question, f"The support example {text[:40]!r}")
        return question

    def ask(self, prompt: Prompt, text: str) -> Question:
        """One input as a prompt of its own, with each of the choices to follow it."""
        question = self._question(prompt, text, 0, self.format.candidates(prompt))[1]
        self._require_fit(question, f"The unlabelled input {text[:40]!r}")
        return question

    def bill_pass(self, tokens: int) -> None:
        self.ledger.count(
            tokens=tokens,
            flops=self.meter.take(),
            forward_passes=1,
            backward_passes=torch.is_grad_enabled(),
        )

    def describe(self) -> dict[str, Any]:
        decoding = "greedy, to the end of the line; labels are scored, unless `decoding` says not"
        return super().describe() | {"decoding": decoding}

    @abstractmethod
    def log_likelihoods(self, examples: Sequence[Question]) -> Iterator[Tensor]:
        """The examples' scores, differentiable, in parts whose activations fit in memory."""

    @abstractmethod
    def _scores(self, questions: Iterable[Question], prefix: Prefix) -> list[list[float]]:
        """Takes the questions as they come, so that memory does not grow with their number."""

    @abstractmethod
    def _replies(self, questions: Iterable[Question], prefix: Prefix) -> list[Ids]:
        """Each reply's tokens, with the one that ended it."""

    def _unprimed(self, prompt: Prompt) -> Primed:
        return Primed(prompt, len(prompt.demonstrations), Prefix())

    def _labelled(self, prompt: Prompt, at: int) -> Question:
        text, answer = prompt.demonstrations[at]
        return self._question(prompt, text, at, [self.format.candidate(prompt, answer)])[1]

    def _shared_prefix(
        self, questions: list[Question], labelled: Sequence[Question] = ()
    ) -> Prefix:
        return Prefix()

    def _length(self, question: Question) -> int:
        return question.length

    def probe_ids(self) -> Ids:
        text = "The cat sat on the mat, and the dog lay down by the door of the house."
        return self.tokenizer(text * 2, add_special_tokens=False)["input_ids"][:PROBE_TOKENS]

    def _as_written(
        self, prompts: Iterable[str], candidates: list[str], allowance: int
    ) -> tuple[list[Question], Prefix]:
        questions = []
        for text in as_texts(prompts, "prompts"):
            questions.append(self.format.question(text, candidates, False, allowance))
            self._require_fit(questions[-1], f"The prompt ending {text[-40:]!r}")
        return questions, self._shared_prefix(questions) if len(questions) > 1 else Prefix()

    def _question(
        self, prompt: Prompt, query: str, shown: int, candidates: list[str]
    ) -> tuple[str, Question]:
        text, allowance = self.format.render(prompt, query, shown), prompt.max_tokens
        return text, self.format.question(text, candidates, self.format.is_chat, allowance)

    def _fitted(
        self, primed: Primed, query: str, candidates: list[str]
    ) -> tuple[int, str, Question]:
        """The most demonstrations that fit beside this query, with the text and tokens of that."""

        def attempt(shown: int) -> tuple[int, str, Question]:
            return shown, *self._question(primed.prompt, query, shown, candidates)

        def overflows(shown: int) -> bool:
            return self._length(attempt(shown)[2]) > self.max_tokens

        fitted = attempt(primed.shown)
        if self._length(fitted[2]) > self.max_tokens:
            fitted = attempt(bisect_left(range(1, primed.shown), True, key=overflows))
        self._require_fit(fitted[2], f"With no demonstration, the prompt for {query[:40]!r}")
        return fitted

    def _require_fit(self, question: Question, subject: str) -> None:
        if self._length(question) > self.hard_limit:
            room = "its label" if question.continuations else "room for its reply"
            raise UserError(
                f"{subject} takes {self._length(question):,} tokens with {room}, and "
                f"'{self.name}' reads {self.hard_limit:,}.",
                "Shorten the input or the template, or choose a model with a longer context.",
            )

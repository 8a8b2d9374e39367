"""What all language models share: the capabilities `score`, `generate` and `trainable`."""

from abc import abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, final

import numpy as np
import torch
from torch import Tensor, nn

from carbonbench.backbones.base import as_texts, check_max_tokens
from carbonbench.backbones.capabilities import (
    Answers,
    CanGenerate,
    CanPromptLocally,
    CanScore,
    Description,
    Edit,
    Matrix,
    Outputs,
    Primed,
    Tuned,
)
from carbonbench.backbones.language.caches import Prefix
from carbonbench.backbones.language.prompt_format import Endings, Format
from carbonbench.backbones.language.read_out import ReadOut
from carbonbench.backbones.language.token_tree import Ids, Question
from carbonbench.backbones.neural.pretrained import Pretrained
from carbonbench.backbones.tuning.regularisers import on_logits
from carbonbench.backbones.tuning.training import TuningPlan
from carbonbench.backbones.tuning.tuner import TorchTuner
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.families.base import Family, balancing_weights
from carbonbench.families.prompts import Prompt, Template

# How far apart, in nats, two paths' scores may lie from rounding alone.
TOLERANCE = {"fp32": 1e-3, "fp16": 0.2, "bf16": 1.0}
PROBE_TOKENS = 16
SHORTEST_QUERY = "a"


class PromptedModel(Pretrained, CanScore, CanGenerate, CanPromptLocally):
    formats: Mapping[str, Format]  # by name
    format: Format  # the one in use
    endings: Endings
    max_tokens: int  # demonstrations are dropped to stay within this
    hard_limit: int  # a prompt that passes this is an error

    def load(self) -> None:
        super().load()
        self.read_out = ReadOut(self)

    def patch_model(self) -> None:
        # In half precision, different labels would often get exactly equal logits.
        if self.dtype != torch.float32:
            output = self.model.get_output_embeddings()
            for name, weight in list(output.named_parameters(recurse=False)):
                setattr(output, name, nn.Parameter(weight.float(), requires_grad=False))

    def use_format(self, name: str) -> None:
        if name not in self.formats:
            raise UserError(
                f"'{self.name}' has no chat template that can show a question and its answer.",
                "Leave out `format: chat`, or choose a chat model.",
            )
        self.format = self.formats[name]

    def trainable(self, inject: Edit) -> "AnswerTuner":
        return AnswerTuner(self, inject)

    def score(self, prompts: Iterable[str], candidates: Iterable[str]) -> Matrix:
        with self.ledger.span("scoring"), torch.inference_mode():
            questions, prefix = self._as_written(prompts, as_texts(candidates, "candidates"), 0)
            return np.array(self._scores(questions, prefix))

    def generate(self, prompts: Iterable[str], max_tokens: int) -> list[str]:
        check_max_tokens(max_tokens)
        with self.ledger.span("scoring"), torch.inference_mode():
            replies = self._replies(*self._as_written(prompts, [], max_tokens))
            return [self.endings.text(reply) for reply in replies]

    def room(self, prompt: Prompt) -> int:
        with self.ledger.span("scoring"):
            candidates = self.format.candidates(prompt)
            return self._fitted(prompt, len(prompt.demonstrations), SHORTEST_QUERY, candidates)[0]

    def fits(self, prompt: Prompt, query: str) -> bool:
        with self.ledger.span("scoring"):
            question = self._question(prompt, query, 0, self.format.candidates(prompt))[1]
            return self._length(question) <= self.hard_limit

    def prime(self, prompt: Prompt, cache: bool = True, keep_labels: bool = False) -> Primed:
        with self.ledger.span("scoring"), torch.inference_mode():
            most, candidates = len(prompt.demonstrations), self.format.candidates(prompt)
            shown, _, question = self._fitted(prompt, most, SHORTEST_QUERY, candidates)
            # What two different queries' prompts share is what precedes any query.
            probes = [question, self._question(prompt, "Z", shown, candidates[:1])[1]]
            labelled = [self._labelled(prompt, at) for at in range(shown if keep_labels else 0)]
            prefix = self._shared_prefix(probes, labelled) if cache else Prefix()
            self.ledger.add_to_note("demonstrations", shown)
            return Primed(prompt, shown, prefix, labelled)

    def demonstration_losses(self, primed: Primed) -> list[float]:
        """A label that the prefix pass lacks, as on the plain path, is scored as a query's is."""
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
        texts, seen, dropped = [], [], []
        candidates = self.format.candidates(primed.prompt)
        chosen = len(primed.prompt.demonstrations) + primed.prompt.left_out

        def questions() -> Iterator[Question]:
            for query in as_texts(queries, "queries"):
                shown, text, question = self._fitted(primed.prompt, primed.shown, query, candidates)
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

    def example(self, prompt: Prompt, text: str, answer: str | None = None) -> Question:
        """One input as a prompt of its own, with its answer to follow it, or else each choice."""
        if answer is None:
            what, candidates = "unlabelled input", self.format.candidates(prompt)
        else:
            what, candidates = "support example", [self.format.candidate(prompt, answer)]
        question = self._question(prompt, text, 0, candidates)[1]
        self._require_fit(question, f"The {what} {text[:40]!r}")
        return question

    def bill_pass(self, tokens: int) -> None:
        self.ledger.count(
            tokens=tokens,
            flops=self.meter.take(),
            forward_passes=1,
            backward_passes=torch.is_grad_enabled(),
        )

    def describe(self) -> Description:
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
        self, prompt: Prompt, most: int, query: str, candidates: list[str]
    ) -> tuple[int, str, Question]:
        """The most demonstrations that fit beside this query, with the text and tokens of that."""

        def attempt(shown: int) -> tuple[int, str, Question]:
            return shown, *self._question(prompt, query, shown, candidates)

        def overflows(shown: int) -> bool:
            return self._length(attempt(shown)[2]) > self.max_tokens

        fitted = attempt(most)
        if self._length(fitted[2]) > self.max_tokens:
            fitted = attempt(bisect_left(range(1, most), True, key=overflows))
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


class PromptState(NamedTuple):
    template: Template
    primed: Primed


@final
class AnswerTuner(TorchTuner[PromptedModel]):
    """Tunes by the answers' tokens. Each example is a prompt of its own, worded as a query's is."""

    def fit(self, support: Support, family: Family, training: TuningPlan) -> Tuned:
        assert training.template
        with self._ledger.span("tuning"):
            prompt = _prompt(training.template, support, family)
            # A log in which no action was rewarded has no examples.
            examples = self._examples(prompt) if training.rates else []
            penalties, losses = self._penalties(prompt, support, training), []
            if examples:
                weighed = (
                    _balanced(examples, support, family) if training.balanced else {1.0: examples}
                )
                losses = self._train(lambda: self._mean_loss(weighed), training, (), penalties)
        if not training.predicts:
            return Tuned(None, losses)
        max_tokens = training.max_tokens or prompt.max_tokens
        primed = self._backbone.prime(replace(prompt, demonstrations=[], max_tokens=max_tokens))
        return Tuned(PromptState(training.template, primed), losses)

    def resume(self, state: Any, support: Support, family: Family, training: TuningPlan) -> Tuned:
        return self.fit(support, family, training)

    def copy_of_head(self, state: PromptState) -> dict[str, Matrix]:
        return {}

    def informed(
        self, examples: Support, family: Family, prompt: Any, known: Any = None
    ) -> PromptState:
        shown = prompt(self._backbone.room)
        return PromptState(shown.template, self._backbone.prime(shown))

    def outputs(self, state: PromptState, inputs: Iterable[Any]) -> Outputs:
        answers = self._backbone.answer(state.primed, inputs)
        return Outputs(answers.outputs, answers.artefacts)

    def _losses(self, state: PromptState, examples: Support, family: Family) -> Iterator[Tensor]:
        return self._mean_loss({1.0: self._examples(_prompt(state.template, examples, family))})

    def _penalty(self, state: Prompt, name: str, views: list[list[Any]]) -> Iterator[Tensor]:
        """The logits are the choices' scores. A pack could part them, so each input runs alone."""
        model = self._backbone
        for texts in zip(*views, strict=True):
            asked = [model.example(state, text) for text in texts]
            parts = [part for question in asked for part in model.log_likelihoods([question])]
            yield on_logits(name, torch.cat(parts).view(len(texts), 1, -1)) / len(views[0])

    def _examples(self, prompt: Prompt) -> list[Question]:
        return [self._backbone.example(prompt, *shown) for shown in prompt.demonstrations]

    def _mean_loss(self, by_weight: dict[float, list[Question]]) -> Iterator[Tensor]:
        """Scores come in no fixed order, so examples of different weights run apart."""
        count = sum(map(len, by_weight.values()))
        for weight, examples in by_weight.items():
            for scores in self._backbone.log_likelihoods(examples):
                yield -scores.sum() * weight / count


def _prompt(template: Template, examples: Support, family: Family) -> Prompt:
    return family.prompt(template, examples, family.demonstrations(examples, 0))


def _balanced(
    examples: list[Question], support: Support, family: Family
) -> dict[float, list[Question]]:
    """By their weight. They are in `_prompt`'s order."""
    classes, by_weight = family.groups(support), defaultdict(list)
    weights = balancing_weights(classes)
    for at, example in zip(family.demonstrations(support, 0), examples, strict=True):
        by_weight[weights[classes[at]]].append(example)
    return by_weight

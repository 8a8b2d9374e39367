"""Tuning a language model through the tokens of its answers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, final

import torch
from torch import Tensor

from carbonbench.backbones.capabilities import Matrix, Outputs, Primed, Tuned
from carbonbench.backbones.language.token_tree import Question
from carbonbench.backbones.tuning.regularisers import on_logits
from carbonbench.backbones.tuning.training import Training
from carbonbench.backbones.tuning.tuner import TorchTuner
from carbonbench.core.types import Support
from carbonbench.families.balance import balancing_weights
from carbonbench.families.base import Family
from carbonbench.families.prompts import Prompt, Template


class PromptState(NamedTuple):
    template: Template
    primed: Primed


@final
class AnswerTuner(TorchTuner):
    """Each example is a prompt of its own, worded exactly as a query's will be."""

    def fit(self, support: Support, family: Family, training: Training) -> Tuned:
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

    def resume(self, state: Any, support: Support, family: Family, training: Training) -> Tuned:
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
            parts = [p for text in texts for p in model.log_likelihoods([model.ask(state, text)])]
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

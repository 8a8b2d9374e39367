"""A head, a prompt and a variant of a built-in method, each on its own base class."""

import numpy as np

from carbonbench import Linear, LinearMethod, PromptingMethod, built_in


class Medians(LinearMethod):
    needs_classes = True

    def fit(self, features, targets):  # [rows, width] and [rows, questions, options]
        options = targets.reshape(len(targets), -1).T > 0
        medians = [np.median(features[rows] if rows.any() else features, 0) for rows in options]
        self.context.declare(flops=features.size)
        return Linear(np.stack(medians, 1).reshape(-1, *targets.shape[1:]))


class Backwards(PromptingMethod):
    needs = ("prompting",)

    def adapt(self, support, seed):
        family = self.context.family
        shown = family.demonstrations(support, seed)[::-1]
        self.context.declare(flops=0)  # all its arithmetic is the backbone's
        return self.backbone.prime(family.prompt(self.template, support, shown)), support

    def evaluate(self, queries, state, seed):
        primed, support = state
        answers = self.backbone.answer(primed, queries.inputs)
        return self.context.family.predict(answers.outputs, support, queries, answers.artefacts)


class RankStabilised(built_in("lora")):
    def peft_config(self, layers):
        config = super().peft_config(layers)
        config.use_rslora = True
        return config

"""Penalties on a tuned model's outputs for unlabelled inputs."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from torch import Tensor

from carbonbench.backbones.tuning.training import Regulariser
from carbonbench.episodes.perturbation import perturbed


def batches(unlabelled: Sequence[Any], regulariser: Regulariser) -> Iterator[list[list[Any]]]:
    """Without end, each step's views: its inputs and, for `consistency`, fresh changed copies."""
    rng, inputs = random.Random(regulariser.seed), cycle(unlabelled)
    while True:
        batch = list(islice(inputs, min(regulariser.batch, len(unlabelled))))
        yield [batch, perturbed(batch, rng)] if regulariser.name == "consistency" else [batch]


def on_logits(name: str, views: Tensor) -> Tensor:
    """The mean over rows, from [views, rows, options]."""
    if name == "entropy":
        logs = views[0].log_softmax(-1)
        return -(logs.exp() * logs).sum(-1).mean()
    if name == "consistency":
        clean, changed = views.softmax(-1)
        return (clean - changed).square().sum(-1).mean()
    return views[0].var(-1, correction=0).mean()


def on_estimates(name: str, views: Tensor) -> Tensor:
    """The mean over rows, from [views, rows, questions] less the support's mean target."""
    return (views[0] - views[1] if name == "consistency" else views[0]).square().mean()

"""Learning, on dev episodes, the weights that tuning starts from."""

from typing import Any

from carbonbench.backbones.capabilities import Tuner
from carbonbench.backbones.tuning.outer_loop import OuterLoop
from carbonbench.backbones.tuning.training import Training
from carbonbench.episodes.dev import Dev
from carbonbench.families.base import Family


def learn_start(tuner: Tuner, dev: Dev, family: Family, inner: Training, rate: float) -> list[Any]:
    """First-order MAML (Finn et al., 2017), from the weights as they are.

    An update tunes on one episode's support, and moves the start by the queries' gradient at the
    tuned weights. With no inner steps, that is ordinary training on the queries.
    """
    start = tuner.copy_of_weights()
    loop = OuterLoop(start, rate, dev.episodes)
    for index in dev.steps(dev.episodes, loop.save, loop.restore):
        support, queries = dev.episode(index)
        tuner.start_from(start)
        tuned = tuner.fit(support, family, inner)
        gradients = tuner.gradients(tuned.state, queries, family)
        for weight, gradient in zip(start, gradients, strict=True):
            weight.grad = gradient
        loop.step(index)
    return [weight.cpu().numpy() for weight in start]

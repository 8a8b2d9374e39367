"""A method's use of dev, resolved for the workflow or run in this process."""

from typing import Any

from carbonbench.core import artefacts
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Support
from carbonbench.data.items import Item
from carbonbench.episodes.dev import Checkpoints, Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.base import DevUse, Method


def dev_sampling(use: DevUse, task: Sampling) -> Sampling | None:
    """The task's shape, less what the method replaces. None if it draws no episode."""
    if not use.episodes:
        return None
    if task.natural and use.shape:
        task = Sampling(ways="all")  # A few-shot shape cannot be mixed with a hold-out's.
    shape = task.model_dump(exclude={"stratify"}) | dict(use.shape)
    if variable := shape["variable"]:
        ranges = {key: variable[key] for key in ("ways", "shots") if key not in use.shape}
        ranges["imbalance"] = variable["imbalance"] and "shots" in ranges
        shape["variable"] = ranges if any(ranges.values()) else None
    return Sampling(**shape)


def prepare_on(
    method: Method,
    examples: Support,
    family: str = "classification",
    sampling: Sampling | None = None,
    seed: int = 0,
    checkpoints: Checkpoints | None = None,
) -> Any:
    """The artefact that a method, already set up, would store with these examples as dev.

    `sampling` is the task's. For `decision`, label the examples by class.
    """
    by_class = family in ("classification", "decision")
    items = [
        Item(str(row), (row,), examples.classes[label], "", row)
        if by_class
        else Item(str(row), (row,), "", "", row, tuple(label) if type(label) is list else label)
        for row, label in enumerate(examples.labels)
    ]
    use = method.dev_use(method.knobs) or DevUse()
    dev = Dev(
        items,
        lambda given: examples.inputs[given[0]],
        family,
        seed,
        sampling=dev_sampling(use, sampling or Sampling()),
        episodes=use.episodes,
        bounds=examples.range,
        checkpoints=checkpoints,
    )
    seed_global_generators(dev.seed)
    return artefacts.decode(artefacts.encode(method.prepare(dev)))

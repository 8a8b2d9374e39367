"""Whether a task can run in blocks, known before any job."""

from collections.abc import Mapping

from carbonbench.core.episode import WARM_UP
from carbonbench.core.errors import UserError, listed
from carbonbench.data.items import Item
from carbonbench.episodes.block_settings import COLUMNS, RISING_SHIFTS, whole_blocks
from carbonbench.episodes.blocks import BlockSampler
from carbonbench.study.task import Task


def check_blocks(task: Task, family: str, pools: Mapping[str, list[Item]], seed: int) -> None:
    """Its ordinary episodes have been found feasible."""
    if task.continual is None:
        return
    for split, episodes in task.episodes_by_split.items():
        try:
            sampler = BlockSampler(pools[split], task, seed, family, task.continual)
            # Only drawing settles whether a block's stages can share their classes and examples.
            for index in (WARM_UP, *range(0, episodes, task.continual.block)):
                sampler.draw(index)
        except UserError as error:
            raise UserError(f"No {split} blocks can be drawn. {error.cause}", error.fix) from None


def check_continual(task: Task, family: str) -> None:
    """All that needs no examples."""
    if (continual := task.continual) is None:
        return
    for split, episodes in task.episodes_by_split.items():
        if episodes % continual.block:
            key = "episodes" if split == "test" else f"{split}_episodes"
            raise UserError(
                f"{episodes} {split} episodes are no whole number of blocks of {continual.block}.",
                f"Set {key} to a multiple of it, such as {whole_blocks(episodes, continual)}.",
            )
    drift, gradual = continual.drift, continual.pace == "gradual"
    mistakes = [
        (
            task.federated,
            "The task is both federated and continual.",
            "Keep one of them.",
        ),
        (
            task.stratify,
            "A continual task's statistical unit is the block, so it has no rounds.",
            "Remove `stratify`.",
        ),
        (
            not isinstance(task.queries, int) or not isinstance(task.shots, int),
            "A block's queries must stay clear of all its supports.",
            "Give `shots` and `queries` as numbers.",
        ),
        (
            drift == "shift" and not task.shift.severities.keys() & set(RISING_SHIFTS),
            "The drift is of a shift's severity, but the task has no shift that can rise.",
            f"Give `shift` the severity to reach, for one of {listed(RISING_SHIFTS, 12)}.",
        ),
        (
            drift == "classes" and family != "classification",
            f"Classes can only arrive in classification, and this is {family}.",
            "Choose another `drift`.",
        ),
        (
            drift == "classes" and (task.ways == "all" or (task.variable and task.variable.ways)),
            "Under a drift of classes, `ways` is how many each stage brings.",
            "Give it as one number.",
        ),
        (
            drift in COLUMNS and gradual and family == "tagging",
            "A gradual drift swaps examples of one class, but a sentence has several.",
            "Use `pace: abrupt`.",
        ),
    ]
    for is_wrong, cause, fix in mistakes:
        if is_wrong:
            raise UserError(cause, fix)

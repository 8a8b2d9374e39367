"""The continual track's rules, tried on one block in this process."""

import copy
from collections.abc import Iterator, Sequence

from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions
from carbonbench.episodes.block_settings import Continual
from carbonbench.harness.trials.conformance import (
    DETERMINISTIC,
    FORGETS,
    Breach,
    Build,
    Case,
    moved,
)
from carbonbench.harness.worker.runner_continual import ContinualRunner, KeptOutside
from carbonbench.metering.ledger import Ledger


def block_breaches(
    build: Build, settings: Continual, block: Sequence[Case], tolerance: float
) -> list[Breach]:
    """A state over the limit, or a method's own exception, passes through."""
    runner = ContinualRunner(build(ledger := Ledger()), ledger, settings)
    runner.run(*copy.deepcopy(block[0]), 0)  # the warm-up
    try:
        first, again = list(run_block(runner, block)), list(run_block(runner, block))
    except KeptOutside as error:
        return [Breach(FORGETS, str(error))]
    for position, (expected, found) in enumerate(zip(first, again, strict=True)):
        if change := moved(expected, found, list(range(len(expected.labels))), tolerance):
            evidence = f"At position {position} of a block, {change}. Draw from `seed` alone."
            return [Breach(DETERMINISTIC, evidence)]
    return []


def run_block(runner: ContinualRunner, block: Sequence[Case]) -> Iterator[Predictions]:
    carried: dict[str, str] = {}
    for position, case in enumerate(block):
        seed_global_generators(position)
        runner.ledger.reset()
        runner.layout = {"position": position, **carried}
        returned = runner.run(*copy.deepcopy(case), position)
        carried = runner.finish()
        yield runner.method.context.family.check(returned, *case)

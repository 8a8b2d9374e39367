"""What a portfolio's configs pay once: each backbone's start-up, and each offline job."""

import math
from collections.abc import Mapping

import numpy as np

from carbonbench.analysis.reading.panels import Entry
from carbonbench.results.manifest import Manifest

PARTS = STARTUP, OFFLINE = "startup", "offline"
Name = tuple[str, ...]  # its part, and then what tells it from the others


def one_offs_of(task: str, entry: Entry, manifest: Manifest) -> dict[Name, np.ndarray]:
    """In the portfolio's costs, with NaN where one is unknown. Configs share those of one name."""
    start_up = np.nan_to_num(_priced(entry.parts, manifest, f"_{STARTUP}"))
    found: dict[Name, np.ndarray] = {(STARTUP, entry.backbone or entry.name): start_up}
    logged = _priced(entry.parts, manifest, f"_{OFFLINE}")
    if entry.method in manifest.gates:  # It is calibrated once, for all its tasks and configs.
        return found | {(OFFLINE, entry.method): logged}
    if not manifest.trainings:  # Another tool's log does not say which jobs are shared.
        return found | {(OFFLINE, task, *entry.key): logged}
    return found | {
        (OFFLINE, key): _priced(job.costs, manifest)
        for key, job in manifest.trainings.items()
        if (task, *entry.key) in job.serves and not job.for_dev
    }


def _priced(
    figures: Mapping[str, float | None], manifest: Manifest, suffix: str = ""
) -> np.ndarray:
    def amount(cost: str) -> float:
        if terms := manifest.analysis.weighted_costs.get(cost):
            return sum(amount(name) * term.weight / term.scale for name, term in terms.items())
        figure = figures.get(cost + suffix, 0.0)
        return math.nan if figure is None else figure

    return np.array([amount(cost) for cost in manifest.analysis.portfolio])

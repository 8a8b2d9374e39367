"""Each config's result on each query row, and what may be claimed from that."""

from collections.abc import Collection, Sequence

import numpy as np

from carbonbench.analysis.deciding.answers import Answers
from carbonbench.analysis.reading.panels import Key
from carbonbench.stats.claims import Claim, claim_of, without_luck
from carbonbench.stats.new_rows import Design, Estimate


class Evidence:
    """On the weighted mixture of some tasks, for the configs that ran on all."""

    def __init__(self, tasks: Sequence[Answers]) -> None:
        self.tasks, trials = tasks, [trial for task in tasks for trial in task.trials]
        weights = np.array([task.info.weight for task in tasks])
        self._shares = weights / weights.sum()
        self._untested = float(self._shares @ [task.untested for task in tasks])
        clusters = [cluster for task in tasks for cluster in task.clusters]
        units = [trial.unit for trial in trials for _ in trial.clusters]
        places = np.repeat(np.arange(len(tasks)), [len(task.weights) for task in tasks])
        self.design = Design(
            np.unique(clusters, return_inverse=True)[1],
            np.unique(units, return_inverse=True)[1],
            places,
            self._shares[places] * np.concatenate([task.weights for task in tasks]),
        )
        keys = sorted(set.intersection(*(set(task.keys) for task in tasks)))
        self.values = {key: np.concatenate([task.values(key) for task in tasks]) for key in keys}
        self.deploys = all(task.info.hold_outs and task.rows for task in tasks)
        self.rows = len({row for task in tasks for row in task.rows}) or None  # distinct ones
        self.classes = max(len(trial.classes) for trial in trials) or None  # the most in an episode

    def gap(self, a: Key, b: Key) -> Estimate:
        """Paired. Both are wrong on the untested share."""
        return self.design.gap(*(self.values[key] * (1 - self._untested) for key in (a, b)))

    def claims(self, rivals: Collection[Key], error_rate: float) -> dict[Key, Claim]:
        """The one estimate and interval of each config, whichever of the `rivals` is picked."""
        design, fair = self.design, {}
        if len(rivals) > 1:
            means = without_luck(design, np.array([self.values[key] for key in rivals]))
            fair = dict(zip(rivals, means.tolist(), strict=True))
        gain = float(self._shares @ [task.gain for task in self.tasks])
        found, classes = {}, max(len(task.classes) for task in self.tasks)
        for key, values in self.values.items():
            tested = design.of_one_fit(values, classes) if self.deploys else design.utility(values)
            luck = round(tested.value - fair.get(key, tested.value), 12)
            found[key] = claim_of(
                tested, error_rate, luck, self._untested, gain if key in rivals else 1.0
            )
        return found

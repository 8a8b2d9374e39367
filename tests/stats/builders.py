import numpy as np

from carbonbench.stats.means import Mean
from carbonbench.stats.new_rows import Design
from carbonbench.stats.rules import Rule
from carbonbench.stats.sweeps import Sweep


def exact(cost, episodes):
    return Mean(np.full(episodes, float(cost)), Rule("exact", cost, cost))


def cost_of(cost, episodes):
    """A number is an exact cost, and an array a random one with a t interval."""
    return exact(cost, episodes) if np.isscalar(cost) else Mean(cost, Rule("t", 0, np.inf))


def sweep(configs, kind="betting"):
    """Of (utilities, cost) pairs."""
    return Sweep(
        [Mean(utilities, Rule(kind)) for utilities, _ in configs],
        [[cost_of(cost, len(utilities))] for utilities, cost in configs],
    )


def points(*pairs):
    """(cost, ..., utility) rows as the arrays that scores take."""
    table = np.array(pairs, dtype=float)
    return table[:, :-1], table[:, -1]


def around(mean, sd, episodes, rng):
    return mean + rng.uniform(-1, 1, episodes) * sd * np.sqrt(3)


def design_of(asked):
    """`asked` is [episodes, queries] of rows."""
    episodes, queries = asked.shape
    clusters = np.unique(asked.ravel(), return_inverse=True)[1]
    same = np.zeros(asked.size, int)
    return Design(clusters, np.arange(episodes).repeat(queries), same, same + 1 / asked.size)

"""From a pool to the items that a method gets: filter, weigh, sketch, choose greedily, stop."""

import math
from dataclasses import replace

import numpy as np

from carbonbench.core.errors import UserError
from carbonbench.core.plugins import is_built_in
from carbonbench.retrieval.selectors import Candidates, Selector, Variance
from carbonbench.retrieval.settings import Request


def select(
    candidates: Candidates,
    request: Request,
    selector: type[Selector],
    weights: np.ndarray | None = None,
) -> list[int]:
    """Indices of the candidates, in the order of choice. A weight scales what one adds to Z'Z."""
    kept, seen = np.arange(len(candidates.groups)), candidates
    if weights is not None:
        seen = replace(seen, vectors=seen.vectors * np.sqrt(weights)[:, None])
    if request.kept_share < 1:
        kept = most_similar(candidates, request)
        seen = _only(seen, kept)
    if request.sketch:
        seen = sketched(seen, request.sketch)
    chosen = kept[_choose(selector, seen, request)]
    if request.item_cost:
        chosen = chosen[: worth_their_cost(_only(candidates, chosen), request.item_cost)]
    return chosen.tolist()


def _choose(selector: type[Selector], candidates: Candidates, request: Request) -> list[int]:
    """A plug-in that declares none of its arithmetic leaves the episode's FLOPs unknown."""
    declared: list[float] = []

    def declare(flops: float) -> None:
        declared.append(flops)
        candidates.declare(flops=flops)

    choosing = selector(replace(candidates, declare=declare))
    chosen = greedy(choosing, request.retrieved, request.quotas)
    if not (declared or is_built_in(selector.__module__)):
        candidates.declare(flops=math.nan)
    return chosen


def greedy(selector: Selector, count: int, quotas: bool = False) -> list[int]:
    """Under quotas, no class gets another item while one with candidates left has fewer."""
    groups = selector.candidates.groups
    if type(selector).add is Selector.add:  # its gains never change, so one sort does it
        return _ranked(_checked_gains(selector), groups if quotas else None)[:count].tolist()
    # How many its class has had, and infinite once it is chosen itself.
    had, chosen = np.zeros(len(groups)), list[int]()
    for _ in range(min(count, len(groups))):
        if chosen:
            selector.add(chosen[-1])
        gains, allowed = _checked_gains(selector), (had == had.min()).nonzero()[0]
        chosen.append(best := int(allowed[gains[allowed].argmax()]))
        if quotas:
            had += groups == groups[best]
        had[best] = math.inf
    return chosen


def most_similar(candidates: Candidates, request: Request) -> np.ndarray:
    """The kept share, and never under `retrieved`. Under quotas, each class loses its own worst."""
    order = _ranked(candidates.similarity, candidates.groups if request.quotas else None)
    return np.sort(order[: max(math.ceil(request.kept_share * len(order)), request.retrieved)])


def sketched(candidates: Candidates, width: int) -> Candidates:
    """A Gaussian projection, which keeps inner products in expectation."""
    pool, support = candidates.vectors, candidates.support
    if width >= pool.shape[1]:
        return candidates
    rng = candidates.generator("sketch")
    projection = rng.standard_normal((pool.shape[1], width), np.float32) / width**0.5
    candidates.declare(flops=2 * width * (pool.size + support.size))
    return replace(candidates, vectors=pool @ projection, support=support @ projection)


def worth_their_cost(ordered: Candidates, cost: float) -> int:
    """How many come before the first that lowers tr((Z'Z + rho I)^-1) by less than `cost`."""
    variance = Variance(ordered)
    for index in range(len(ordered.groups)):
        if variance.gains()[index] < cost:
            return index
        variance.add(index)
    return len(ordered.groups)


def _ranked(gains: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The highest first. With `groups`, the best of each, then the second of each, and so on."""
    if groups is None:
        return (-gains).argsort(kind="stable")
    order = np.lexsort((-gains, groups))
    rounds = np.empty_like(order)
    rounds[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return np.lexsort((-gains, rounds))


def _only(candidates: Candidates, kept: np.ndarray) -> Candidates:
    names = ("vectors", "similarity", "groups")
    return replace(candidates, **{name: getattr(candidates, name)[kept] for name in names})


def _checked_gains(selector: Selector) -> np.ndarray:
    gains, count = np.asarray(selector.gains(), float), len(selector.candidates.groups)
    if gains.shape != (count,) or np.isnan(gains).any():
        raise UserError(
            f"{type(selector).__name__}.gains gave {gains!r:.60}, of the shape {gains.shape}.",
            f"Return one number for each of the {count} candidates, and no NaN.",
        )
    return gains

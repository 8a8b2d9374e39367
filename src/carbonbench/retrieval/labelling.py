"""Labels for a memory's rows, in the terms of one episode."""

import random
from typing import Any

import numpy as np

from carbonbench.core.episode import class_key
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.data.items import Item
from carbonbench.families.base import Family

SHARPNESS = 10.0  # cosines differ too little for a softmax over them to become confident


def places_of(support: Support) -> dict[str, int]:
    """Each class's index in the episode by its key, which no renaming changes."""
    if len(support.class_keys) != len(support.classes):
        raise UserError(
            "A memory was given a support without `class_keys`.",
            "Pass it the support that `adapt` was given.",
        )
    return {key: place for place, key in enumerate(support.class_keys)}


def derangement(count: int, rng: np.random.Generator) -> np.ndarray:
    while True:
        order = rng.permutation(count)
        if count < 2 or (order != np.arange(count)).all():
            return order


def class_means(vectors: np.ndarray, groups: Any, count: int) -> np.ndarray:
    """[count, width], of unit length, and zero for a class with no row."""
    sums = np.eye(count, dtype=vectors.dtype)[groups].T @ vectors
    return sums / np.sqrt((sums * sums).sum(axis=1, keepdims=True) + 1e-30)


def fisher_weights(cosines: np.ndarray) -> np.ndarray:
    """The trace of a softmax's Fisher information, 1 - sum p^2. It is high where p is unsure."""
    shares = np.exp(SHARPNESS * (cosines - cosines.max(axis=1, keepdims=True)))
    return np.maximum(1 - (shares**2).sum(axis=1) / shares.sum(axis=1) ** 2, 0)


def realigned(groups: np.ndarray, vectors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Renames the groups one to one, so that their means are nearest to the support's `means`."""
    from scipy.optimize import linear_sum_assignment

    agreement = class_means(vectors, groups, len(means)) @ means.T
    return linear_sum_assignment(agreement, maximize=True)[1][groups]


def labels_for(
    family: Family,
    support: Support,
    groups: list[int],
    targets: list[Any],
    renaming: np.ndarray,
    seed: int,
) -> list[Any]:
    """As `Support` holds them. The classes in a target are renamed here; `groups` have been."""
    classes, places = support.classes, places_of(support)
    names = [classes[group] if family.one_class_each else "" for group in groups]
    targets = [tuple(t) if isinstance(t, list) else t for t in targets]  # as before JSON
    rows = [Item("", "", name, "", 0, target) for name, target in zip(names, targets, strict=True)]
    if family.several_classes:
        held = {name: class_key(name) for row in rows for name in family.classes_of(row)}
        renamed = {n: classes[renaming[places[key]]] for n, key in held.items() if key in places}
        rows = [row._replace(target=family.with_classes(row.target, renamed)) for row in rows]
    return family.labels(rows, classes, random.Random(f"memory {seed}"))

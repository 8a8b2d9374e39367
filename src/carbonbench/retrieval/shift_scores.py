"""Shift scores: what one may see, the base class, and the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.plugins import Plugin, load_plugin
from carbonbench.core.types import Support
from carbonbench.episodes.dev import Dev
from carbonbench.families.base import FEATURES, Family
from carbonbench.retrieval.selectors import Declare

MAX_ROWS = 2048  # past this, no further episode is embedded
# Ledoit and Wolf's rule can choose none, which would leave a constant feature's variance at 0.
LEAST_SHRINKAGE = 1e-3


@dataclass(frozen=True)
class Embedded:
    """A support, as a score that reads `features` sees it."""

    support: Support
    features: np.ndarray  # [rows, width] in fp64
    embed: Callable[[list[Any]], np.ndarray]  # the same for other inputs, at a cost
    declare: Declare
    family: Family
    rho: float | None = None

    @cached_property
    def with_unlabelled(self) -> np.ndarray:
        """`features`, then those of the unlabelled support."""
        more = [self.embed(self.support.unlabelled)] if self.support.unlabelled else []
        return np.concatenate([self.features, *more])

    def penalty(self, rows: int) -> float:
        """Of a ridge on this many rows."""
        return 1.0 if self.rho is None else rows * self.rho

    def problems(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The features and targets of each regression that the support poses.

        Classes are one-hot. A number is its distance from the middle of its range, as a share of
        that. There is one problem, unless rows answer different questions, as in a log of actions.
        """
        table = np.array(self.family.targets(self.support), dtype=float)
        answered = table.sum(axis=2) > 0
        if not self.family.has_classes:
            table = table[:, :, 1:] - 0.5
        for rows in np.unique(answered, axis=1).T:
            if rows.any():
                questions = (answered == rows[:, None]).all(axis=0)
                yield self.features[rows], table[rows][:, questions].reshape(rows.sum(), -1)


@dataclass(frozen=True)
class Demonstrated:
    """A support, as a score that reads `prompting` sees it."""

    support: Support
    order: list[int]  # the examples that the prompt shows
    losses: list[float]  # of each one's label given those before it, in nats


SeenT = TypeVar("SeenT", default=Embedded)


class ShiftScore(ABC, Generic[SeenT]):
    """A number from the support alone, which is higher where tuning is likelier to pay."""

    # As for a method. Raise this one when every score would be given other evidence.
    version: ClassVar[int] = 1
    # `features` gives `score` an `Embedded`, and `prompting` a `Demonstrated`.
    reads: ClassVar[str] = FEATURES
    # Whether it estimates a loss, as the analytic gate needs.
    in_loss_units: ClassVar[bool] = False
    # The fewest shots that it means anything with.
    least_shots: ClassVar[int] = 1
    # How many clean dev episodes `prepare` draws. With none it is not called.
    dev_episodes: ClassVar[int] = 0
    # It compares features across episodes, which a backbone that is fitted to each cannot serve.
    needs_fixed_features: ClassVar[bool] = False

    source: Any = None  # what `prepare` returned

    def prepare(self, dev: Dev, see: Callable[[Support], SeenT]) -> Any:
        """JSON with NumPy arrays in it. `see` gives any support in the form that `score` gets."""
        raise NotImplementedError(f"{type(self).__name__} has `dev_episodes`, but no `prepare`.")

    @abstractmethod
    def score(self, seen: SeenT) -> float: ...


class Prequential(ShiftScore[Demonstrated]):
    """The mean loss of each demonstration's label, given those before it."""

    version = 1
    reads = "prompting"
    in_loss_units = True

    def score(self, seen: Demonstrated) -> float:
        # A log in which no action was rewarded has nothing to show, or to tune on.
        return float(np.mean(seen.losses)) if seen.losses else 0.0


class Geometry(ShiftScore):
    """|S0^-1/2 (mean - m0)|^2 + |S0^-1/2 (S - S0) S0^-1/2|_F^2. It reads no label."""

    version = 1
    dev_episodes = 30
    needs_fixed_features = True

    def prepare(self, dev: Dev, see: Callable[[Support], Embedded]) -> dict[str, np.ndarray]:
        """From the distinct inputs of clean dev episodes."""
        taken: set[int] = set()
        parts: list[np.ndarray] = []
        for support, queries in map(dev.draw, range(dev.episodes)):
            labelled = dict(zip(support.inputs, support.labels, strict=True))
            labelled |= zip(queries.inputs, queries.labels, strict=True)
            if rows := [row for row in labelled if row not in taken]:
                labels = [labelled[row] for row in rows]
                fresh = replace(support, inputs=dev.inputs(rows), labels=labels, unlabelled=[])
                seen = see(fresh)
                parts.append(seen.features)
                taken.update(rows)
            if len(taken) >= MAX_ROWS:
                break
        features = np.concatenate(parts)
        width = features.shape[1]
        seen.declare(flops=6 * features.size * width + 9 * width**3)
        return source_statistics(features)

    def score(self, seen: Embedded) -> float:
        z = (seen.with_unlabelled - self.source["mean"]) @ self.source["whitening"]
        (rows, width), mean = z.shape, z.mean(axis=0)
        z -= mean
        # Either product has the same trace and norm.
        spread = (z @ z.T if rows < width else z.T @ z) / rows
        seen.declare(flops=z.size * (2 * width + min(rows, width) + 3) + 2 * spread.size)
        return float(mean @ mean + np.square(spread).sum() - 2 * spread.trace() + width)


def source_statistics(features: np.ndarray) -> dict[str, np.ndarray]:
    """m0, and a matrix that whitens S0: the covariance, shrunk as by Ledoit and Wolf (2004)."""
    from sklearn.covariance import empirical_covariance, ledoit_wolf_shrinkage, shrunk_covariance

    if not np.ptp(features, axis=0).any():
        raise UserError(
            "Every dev input has the same features, so `geometry` has no spread to compare with.",
            "Choose another backbone or score.",
        )
    shrinkage = max(LEAST_SHRINKAGE, ledoit_wolf_shrinkage(features))
    variances, axes = np.linalg.eigh(shrunk_covariance(empirical_covariance(features), shrinkage))
    return {"mean": features.mean(axis=0), "whitening": axes / np.sqrt(variances)}


class RidgeFit(NamedTuple):
    residuals: np.ndarray  # [rows, outputs]
    room: np.ndarray  # [rows]: 1 - H_ii, for the hat matrix H
    freedom: float  # tr((I - H)^2): each output's expected squared residuals, over the noise
    flops: int

    @property
    def left_out(self) -> np.ndarray:
        """Each row's residual in a fit on the other rows, with the same penalty."""
        return self.residuals / self.room[:, None]


def fit_ridge(z: np.ndarray, y: np.ndarray, penalty: float) -> RidgeFit:
    """With no intercept, by the smaller system."""
    rows, width = z.shape
    inverse, flops = _inverse(z, penalty)
    if rows <= width:
        # This is I - H itself, so a small penalty loses no digits to a subtraction.
        rest = penalty * inverse
        flops += 2 * rows**2 * (y.shape[1] + 1)
        return RidgeFit(rest @ y, rest.diagonal(), float(np.square(rest).sum()), flops)
    solved = z @ inverse
    freedom = rows - width + float(np.square(penalty * inverse).sum())
    flops += 2 * z.size * (width + 1 + 2 * y.shape[1]) + 2 * width**2
    return RidgeFit(y - solved @ (z.T @ y), 1 - (solved * z).sum(axis=1), freedom, flops)


class LeaveOneOut(ShiftScore):
    """The mean squared error of each example, in a ridge that is fitted on the others."""

    version = 1
    in_loss_units = True
    least_shots = 2

    def score(self, seen: Embedded) -> float:
        return _mean_square([fit.left_out for fit in _fits(seen)])


class Residual(ShiftScore):
    """The training error, less the noise variance of clean dev episodes, and at least 0."""

    version = 1
    in_loss_units = True
    dev_episodes = 30

    def prepare(self, dev: Dev, see: Callable[[Support], Embedded]) -> dict[str, float]:
        """Squared residuals over their degrees of freedom, pooled across the supports."""
        squares = freedom = 0.0
        for support, _ in map(dev.episode, range(dev.episodes)):
            for fit in _fits(see(support)):
                squares += float(np.square(fit.residuals).sum())
                freedom += fit.freedom * fit.residuals.shape[1]
        return {"noise_variance": squares / freedom}

    def score(self, seen: Embedded) -> float:
        error = _mean_square([fit.residuals for fit in _fits(seen)])
        return max(0.0, error - self.source["noise_variance"])


class Influence(ShiftScore):
    """tr((Z'Z + K rho I)^-1): how much of the weights the inputs leave undecided."""

    version = 1

    def score(self, seen: Embedded) -> float:
        z = seen.with_unlabelled
        (rows, width), penalty = z.shape, seen.penalty(len(z))
        inverse, flops = _inverse(z, penalty)
        seen.declare(flops=flops)
        # Z'Z has the eigenvalues of ZZ', and zeros.
        return float(inverse.trace()) + max(0, width - rows) / penalty


def _inverse(z: np.ndarray, penalty: float) -> tuple[np.ndarray, int]:
    """Of the smaller of ZZ' and Z'Z with the penalty on its diagonal, and the FLOPs of that."""
    small, large = sorted(z.shape)
    gram = z @ z.T if len(z) == small else z.T @ z
    return np.linalg.inv(gram + penalty * np.eye(small)), small**2 * large + 2 * small**3


def _fits(seen: Embedded) -> Iterator[RidgeFit]:
    for z, y in seen.problems():
        fit = fit_ridge(z, y, seen.penalty(len(z)))
        seen.declare(flops=fit.flops + 3 * y.size)
        yield fit


def _mean_square(errors: list[np.ndarray]) -> float:
    return float(np.square(np.concatenate([part.ravel() for part in errors])).mean())


BUILT_IN: dict[str, type[ShiftScore[Any]]] = {
    "geometry": Geometry,
    "influence": Influence,
    "loo": LeaveOneOut,
    "prequential": Prequential,
    "residual": Residual,
}


def load_score(name: str) -> Plugin[ShiftScore[Any]]:
    """A built-in's name, `module:Class` or `file.py:Class`."""
    if name in BUILT_IN:
        return Plugin(BUILT_IN[name], name)
    if ":" not in name:
        fix = f'{suggest(name, BUILT_IN)} Name your own as "file.py:Class".'
        raise UserError(f"Unknown shift score '{name}'.", fix)
    return load_plugin(name, "shift score", ShiftScore)

"""Features that are mostly zeros, as `tfidf`'s are, and arithmetic that keeps them so.

The functions here take dense features too, so a head is written once for both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from carbonbench.backbones.capabilities import CanEmbedSparse
from carbonbench.methods.base import Method
from carbonbench.methods.common.own_arithmetic import own_steps

# Up to this many sparse rows, a head is fitted through their [rows, rows] products, in fp64.
# Beyond it that matrix is too large, and a head is fitted by iterating, in fp32.
MOST_DIRECT_ROWS = 2000
_ROUNDING = 1e-12  # of a squared length, as a share of its largest term


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The matrix `values + left @ right`, with the few operators of an array that heads use.

    Centring would fill every zero of `values`. Here it only adds one to the second term's rank.
    """

    values: Any  # a SciPy sparse array, [rows, width]
    left: np.ndarray  # [rows, rank]
    right: np.ndarray  # [rank, width]

    @classmethod
    def of(cls, values: Any) -> "SparseRows":
        rows, width = values.shape
        return cls(values, np.empty((rows, 0)), np.empty((0, width)))

    @classmethod
    def beside(cls, columns: Sequence[Any]) -> "SparseRows":
        from scipy.sparse import csr_array, hstack

        return cls.of(hstack(list(map(csr_array, columns)), "csr"))

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def size(self) -> int:
        """The numbers that it holds. As for an array, a product takes two FLOPs for each."""
        return self.values.nnz + self.left.size + self.right.size

    @property
    def T(self) -> "SparseRows":
        return SparseRows(self.values.T, self.right.T, self.left.T)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, mask: np.ndarray) -> "SparseRows":
        return self if mask.all() else SparseRows(self.values[mask], self.left[mask], self.right)

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        product = self.values @ dense
        if self.left.size:
            left, right = (f.astype(product.dtype, copy=False) for f in (self.left, self.right))
            product += left @ (right @ dense)
        return product

    def __sub__(self, other: "np.ndarray | SparseRows") -> "SparseRows":
        """Less one row from each, or less as many rows."""
        if isinstance(other, np.ndarray):
            return self.plus(np.full((len(self), 1), -1.0), other[None])
        difference = SparseRows(self.values - other.values, self.left, self.right)
        return difference.plus(-other.left, other.right)

    def __mul__(self, scales: np.ndarray | float) -> "SparseRows":
        """By one number, or by a column of one a row."""
        column, values = np.broadcast_to(scales, (len(self), 1)), self.values
        data = values.data * column[:, 0].astype(self.dtype).repeat(np.diff(values.indptr))
        scaled = type(values)((data, values.indices, values.indptr), values.shape)
        return SparseRows(scaled, self.left * column, self.right)

    def plus(self, left: np.ndarray, right: np.ndarray) -> "SparseRows":
        return SparseRows(self.values, np.hstack([self.left, left]), np.vstack([self.right, right]))

    def astype(self, dtype: Any, copy: bool = True) -> "SparseRows":
        return SparseRows(self.values.astype(dtype, copy=copy), self.left, self.right)

    def mean(self, axis: int, dtype: Any = float) -> np.ndarray:
        assert axis == 0
        return self.T @ np.full(len(self), 1 / len(self), dtype)

    def squared_lengths(self, declare: Callable[..., None]) -> np.ndarray:
        """[rows]. It is exactly 0 where the two terms cancel."""
        values, left, right = self.values, self.left, self.right
        squares = np.square(values.data, dtype=float)
        own = type(values)((squares, values.indices, values.indptr), values.shape).sum(axis=1)
        del squares
        total = own + (left * (2 * (values @ right.T) + left @ (right @ right.T))).sum(axis=1)
        declare(flops=2 * (len(right) + 1) * self.size)
        return np.where(total > _ROUNDING * own, total, 0)

    def at_unit_length(self, declare: Callable[..., None]) -> "SparseRows":
        lengths = np.sqrt(self.squared_lengths(declare))[:, None]
        declare(flops=self.size)
        return self * np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)


Features = np.ndarray | SparseRows


def sparse_backbone(method: Method) -> CanEmbedSparse | None:
    """Its backbone, if that gives sparse features and the method takes them."""
    is_sparse = hasattr(method.backbone, "embed_sparse") and not _has_own_code(type(method))
    return method.backbone if is_sparse else None


@cache
def _has_own_code(cls: type[Method]) -> bool:
    """A plug-in's code is promised arrays. `own_steps` does not look into a model-free one."""
    return cls.model_free or bool(own_steps(cls))


def features_of(method: Method, inputs: Sequence[Any], unit: bool = True) -> Features:
    """As `Family.features`, but sparse where the backbone's are."""
    family = method.context.family
    if not (sparse := sparse_backbone(method)):
        return family.features(method.backbone, inputs, unit)
    texts = [word for text in inputs for word in text.split(" ")] if family.per_word else inputs
    return SparseRows.of(sparse.embed_sparse(texts))


def is_large(x: Features) -> bool:
    return isinstance(x, SparseRows) and len(x) > MOST_DIRECT_ROWS


def dense(x: Features) -> np.ndarray:
    return x.values.toarray() + x.left @ x.right if isinstance(x, SparseRows) else x


def stacked(parts: Sequence[Features]) -> Features:
    """The rows of each, one after another."""
    if len(parts) == 1:
        return parts[0]
    if len(own := [part for part in parts if isinstance(part, SparseRows)]) < len(parts):
        return np.concatenate(list(map(dense, parts)))
    from scipy.linalg import block_diag
    from scipy.sparse import vstack

    values, left = vstack([p.values for p in own], "csr"), block_diag(*(p.left for p in own))
    return SparseRows(values, left, np.vstack([p.right for p in own]))


def times(x: Features, weights: np.ndarray) -> np.ndarray:
    """[rows, ...], from [rows, width] and [width, ...]."""
    return (x @ weights.reshape(len(weights), -1)).reshape(len(x), *weights.shape[1:])


def gram(x: Features) -> tuple[np.ndarray, int]:
    """`x @ x.T`, and its FLOPs."""
    if not isinstance(x, SparseRows):
        return x @ x.T, len(x) * x.size  # it is symmetric, so half is computed
    values, left, right = x.values.astype(float), x.left, x.right
    half = (values @ right.T + left @ (right @ right.T) / 2) @ left.T
    pairs = int(np.square(np.bincount(values.indices)).sum())  # of rows that share a column
    flops = 2 * pairs + 2 * len(right) * (x.size + len(x) ** 2) + 2 * len(x) ** 2
    return (values @ values.T).toarray() + half + half.T, flops

"""What a classifier's classes look like, in features that any method can be given."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self
from zlib import crc32

import numpy as np

from carbonbench.core.types import Support
from carbonbench.methods.base import Method
from carbonbench.methods.common.members import Composite
from carbonbench.policy import novelty
from carbonbench.runtime.predict import char_ngrams

# Hashed, so that an export holds no piece of a text.
NGRAM_COLUMNS = 2**14


@dataclass(frozen=True)
class Scope:
    """Features are the backbone's. Where it has none, they are n-grams or standardised numbers."""

    means: np.ndarray  # [classes, width], and then that of any rows with an empty set of labels
    scale: np.ndarray | None = None  # for those last two: each column's centre, and its factor

    @classmethod
    def fit(
        cls, method: Method, support: Support, groups: Sequence[int] | None = None
    ) -> tuple[Self, np.ndarray]:
        """After `adapt`. With each example's nearness, were it and its group left out."""
        method = method.judge() if isinstance(method, Composite) else method
        inputs, scale = support.inputs, None
        if _embeds(method):
            features = _embedded(method, inputs)
        else:
            scale = _scale_of(plain := _plain(inputs))
            features = _scaled(plain, scale)
        marks = np.array(method.context.family.marks(support.labels, len(support.classes)), float)
        if (is_empty := ~marks.any(axis=1)).any():  # An empty set is in scope, like a class.
            marks = np.column_stack([marks, is_empty])
        own = np.arange(len(inputs)) if groups is None else np.array(groups)
        method.context.declare(flops=6 * features.size * marks.shape[1])
        scope = cls(novelty.class_means(features, marks), scale)
        return scope, novelty.held_out_nearness(features, marks, own)

    def nearness(self, method: Method, inputs: Sequence[Any]) -> np.ndarray:
        """Each input's cosine to the nearest class's mean, or 1 where a method vouches for it."""
        if isinstance(method, Composite) and self.scale is None:
            found, judged = np.ones(len(inputs)), np.flatnonzero(~method.vouches(inputs)).tolist()
            if judged:
                found[judged] = self.nearness(method.judge(), [inputs[at] for at in judged])
            return found
        scale = self.scale
        features = _embedded(method, inputs) if scale is None else _scaled(_plain(inputs), scale)
        method.context.declare(flops=2 * features.size * len(self.means))
        return novelty.nearness(features, self.means)


def _embeds(method: Method) -> bool:
    return hasattr(method.backbone, "embed")


def _embedded(method: Method, inputs: Sequence[Any]) -> novelty.Rows:
    backbone = method.backbone
    is_sparse = hasattr(backbone, "embed_sparse")
    return backbone.embed_sparse(list(inputs)) if is_sparse else backbone.embed(list(inputs))


def _plain(inputs: Sequence[Any]) -> novelty.Rows:
    """Images and audio get one constant feature, which leaves the method's own scores to decide."""
    if not isinstance(inputs[0], str):
        is_row = type(inputs[0]) in (tuple, list)
        return np.array(inputs, float) if is_row else np.zeros((len(inputs), 0))
    from scipy.sparse import csr_array

    ngrams = [char_ngrams(text) for text in inputs]
    columns = [crc32(own.encode(errors="replace")) % NGRAM_COLUMNS for own in chain(*ngrams)]
    rows = np.arange(len(inputs)).repeat(list(map(len, ngrams)))
    counts = csr_array((np.ones(len(rows)), (rows, columns)), (len(inputs), NGRAM_COLUMNS))
    counts.data = 1 + np.log(counts.data)
    return counts


def _scale_of(rows: novelty.Rows) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        spread, varies = rows.std(axis=0), np.ptp(rows, axis=0) > 0
        return np.stack([rows.mean(axis=0), varies / np.where(varies, spread, 1)])
    texts = np.bincount(rows.indices, minlength=NGRAM_COLUMNS)
    # An n-gram of one text weighs as an unknown one does, so held-out rows are like new ones.
    rarity = np.log((1 + rows.shape[0]) / (1 + texts.clip(1))) + 1
    return np.stack([np.zeros(NGRAM_COLUMNS), rarity])


def _scaled(rows: novelty.Rows, scale: np.ndarray) -> novelty.Rows:
    if isinstance(rows, np.ndarray):
        # A constant column, so that unit length keeps how far out a row lies.
        constant = np.full(len(rows), max(rows.shape[1], 1) ** 0.5)
        rows = np.column_stack([(rows - scale[0]) * scale[1], constant])
    else:
        rows = rows * scale[1]
    lengths = np.sqrt((rows * rows).sum(axis=1))
    rows = rows * (1 / np.where(lengths > 0, lengths, 1))[:, None]
    return rows if isinstance(rows, np.ndarray) else rows.tocsr()

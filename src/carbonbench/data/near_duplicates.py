"""Which texts are near copies of each other, in time that is about linear in their number.

A text is a set of character n-grams, each weighted by its rarity, so that greetings, signatures
and templates count for little. Weighted MinHash proposes pairs, and their overlap decides.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from carbonbench.data.items import connected

_GRAM = 4
# A long text is known by its n-grams of the lowest hashes, a sample that its copies draw too.
_MOST_GRAMS = 256
# Two texts are copies at this cosine. The lower one will do where one holds nearly all the other.
_COSINE, _COSINE_IF_HELD, _HELD = 0.8, 0.6, 0.95
# Copies share a third of their MinHashes or more, so a pair with very few needs no closer look.
_HASHES, _FEWEST_SHARED = 32, 5
_CHARACTERS_AT_ONCE, _PAIRS_AT_ONCE = 1_000_000, 20_000
_NOT_WORDS = re.compile(r"[\W_]+")


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """A number for each text, shared with its copies and theirs.

    Ties are broken by position, so sort the texts to get a result that follows their content.
    """
    grams = _weighted_grams(texts)
    first, second = _candidates(grams)
    weights, is_copy = grams.sum(axis=1), np.zeros(len(first), bool)
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        one, other = weights[first[some]], weights[second[some]]
        shared = grams[first[some]].minimum(grams[second[some]]).sum(axis=1)
        least = np.where(shared >= _HELD * np.minimum(one, other), _COSINE_IF_HELD, _COSINE)
        is_copy[some] = shared >= least * np.sqrt(one * other)
    return connected(len(texts), first[is_copy].tolist(), second[is_copy].tolist())


def _weighted_grams(texts: Sequence[str]) -> csr_array:
    """[texts, n-grams]: the inverse document frequency of each n-gram that a text has."""
    padded = [f" {_NOT_WORDS.sub(' ', text).strip() or text} ".ljust(_GRAM) for text in texts]
    batch = np.cumsum([len(text) for text in padded]) // _CHARACTERS_AT_ONCE
    bounds = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(texts)]
    pieces = [_hashed_grams(padded[start:stop]) for start, stop in pairwise(bounds)]
    hashes, sizes = map(np.concatenate, zip(*pieces, strict=True))
    _, columns, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    rarity = np.log((len(texts) + 1) / counts).astype(np.float32)
    return csr_array((rarity[columns], columns, np.r_[0, sizes.cumsum()]))


def _hashed_grams(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's distinct hashes in rising order, end to end, and how many each text has."""
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    rows = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(text) for text in texts])
    count = len(letters) - _GRAM + 1
    hashes = np.zeros(count, np.uint64)
    for offset in range(_GRAM):
        hashes = _mixed(hashes + letters[offset : offset + count])
    keys = _distinct((rows[:count] << 32 | hashes >> 32)[rows[:count] == rows[_GRAM - 1 :]])
    owners = (keys >> 32).astype(np.int64)
    sizes = np.bincount(owners)
    kept = np.arange(len(keys)) - (sizes.cumsum() - sizes)[owners] < _MOST_GRAMS
    return keys[kept].astype(np.uint32), np.minimum(sizes, _MOST_GRAMS)


def _candidates(grams: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours when the texts are sorted by a few of their MinHashes, for each such order.

    Unlike all pairs in a bucket, these stay few where thousands of texts are alike.
    """
    count, width = grams.shape
    rarity = np.zeros(width, np.float32)
    rarity[grams.indices] = grams.data
    marks = np.empty((_HASHES, count), np.uint64)
    for seed in range(_HASHES):
        # Of exponential clocks with these rates, each is first in proportion to its rate.
        uniform = (_mixed(np.arange(width, dtype=np.uint64) * _HASHES + seed) >> 12) + 0.5
        clocks = (-np.log(uniform / 2**52) / rarity).astype(np.float32)
        firsts = np.minimum.reduceat(clocks[grams.indices], grams.indptr[:-1])
        marks[seed] = firsts.view(np.uint32) & 0xFFFF
    pairs, by_text = [], marks.T.astype(np.uint16, order="C")
    for seed in range(_HASHES):
        key = marks[seed] << 48 | marks[seed - 1] << 32 | marks[seed - 2] << 16 | marks[seed - 3]
        order = np.argsort(key, kind="stable")
        agree = np.diff(key[order] >> 32) == 0
        one, other = order[:-1][agree], order[1:][agree]
        likely = (by_text[one] == by_text[other]).sum(axis=1) >= _FEWEST_SHARED
        pairs.append((np.minimum(one, other) * count + np.maximum(one, other))[likely])
    return np.divmod(_distinct(np.concatenate(pairs)), count)


def _distinct(values: np.ndarray) -> np.ndarray:
    """In rising order. `np.unique` hashes them first, which takes many times as long."""
    values = np.sort(values)
    return np.r_[values[:1], values[1:][values[1:] != values[:-1]]]


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64, which unlike NumPy's generators is the same in every release."""
    values = values + 0x9E3779B97F4A7C15
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return values ^ values >> 31

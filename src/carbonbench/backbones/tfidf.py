"""Character n-grams, weighted by their rarity in the episode's support."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, final

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from carbonbench.backbones.base import Backbone, as_texts
from carbonbench.backbones.capabilities import (
    CanEmbed,
    CanEmbedSparse,
    CanEmbedTokens,
    Description,
    Matrix,
)
from carbonbench.core.types import Support

RECIPE = {"analyzer": "char_wb", "ngram_range": (2, 5), "sublinear_tf": True}
FLOPS_PER_NGRAM = 5  # its weight: two smoothings, a ratio, a logarithm and a sum
FLOPS_PER_COUNT = 6  # a logarithm, a sum, the weight, and three to scale the row
TEXTS_KEPT = 2**16  # in unmetered episodes, at about 2 kB each


@final
class Tfidf(Backbone, CanEmbed, CanEmbedTokens, CanEmbedSparse):
    quotes_examples = True

    def load(self) -> None:
        self._support: list[str] = []
        self._vectorizer: Any = None
        self._new_vectorizer: Callable[[], Any] = partial(
            TfidfVectorizer, dtype=np.float32, **RECIPE
        )
        self._support_rows: sparse.csr_array | None = None

    def stop_metering(self) -> None:
        self._new_vectorizer = partial(_FromCounts, _Counts())

    def begin_episode(self, support: Support) -> None:
        self._support, self._vectorizer, self._support_rows = list(support.inputs), None, None

    def embed(self, inputs: Iterable[str], unit: bool = True) -> Matrix:
        """[texts, n-grams + 1]. The last column marks a text with no known n-gram.

        Unit length is part of the weighting, so `unit` changes nothing.
        """
        with self.ledger.span("embedding"):
            return self._rows(as_texts(inputs, "texts")).toarray()

    def embed_sparse(self, texts: Iterable[str]) -> sparse.csr_array:
        with self.ledger.span("embedding"):
            return self._rows(as_texts(texts, "texts"))

    def embed_tokens(self, texts: Iterable[str], unit: bool = True) -> list[Matrix]:
        """For each text, [words, n-grams + 1]. A word is embedded alone, without its context."""
        words = [text.split(" ") for text in as_texts(texts, "texts")]
        rows = self.embed([word for text in words for word in text])
        return np.split(rows, np.cumsum([len(text) for text in words[:-1]], dtype=int))

    def learned(self) -> dict[str, Any]:
        self.embed_sparse([""])  # which fits it, if the method has not yet
        ngrams = self._vectorizer.get_feature_names_out().tolist()
        return {"ngrams": ngrams, "weights": self._vectorizer.idf_}

    def recall(self, learned: dict[str, Any]) -> None:
        self._vectorizer = TfidfVectorizer(dtype=np.float32, vocabulary=learned["ngrams"], **RECIPE)
        self._vectorizer.idf_ = learned["weights"]

    def describe(self) -> Description:
        return super().describe() | {"recipe": RECIPE, "path": "sparse"}

    def _rows(self, texts: list[str]) -> sparse.csr_array:
        """Fitting reads the whole support, so it also gives the support's rows, which are kept."""
        if self._vectorizer is None:
            vectorizer = self._new_vectorizer()
            self._support_rows = self._marked(vectorizer.fit_transform(self._support))
            self._vectorizer = vectorizer
            self.ledger.count(flops=FLOPS_PER_NGRAM * len(vectorizer.vocabulary_))
        if texts == self._support and self._support_rows is not None:
            return self._support_rows
        return self._marked(self._vectorizer.transform(texts))

    def _marked(self, rows: Any) -> sparse.csr_array:
        self.ledger.count(tokens=0, flops=FLOPS_PER_COUNT * rows.nnz)
        unknown = sparse.csr_array(np.diff(rows.indptr)[:, None] == 0, dtype=np.float32)
        return sparse.csr_array(sparse.hstack([rows, unknown], "csr"))


class _Counts:
    """Splitting texts into n-grams is most of the work, and the same in every episode."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}  # of the n-grams, in the order that they were met
        self.ngrams: list[str] = []
        self._split = TfidfVectorizer(**RECIPE).build_analyzer()
        self.of = lru_cache(TEXTS_KEPT)(self._of)

    def _of(self, text: str) -> np.ndarray:
        """[2, distinct n-grams]: their numbers and counts, in the order of the alphabet."""
        counts = Counter(sorted(self._split(text)))
        for ngram in counts:
            if ngram not in self.numbers:
                self.numbers[ngram] = len(self.ngrams)
                self.ngrams.append(ngram)
        return np.array([[self.numbers[ngram] for ngram in counts], [*counts.values()]], np.int32)


class _FromCounts:
    """What `TfidfVectorizer` gives by `RECIPE`, with its columns in the same order."""

    def __init__(self, counts: _Counts) -> None:
        self._counts = counts

    def fit_transform(self, texts: list[str]) -> sparse.csr_array:
        counts = self._counts
        met = np.concatenate([counts.of(text)[0] for text in texts])
        numbers, frequencies = np.unique(met, return_counts=True)
        ngrams = [counts.ngrams[number] for number in numbers.tolist()]
        order = np.array(sorted(range(len(ngrams)), key=ngrams.__getitem__), int)
        self.vocabulary_ = numbers[order]
        self.idf_ = (np.log((1 + len(texts)) / (1 + frequencies[order])) + 1).astype(np.float32)
        return self.transform(texts)

    def transform(self, texts: list[str]) -> sparse.csr_array:
        found = list(map(self._counts.of, texts))
        (numbers, counts), width = np.concatenate(found, axis=1), len(self.vocabulary_)
        column_of = np.full(len(self._counts.ngrams), -1, np.int32)
        column_of[self.vocabulary_] = np.arange(width)
        rows = np.arange(len(texts)).repeat([own.shape[1] for own in found])
        known = np.flatnonzero((columns := column_of[numbers]) >= 0)
        rows, columns = rows[known], columns[known]
        values = (np.log(counts[known], dtype=np.float32) + 1) * self.idf_[columns]
        values /= np.sqrt(np.bincount(rows, values * values))[rows]
        starts = rows.searchsorted(np.arange(len(texts) + 1)).astype(np.int32)
        return sparse.csr_array((values, columns, starts), (len(texts), width))

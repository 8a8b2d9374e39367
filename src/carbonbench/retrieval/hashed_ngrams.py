"""What stands in for `tfidf` in a memory, whose vectors cannot change with each support."""

from collections.abc import Iterable

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from carbonbench.backbones.base import as_texts
from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.tfidf import RECIPE
from carbonbench.metering.ledger import Ledger

WIDTH = 1024


class HashedNgrams:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        ngrams = {name: RECIPE[name] for name in ("analyzer", "ngram_range")}
        self._vectorizer = HashingVectorizer(n_features=WIDTH, dtype=np.float32, **ngrams)

    def embed(self, texts: Iterable[str], unit: bool = True) -> np.ndarray:
        with self._ledger.span("embedding"):
            rows = self._vectorizer.transform(as_texts(texts, "texts"))
            self._ledger.count(tokens=0, flops=3 * rows.nnz)  # scaling to unit length
            return rows.toarray()

    def describe(self) -> Description:
        recipe = {"hashed_ngrams": WIDTH}
        return {"tokenizer": None, "recipe": recipe, "flop_estimator": "analytic", "path": "sparse"}

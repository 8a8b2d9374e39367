"""Character n-grams, weighted by their rarity in the episode's support."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from carbonbench.backbones.base import Backbone, as_texts
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger

RECIPE = {"analyzer": "char_wb", "ngram_range": (2, 5), "sublinear_tf": True}
FLOPS_PER_NGRAM = 5  # its weight: two smoothings, a ratio, a logarithm and a sum
FLOPS_PER_COUNT = 6  # a logarithm, a sum, the weight, and three to scale the row


class Tfidf(Backbone):
    quotes_examples = True

    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(ledger)
        threadpool_limits(runtime.threads)
        self._support: list[str] = []
        self._vectorizer: TfidfVectorizer | None = None

    def begin_episode(self, support: Support) -> None:
        self._support, self._vectorizer = list(support.inputs), None

    def embed(self, texts: Iterable[str], unit: bool = True) -> np.ndarray:
        """[texts, n-grams + 1]. The last column marks a text with no known n-gram.

        Unit length is part of the weighting, so `unit` changes nothing.
        """
        with self.ledger.span("embedding"):
            texts = as_texts(texts, "texts")
            flops = 0
            if self._vectorizer is None:
                self._vectorizer = TfidfVectorizer(dtype=np.float32, **RECIPE).fit(self._support)
                flops = FLOPS_PER_NGRAM * len(self._vectorizer.vocabulary_)
            rows = self._vectorizer.transform(texts)
            self.ledger.count(tokens=0, flops=flops + FLOPS_PER_COUNT * rows.nnz)
            return np.column_stack([rows.toarray(), rows.getnnz(axis=1) == 0])

    def embed_tokens(self, texts: Iterable[str], unit: bool = True) -> list[np.ndarray]:
        """For each text, [words, n-grams + 1]. A word is embedded alone, without its context."""
        words = [text.split(" ") for text in as_texts(texts, "texts")]
        rows = self.embed([word for text in words for word in text])
        return np.split(rows, np.cumsum([len(text) for text in words[:-1]], dtype=int))

    def learned(self) -> dict[str, Any]:
        self.embed([""])  # which fits it, if the method has not yet
        assert self._vectorizer
        ngrams = self._vectorizer.get_feature_names_out().tolist()
        return {"ngrams": ngrams, "weights": self._vectorizer.idf_}

    def recall(self, learned: dict[str, Any]) -> None:
        self._vectorizer = TfidfVectorizer(dtype=np.float32, vocabulary=learned["ngrams"], **RECIPE)
        self._vectorizer.idf_ = learned["weights"]

    def describe(self) -> dict[str, Any]:
        return {"tokenizer": None, "recipe": RECIPE, "flop_estimator": "analytic", "path": "sparse"}

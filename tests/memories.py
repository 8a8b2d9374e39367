"""A memory, built in the test's own process."""

from dataclasses import replace

import numpy as np

from carbonbench.core import artefacts
from carbonbench.core.episode import class_key
from carbonbench.retrieval.corpus import Corpus, corpus_items
from carbonbench.retrieval.index import Index
from carbonbench.retrieval.memory import Memory
from carbonbench.retrieval.settings import MemorySettings


def unit(rows):
    rows = np.array(rows, np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def memory_of(items, ledger, embed=unit, family="classification", sharing=(), **settings):
    """Through the stored format."""
    settings, items = MemorySettings(**{"kind": "labelled", **settings}), corpus_items(items)
    index = Index.build(embed([item.input for item in items]), settings.built)
    stored = artefacts.decode(artefacts.encode([vars(Corpus.of(items, None)), index.save()]))
    corpus, index = Corpus(**stored[0]), Index.restore(stored[1])
    return Memory(settings, corpus, index, embed, family, ledger, *sharing)


def keyed(support, true_classes=None):
    return replace(support, class_keys=list(map(class_key, true_classes or support.classes)))

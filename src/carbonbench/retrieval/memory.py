"""A memory as a method meets it, in `self.context.memory`."""

import copy
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from carbonbench.core.episode import class_key
from carbonbench.core.types import Queries, Support
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.channel import Channel
from carbonbench.metering.ledger import Ledger
from carbonbench.retrieval import labelling
from carbonbench.retrieval.central import Search, on_server
from carbonbench.retrieval.corpus import Corpus
from carbonbench.retrieval.perturbed_keys import attacked, noisy
from carbonbench.retrieval.pool import sample_rows, search_pool
from carbonbench.retrieval.retrieved import Retrieved, Vectors
from carbonbench.retrieval.selection import greedy, select
from carbonbench.retrieval.selectors import Candidates, Random, find_selector, generator
from carbonbench.retrieval.settings import MemorySettings, Request

if TYPE_CHECKING:
    from carbonbench.retrieval.index import Index


@dataclass(frozen=True)
class _Lookup:
    """One episode's use of the memory."""

    support: Support
    request: Request
    seed: int
    kind: str  # to an oracle, every memory is labelled
    places: dict[int, int]  # from a class of the memory to its index in the episode
    renaming: np.ndarray  # of those indices
    within: list[range] | None  # the rows that it may use. None is all


class Memory:
    """It keeps nothing from one episode to the next."""

    def __init__(
        self,
        settings: MemorySettings,
        corpus: Corpus,
        index: "Index | None",
        embed: Callable[[list[Any]], np.ndarray],
        family: str,
        ledger: Ledger,
        shares_backbone: bool = False,
        gives_features: bool = False,
        same_encoder: bool = False,
    ) -> None:
        """The method's backbone may be what embeds, and then the index may hold its features."""
        self.settings = settings
        self.shares_backbone, self.gives_features = shares_backbone, gives_features
        self.same_encoder = same_encoder  # though it may be a copy, which is never tuned
        self._corpus, self._index, self._embed = corpus, index, embed
        self._family, self._ledger, self._selector = FAMILIES[family], ledger, cache(find_selector)
        self._classes = corpus.classes
        self._held: list[range] | None = None  # None is all rows
        self._server: Search | None = None  # on a client that holds no rows
        self._by_key = {class_key(name): own for own, name in enumerate(corpus.names) if name}

    def retrieve(
        self,
        support: Support,
        request: Request | int,
        seed: int,
        queries: Queries | None = None,
        support_vectors: Vectors = None,
        query_vectors: Vectors = None,
    ) -> Retrieved:
        """A number asks for that many by similarity. Vectors that are given are not made again."""
        request = request if isinstance(request, Request) else Request(retrieved=request)
        if not request.retrieved:
            return Retrieved()
        known = asked = None
        guesses_labels = self.settings.kind == "unlabelled" and not request.oracle
        with self._ledger.span("retrieval"):
            if request.keys_from != "none" or guesses_labels:
                known = self._embed(support.inputs) if support_vectors is None else support_vectors
            if request.keys_from == "queries" and (asked := query_vectors) is None:
                if queries is None:
                    raise TypeError("Keys from the queries need them. Retrieve in `evaluate`.")
                asked = self._embed(queries.inputs)
        if self._server:
            return self._server(support, request, seed, known, asked)
        return self._find(
            support, request, seed, support_vectors if known is None else known, asked
        )

    def for_client(self, channel: Channel) -> Self:
        """On the federated track: the server's memory, or an equal part of each class's rows."""

        def part(own: int, rows: range) -> range:
            turn = (channel.client + own) % channel.clients  # so that small classes spread evenly
            start, stop = (len(rows) * edge // channel.clients for edge in (turn, turn + 1))
            return rows[start:stop]

        local = copy.copy(self)
        if self.settings.held_by == "server":
            local._server = on_server(self._find, channel, self.settings)
        else:
            local._held = local._classes = [part(*pair) for pair in enumerate(self._classes)]
        return local

    def _find(
        self, support: Support, request: Request, seed: int, known: Vectors, asked: Vectors
    ) -> Retrieved:
        with self._ledger.span("retrieval"):
            lookup, keys, pool = self._lookup(support, request, seed), None, 0
            if searched := request.keys_from != "none":
                assert known is not None
                keys = self._perturbed(lookup, known if asked is None else asked)
                rows = self._search(lookup, keys)
                pool = len(rows)
                rows, groups, vectors = self._select(lookup, rows, keys, known)
            else:
                (rows, groups), vectors = self._draw(lookup, known), None
            shown = self._with_irrelevant(lookup, rows)
            if searched and self._index and shown is not rows:
                vectors = self._index.vectors(shown)
            labels, others = self._labels(lookup, rows, groups)
            inputs = [self._corpus.input(row) for row in shown.tolist()]
            record = self._record(lookup, shown, labels, others, pool)
        return Retrieved(inputs, labels, others, vectors, known, keys, record)

    def _lookup(self, support: Support, request: Request, seed: int) -> _Lookup:
        ways = len(support.classes)
        kind = "labelled" if request.oracle else self.settings.kind
        places = {
            self._by_key[key]: place
            for key, place in labelling.places_of(support).items()
            if key in self._by_key
        }
        renaming = np.arange(ways)
        if self.settings.permuted and not request.oracle:
            renaming = labelling.derangement(ways, generator(seed, "labels"))
        within = self._held
        if kind == "labelled" and self._by_key:
            within = [self._classes[own] for own in places]
        elif kind == "disjoint":
            within = self._outside(places)
        return _Lookup(support, request, seed, kind, places, renaming, within)

    def _outside(self, classes: Container[int]) -> list[range]:
        return [rows for own, rows in enumerate(self._classes) if own not in classes]

    def _perturbed(self, lookup: _Lookup, keys: np.ndarray) -> np.ndarray:
        if size := self.settings.key_attack:
            assert self._index
            reach = self._classes if lookup.within is None else lookup.within
            with self._ledger.unbilled():  # the adversary's work is not the method's
                keys = attacked(keys, size, self._index, self._corpus, reach, lookup.places)
        if size := self.settings.key_noise:
            keys = noisy(keys, size, generator(lookup.seed, "keys"))
        return keys

    def _search(self, lookup: _Lookup, keys: np.ndarray) -> np.ndarray:
        assert self._index
        size, probes = lookup.request.pool_size, self.settings.probes
        rows, flops = search_pool(self._index, keys, size, probes, lookup.within)
        self._ledger.declare(flops=flops)
        return rows

    def _select(
        self, lookup: _Lookup, rows: np.ndarray, keys: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chosen rows, their classes and their vectors."""
        assert self._index
        request, declare = lookup.request, self._ledger.declare
        if not len(rows):
            return rows, rows, known[:0]
        vectors = self._index.vectors(rows)
        with self._ledger.span("selection"):
            similarity = (keys @ vectors.T).max(axis=0)
            declare(flops=2 * vectors.size * len(keys))
            groups, weights = self._groups(lookup, rows, vectors, known), None
            if request.weights == "relevance":
                weights = np.maximum(similarity, 0)
            elif request.weights == "fisher":
                weights = labelling.fisher_weights(vectors @ self._means(lookup, known, vectors).T)
            pool = Candidates(vectors, known, similarity, groups, request.rho, lookup.seed, declare)
            chosen = select(pool, request, self._selector(request.selector), weights)
        return rows[chosen], groups[chosen], vectors[chosen]

    def _draw(self, lookup: _Lookup, known: Vectors) -> tuple[np.ndarray, np.ndarray]:
        """Rows at random, and their classes."""
        count, rng = lookup.request.retrieved, generator(lookup.seed, "rows")
        within = [range(len(self._corpus))] if lookup.within is None else lookup.within
        by_class = lookup.request.quotas and lookup.kind == "labelled" and len(within) > 1
        parts = [[rows] for rows in within] if by_class else [within]
        rows = np.concatenate([sample_rows(part, count, rng) for part in parts])
        vectors = np.empty((len(rows), 0))
        if lookup.kind == "unlabelled":
            vectors = self._embed([self._corpus.input(row) for row in rows.tolist()])
        groups = self._groups(lookup, rows, vectors, known)
        drawn = Candidates(vectors, vectors[:0], np.zeros(len(rows)), groups, 1.0, lookup.seed)
        chosen = greedy(Random(drawn), count, by_class)
        return rows[chosen], groups[chosen]

    def _groups(
        self, lookup: _Lookup, rows: np.ndarray, vectors: np.ndarray, known: Any
    ) -> np.ndarray:
        """Each row's class: its index in the episode, or in a disjoint memory its own."""
        if lookup.kind == "unlabelled":
            return (vectors @ self._means(lookup, known, vectors).T).argmax(axis=1)
        own = self._corpus.class_of(rows)
        if lookup.kind == "disjoint" or not self._by_key:
            return own
        groups = lookup.renaming[[lookup.places[number] for number in own.tolist()]]
        if lookup.request.realign:
            groups = labelling.realigned(groups, vectors, self._means(lookup, known, vectors))
        return groups

    def _means(self, lookup: _Lookup, known: np.ndarray, compared: np.ndarray) -> np.ndarray:
        """The support's class means. It bills comparing them with other vectors too."""
        ways = len(lookup.support.classes)
        self._ledger.declare(flops=2 * ways * (known.size + compared.size))
        return labelling.class_means(known, lookup.support.labels, ways)

    def _with_irrelevant(self, lookup: _Lookup, rows: np.ndarray) -> np.ndarray:
        """The rows whose inputs are shown. A higher share swaps a superset of the items."""
        if not self.settings.irrelevant or lookup.request.oracle:
            return rows
        rng, shown = generator(lookup.seed, "irrelevant"), rows.copy()
        for at, own in enumerate(self._corpus.class_of(rows).tolist()):
            others = self._outside({own, *lookup.places}) or self._outside({own}) or self._classes
            other = sample_rows(others, 1, rng)[0]
            if rng.random() < self.settings.irrelevant:
                shown[at] = other
        return shown

    def _labels(
        self, lookup: _Lookup, rows: np.ndarray, groups: np.ndarray
    ) -> tuple[list[Any], list[str]]:
        """And the classes beyond the support's that they refer to."""
        support = lookup.support
        if lookup.kind == "disjoint":
            others, places = np.unique(groups, return_inverse=True)
            return (len(support.classes) + places).tolist(), [self._corpus.names[o] for o in others]
        targets = [self._corpus.targets[row] for row in rows.tolist()]
        given = (support, groups.tolist(), targets, lookup.renaming, lookup.seed)
        return labelling.labels_for(self._family, *given), []

    def _record(
        self, lookup: _Lookup, rows: np.ndarray, labels: list[Any], others: list[str], pool: int
    ) -> dict[str, Any]:
        request, corpus = lookup.request, self._corpus
        extra = len(rows) if lookup.kind == "labelled" else 0
        self._ledger.note(retrieved=len(rows), pool=pool, extra_labels=extra)
        items = [
            {"id": corpus.ids[row], "label": label}
            | ({"input": corpus.inputs[row]} if isinstance(corpus.inputs[row], str) else {})
            for row, label in zip(rows.tolist(), labels, strict=True)
        ]
        record: dict[str, Any] = {"retrieved": items}
        if others:
            record["other_classes"] = others
        if request.keys_from != "none":
            record["missing_candidates"] = request.pool_size - pool
        available = len(rows) if request.keys_from == "none" else pool
        return record | {"missing_retrieved": max(request.retrieved - available, 0)}

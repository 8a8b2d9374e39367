"""Predicts from a portable CarbonBench export.

    >>> import predict
    >>> predict.load("path/to/this/folder").predict(["a text", "another"])

This file is copied into each such folder, so it imports nothing of CarbonBench, and imports a
library only for a model that uses it. A model is encoders, a head over them, and the rules that
turn the head's scores into answers. Each is a dataclass of numbers, arrays and files.
"""

import hashlib
import io
import json
import mmap
import os
import reprlib
import sys
import threading
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self
from weakref import WeakSet

import numpy as np

# Of the whole folder. Raise it when an older CarbonBench would misread one.
FORMAT = 2
KIND = "carbonbench model"
MANIFEST, MODEL, ARRAYS = "manifest.json", "model.json", "arrays.safetensors"

MAX_PIXELS = 64_000_000
# Pillow reads more, but some of the rest, such as EPS, by starting another program.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
NGRAM_LENGTHS = range(2, 6)
WORDS_KEPT = 2**14  # with their n-grams, within one call
# How far a probability may move under other software or on another device, without a warning.
DRIFT = 0.01
GRAPH_DRIFT = 0.05  # int8 rounds anew in each layer, which magnifies a CPU's last bit to 0.015
COPY_AGAIN = "Copy the whole folder again, or export the model again."
IMPORTED = {"pillow": "PIL"}  # where a library's module has another name

# ONNX Runtime's builds report to its makers over the network, unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class ModelError(ValueError):
    """A folder or an input cannot be used. `cause` and `fix` are each a full sentence."""

    def __init__(self, cause: str, fix: str, place: object = None) -> None:
        super().__init__(cause, fix, place)
        self.cause, self.fix, self.place = cause, fix, place

    def __str__(self) -> str:
        return f"{self.place}: " * bool(self.place) + f"{self.cause} {self.fix}"


class Part:
    """A dataclass that `model.json` may name. Its fields are JSON, arrays, paths and parts."""

    kinds: ClassVar[dict[str, type["Part"]]] = {}
    requires: ClassVar[tuple[str, ...]] = ()  # the libraries that it imports

    def __init_subclass__(cls) -> None:
        Part.kinds[cls.__name__] = cls


# Rows of numbers


@dataclass(eq=False)
class Sparse(Part):
    """A matrix by compressed rows, with the arrays that SciPy calls data, indices and indptr."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start, end in zip(self.starts[:-1], self.starts[1:], strict=True):
            yield self.columns[start:end], self.values[start:end]

    def weighted_sum(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        lengths = self.starts[rows + 1] - self.starts[rows]
        ends = lengths.cumsum()
        at = np.arange(lengths.sum()) + (self.starts[rows] - ends + lengths).repeat(lengths)
        return np.bincount(self.columns[at], self.values[at] * weights.repeat(lengths), self.width)


Rows = np.ndarray | Sparse


def dense(rows: Rows) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return rows
    filled = np.zeros((len(rows), rows.width), rows.values.dtype)
    filled[np.arange(len(rows)).repeat(np.diff(rows.starts)), rows.columns] = rows.values
    return filled


def product(rows: Rows, matrix: Rows) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return rows @ dense(matrix)
    if isinstance(matrix, Sparse):
        return np.array([matrix.weighted_sum(columns, values) for columns, values in rows])
    return np.array([values @ matrix[columns] for columns, values in rows])


def unit_length(vectors: np.ndarray, axis: int = 1) -> np.ndarray:
    """A vector of zeros stays as it is."""
    lengths = np.sqrt(np.add.reduce(vectors * vectors, axis, keepdims=True))  # as `norm`, sooner
    return vectors / (lengths + (lengths == 0))


# Encoders


class Embeds(Protocol):
    def embed(self, inputs: Sequence[Any], unit: bool = True) -> Rows:
        """[inputs, width]. A row does not depend on the other inputs."""


class _ForkGate:
    """A fork waits for the calls in progress, or the child would inherit the locks they hold."""

    def __init__(self) -> None:
        self.pooled = WeakSet["Graph"]()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._open, after_in_child=self._reset
            )

    @contextmanager
    def passing(self) -> Iterator[None]:
        if (thread := threading.get_ident()) in self._inside:
            yield
            return
        try:
            with self._entry:
                self._inside.add(thread)
            yield
        finally:
            with self._left:
                self._inside.discard(thread)
                self._left.notify_all()

    def _close(self) -> None:
        self._entry.acquire()
        with self._left:
            self._left.wait_for(lambda: self._inside <= {threading.get_ident()})
        # A child has none of a pool's threads, and would wait for them for ever, even to exit.
        for graph in list(self.pooled):
            graph.stop()

    def _open(self) -> None:
        self._entry.release()

    def _reset(self) -> None:
        self._entry, self._left, self._inside = threading.Lock(), threading.Condition(), set[int]()


_GATE = _ForkGate()


@dataclass(eq=False)
class Graph(Part):
    """An ONNX file, which threads may run at once, also after a fork."""

    requires = ("onnxruntime",)
    file: Path
    threads: int = 1  # not stored: `load` sets it
    optimise: bool = False  # for this CPU, as it loads. Images gain by that, and texts lose.

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._started: Any = None
        self._held: mmap.mmap | None = None

    def run(self, one: np.ndarray, output: str = "vector") -> np.ndarray:
        """Each input has a pass of its own, since int8 scales by all that a pass holds."""
        with _GATE.passing():
            return self._session().run([output], {"input": one[None]})[0][0]

    def start(self) -> None:
        """Reads the file, which is otherwise left to the first `run`."""
        with _GATE.passing():
            self._session()

    def hold(self) -> None:
        """Keeps the file, unread, for a first `run` by which it may have been replaced."""
        with self.file.open("rb") as file:
            self._held = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def stop(self) -> None:
        self._started = None

    def _session(self) -> Any:
        with self._lock:
            if self._started is None:
                import onnxruntime

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = self.threads
                if not self.optimise:
                    level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                    options.graph_optimization_level = level
                # Spinning threads burn a core between requests.
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")
                if has_pool := self.threads > 1:
                    _GATE.pooled.add(self)
                model = self._content if has_pool or self._held else self.file
                self._started = onnxruntime.InferenceSession(
                    model, options, ["CPUExecutionProvider"]
                )
            return self._started

    @cached_property
    def _content(self) -> bytes:
        """The file may have been replaced by the time that it is needed after a fork."""
        return self._held[:] if self._held else self.file.read_bytes()


@dataclass(eq=False)
class OnnxText(Part):
    """A converted text encoder. Its graph pools, and its tokenizer cuts a text that is too long."""

    requires = ("tokenizers",)
    graph: Graph
    tokenizer: Path
    prefix: str = ""
    lower_case: bool = False

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.tokenizer))

    def tokenize(self, text: str) -> Any:
        text = self.prefix + text
        with _GATE.passing():
            return self._tokenizer.encode(text.lower() if self.lower_case else text)

    def run(self, ids: list[int], output: str = "vector") -> np.ndarray:
        if not ids:
            raise ModelError("An input has no tokens.", "Leave out inputs that are empty.")
        return self.graph.run(np.array(ids, np.int64), output)

    def embed(self, inputs: Sequence[str], unit: bool = True) -> np.ndarray:
        rows = np.stack([self.run(self.tokenize(text).ids) for text in inputs])
        return unit_length(rows) if unit else rows


@dataclass(eq=False)
class OnnxImage(Part):
    """A converted image encoder. Its graph rescales and normalises the pixels."""

    requires = ("pillow",)
    graph: Graph
    resize: int | list[int] | None  # the shorter side, or the width and the height
    resample: int
    crop: list[int]
    max_aspect: int  # A thinner strip would be blown up to gigabytes before its crop.

    def pixels(self, image: Any) -> np.ndarray:
        from PIL import Image, ImageOps

        image, size = image.convert("RGB"), self.resize or image.size
        if isinstance(size, int):
            kept = [min(side, self.max_aspect * min(image.size)) for side in image.size]
            if kept != list(image.size):
                image = ImageOps.fit(image, (kept[0], kept[1]), Image.Resampling.NEAREST)
            size = [int(size * side / min(image.size)) for side in image.size]
        image, (width, height) = image.resize(size, self.resample), self.crop
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return np.asarray(image.crop((left, top, left + width, top + height)))

    def embed(self, inputs: Sequence[Any], unit: bool = True) -> np.ndarray:
        rows = np.stack([self.graph.run(self.pixels(image)) for image in inputs])
        return unit_length(rows) if unit else rows


def char_ngrams(text: str) -> list[str]:
    """Within words, which are padded with a space: scikit-learn's `char_wb`."""
    words = [f" {word} " for word in text.lower().split()]
    return [w[at : at + n] for w in words for n in NGRAM_LENGTHS for at in range(len(w) - n + 1)]


@dataclass(eq=False)
class NGrams(Part):
    """Sublinear TF-IDF of `char_ngrams`. A last column marks a text with no known n-gram."""

    ngrams: list[str]
    weights: np.ndarray  # their inverse document frequencies

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        split, found = lru_cache(WORDS_KEPT)(char_ngrams), Counter[str]()
        for text in texts:
            found.update(set().union(*map(split, text.split())))
        ngrams = sorted(found)
        frequencies = np.array([found[ngram] for ngram in ngrams])
        return cls(ngrams, (np.log((1 + len(texts)) / (1 + frequencies)) + 1).astype(np.float32))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {ngram: column for column, ngram in enumerate(self.ngrams)}

    def embed(self, inputs: Sequence[str], unit: bool = True) -> Sparse:
        """Unit length is part of the weighting, so `unit` changes nothing."""
        known = lru_cache(WORDS_KEPT)(lambda word: [*map(self._columns.get, char_ngrams(word))])
        found = (Counter(chain(*map(known, text.split()))) for text in inputs)
        columns, values = zip(*map(self._row, found), strict=True)
        starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
        return Sparse(np.concatenate(values), np.concatenate(columns), starts, len(self.ngrams) + 1)

    def _row(self, counts: Counter[int | None]) -> tuple[np.ndarray, np.ndarray]:
        del counts[None]
        if not counts:
            return np.array([len(self.ngrams)], np.int32), np.ones(1, np.float32)
        columns = np.fromiter(counts, np.int32)
        values = (np.log(np.fromiter(counts.values(), np.float32)) + 1) * self.weights[columns]
        order = columns.argsort()
        return columns[order], values[order] / np.sqrt(values @ values)


@dataclass(eq=False)
class TokenVectors(Part):
    """A static model: the mean of a text's tokens' vectors. A text with none gets zeros."""

    requires = ("tokenizers",)
    tokenizer: Path
    vectors: np.ndarray  # [tokens, width], of any type of number
    prefix: str = ""
    max_characters: int | None = None
    max_tokens: int | None = None
    unknown: int | None = None  # a token that is left out
    normalised: bool = False  # whatever `unit` says

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.tokenizer))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def tokens(self, text: str) -> list[int]:
        """Not yet cut to `max_tokens`."""
        text = (self.prefix + text)[: self.max_characters]
        with _GATE.passing():
            return self._tokenizer.encode(text, add_special_tokens=False).ids

    def pool(self, texts: Sequence[list[int]], unit: bool) -> np.ndarray:
        rows = np.zeros((len(texts), self.vectors.shape[1]), np.float32)
        for row, tokens in zip(rows, texts, strict=True):
            if known := [token for token in tokens[: self.max_tokens] if token != self.unknown]:
                row[:] = np.add.reduce(self.vectors.take(known, 0), dtype=np.float32) / len(known)
        return unit_length(rows) if unit or self.normalised else rows

    def embed(self, inputs: Sequence[str], unit: bool = True) -> np.ndarray:
        return self.pool([self.tokens(text) for text in inputs], unit)


@dataclass(eq=False)
class Average(Part):
    """Several encoders' vectors side by side, so that a cosine is the mean of theirs."""

    encoders: list[Embeds]

    def embed(self, inputs: Sequence[Any], unit: bool = True) -> np.ndarray:
        rows = np.hstack([dense(encoder.embed(inputs)) for encoder in self.encoders])
        return unit_length(rows) if unit else rows / len(self.encoders) ** 0.5


@dataclass(eq=False)
class Numbers(Part):
    """Rows of features, as they are or standardised, with a last column that keeps their length."""

    mean: np.ndarray | None = None
    factor: np.ndarray | None = None

    def embed(self, inputs: Sequence[Any] | np.ndarray, unit: bool = True) -> np.ndarray:
        rows = np.array(inputs, dtype=np.float64)
        if self.mean is None:
            last = ~rows.any(axis=1) & unit
        else:
            rows = (rows - self.mean) * self.factor
            last = np.full(len(rows), unit * rows.shape[1] ** 0.5)
        rows = np.column_stack([rows, last])
        if not unit:
            return rows
        rows /= np.abs(rows).max(axis=1, keepdims=True)  # squares of any size stay finite
        return unit_length(rows).astype(np.float32)


@dataclass(eq=False)
class Pairs(Part):
    """Two lines of text, embedded apart: Sentence-BERT's features, and the cosine."""

    encoder: Embeds

    def embed(self, inputs: Sequence[str], unit: bool = True) -> np.ndarray:
        firsts, _, lasts = zip(*(text.rpartition("\n") for text in inputs), strict=True)
        if not all(firsts):
            cause = f"The model compares two lines, but {inputs[firsts.index('')]!r:.60} has one."
            raise ModelError(cause, "Join the two texts with a newline.")
        u, v = (dense(self.encoder.embed(half, unit)) for half in (firsts, lasts))
        return np.hstack([u / 2, v / 2, abs(u - v), (u * v).sum(axis=1)[:, None]])


# The head


@dataclass(eq=False)
class Term(Part):
    """An encoder's rows x, times `weights`. Each step before that is left out where it is None."""

    encoder: Embeds
    weights: Rows | None  # [width or stored rows, classes]
    unit: bool = True  # as `embed` takes it
    centre: np.ndarray | None = None  # x - centre
    shrink: np.ndarray | None = None  # [width, directions]: x - x @ shrink @ shrink.T
    rescale: bool = False  # to unit length
    stored: Rows | None = None  # [width, stored rows]: x @ stored, a linear kernel
    gamma: float | None = None  # exp(gamma * (x - 1))

    def __call__(self, rows: Rows) -> np.ndarray:
        if self.centre is not None:
            rows = dense(rows) - self.centre
        if self.shrink is not None:
            rows = dense(rows) - product(rows, self.shrink) @ self.shrink.T
        if self.rescale:
            rows = unit_length(dense(rows))
        if self.stored is not None:
            rows = product(rows, self.stored)
        if self.gamma is not None:
            rows = np.exp(self.gamma * (dense(rows) - 1))
        return dense(rows) if self.weights is None else product(rows, self.weights)


# What each encoder made of one batch, so that terms and heads share the work.
Embedded = dict[tuple[int, bool], Rows]


@dataclass(eq=False)
class Head(Part):
    """The sum of its terms."""

    terms: list[Term]
    biases: np.ndarray | float = 0.0  # [classes]
    sigmoid: bool = False  # of the sum, for each class apart

    def scores(self, inputs: Sequence[Any], embedded: Embedded | None = None) -> np.ndarray:
        """[inputs, classes]."""
        embedded, total = {} if embedded is None else embedded, np.asarray(self.biases, float)
        for term in self.terms:
            if (key := (id(term.encoder), term.unit)) not in embedded:
                embedded[key] = term.encoder.embed(inputs, term.unit)
            total = total + term(embedded[key])
        return np.exp(-np.logaddexp(0, -total)) if self.sigmoid else total


class Scored(NamedTuple):
    scores: np.ndarray  # [inputs, classes]
    nearness: np.ndarray | None = None  # the cosine to the nearest class mean
    labels: Sequence[Any] | None = None  # where they need not follow from the scores


Scoring = Callable[[list[Any], bool], Scored]  # of inputs, and whether their nearness is wanted


@dataclass(eq=False)
class Scorer(Part):
    """What `model.json` holds."""

    head: Head
    means: Head | None = None  # the cosine to each class's mean

    def __call__(self, inputs: Sequence[Any], with_nearness: bool = False) -> Scored:
        """One input at a time, since even a matrix product rounds by its batch."""
        scores, nearness = [], []
        for one in inputs:
            embedded: Embedded = {}
            with _GATE.passing():
                scores.append(self.head.scores([one], embedded)[0])
                if with_nearness and self.means:
                    nearness.append(self.means.scores([one], embedded).max())
        return Scored(np.array(scores), np.array(nearness) if nearness else None)


def margins(scores: np.ndarray) -> np.ndarray:
    """Each row's lead of its best class over the next."""
    second, best = np.sort(scores)[:, -2:].T
    return np.minimum(best - second, 1e9)  # A class may be impossible.


@dataclass(eq=False)
class Exit(Part):
    """Where a stage of a cascade answers. With the defaults it always does, as the last must."""

    margin: float = -1.0
    vouching: float = -1.0  # the margin above which an input is also plainly in scope
    # They put its scores on the last stage's scale.
    scale: float = 1.0
    shift: float = 0.0

    def answers(self, scores: np.ndarray) -> np.ndarray:
        return margins(scores) > self.margin

    def vouches(self, scores: np.ndarray) -> np.ndarray:
        return margins(scores) > self.vouching

    def rescaled(self, scores: np.ndarray) -> np.ndarray:
        return scores * self.scale + self.shift


@dataclass(eq=False)
class Stages(Part):
    """A cascade. Each stage is asked only about the inputs that those before it left."""

    scorers: list[Scoring]
    exits: list[Exit]
    judge: int  # the stage that gives the nearness, unless an earlier one vouches for an input

    def __post_init__(self) -> None:
        self.put_off: list[Callable[[], None]] = []  # until an input reaches the last stage

    def __call__(self, inputs: Sequence[Any], with_nearness: bool = False) -> Scored:
        waiting, unjudged = np.ones(len(inputs), bool), np.full(len(inputs), with_nearness)
        scores, labels = dict[int, np.ndarray](), dict[int, Any]()
        nearness = np.ones(len(inputs))
        for at, (scorer, own) in enumerate(zip(self.scorers, self.exits, strict=True)):
            judges = at == self.judge and with_nearness
            if not len(asked := np.flatnonzero(waiting | (unjudged & judges))):
                continue
            got = scorer([inputs[i] for i in asked.tolist()], judges)
            sure = waiting[asked] & own.answers(got.scores)
            named = np.array(got.labels or got.scores.argmax(axis=1).tolist(), object)
            scores.update(zip(asked[sure], own.rescaled(got.scores[sure]), strict=True))
            labels.update(zip(asked[sure], named[sure], strict=True))
            waiting[asked[sure]] = False
            if judges:
                nearness[asked] = got.nearness
            elif with_nearness:
                unjudged[asked[sure & own.vouches(got.scores)]] = False
            if own is self.exits[-1]:
                with suppress(IndexError):
                    self.put_off.pop()()
        every = range(len(inputs))
        return Scored(np.array([scores[i] for i in every]), nearness, [labels[i] for i in every])


# From scores to answers


@dataclass(frozen=True)
class Rules:
    temperatures: Sequence[float] = (1.0,)  # one, or one for each class that may win
    # For label sets: a class is given where its score is above its own threshold.
    above: Sequence[float] | None = None
    at_least_one: bool = False

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.above is not None:
            return (1 + np.tanh((scores - self.above) / (2 * self.temperatures[0]))) / 2
        by_class = np.broadcast_to(self.temperatures, scores.shape[1])
        logits = scores / by_class[scores.argmax(axis=1), None]
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        """The probability of the winner, or of the whole set if its classes are independent."""
        shares = self.probabilities(scores)
        if self.above is None:
            return shares.max(axis=1)
        agreeing = 1 - shares
        for row, label in enumerate(self.labels(scores)):
            agreeing[row, label] = shares[row, label]
        return agreeing.prod(axis=1)

    def labels(self, scores: np.ndarray) -> list[Any]:
        best = scores.argmax(axis=1).tolist()
        if self.above is None:
            return best
        sets = [np.flatnonzero(row).tolist() for row in scores > self.above]
        return [own or [top] * self.at_least_one for own, top in zip(sets, best, strict=True)]


# A class, a list of them in a multi-label task, or None for none of these.
Label = str | float  # A number or a truth value only where a DataFrame's labels were such.
Prediction = Label | list[Label] | None
_LABEL_TYPES: dict[str, Callable[[str], Label]] = {
    "int": int,
    "float": float,
    "bool": lambda name: name == "True",
}


def _labels_in(about: Mapping[str, Any]) -> tuple[list[Label], list[int]]:
    """In the head's order, and the places that sort them: 10 comes before 2 only as text."""
    if not (typed := _LABEL_TYPES.get(about.get("label_type", ""))):
        return about["classes"], list(range(len(about["classes"])))
    labels = list(map(typed, about["classes"]))
    return labels, np.argsort(np.array(labels)).tolist()


class Answer(NamedTuple):
    prediction: Prediction  # the best guess, even if it is turned away
    confidence: float
    in_scope: bool | None  # None if the export has no threshold


class Classifier:
    """A fitted model. Threads may share it, and it outlasts a fork."""

    def __init__(self, about: Mapping[str, Any], score: Scoring):
        """`about` is `manifest.json`. An earlier format lacks some of its keys."""
        self._about, self._score, self._abstention = about, score, about.get("abstention")
        temperatures = about.get("temperatures") or [about["temperature"]]
        self._rules = Rules(temperatures, **about.get("thresholds") or {})
        self._labels, self._order = _labels_in(about)

    @property
    def classes(self) -> list[Label]:
        """In the order of the columns of `predict_proba` and `scores`."""
        return [self._labels[at] for at in self._order]

    def predict(self, inputs: Iterable[Any], abstain: bool = False) -> list[Prediction]:
        """Each input's class or classes. With `abstain`, None for one that is not in scope."""
        if not abstain:
            return [name for batch in self._batches(inputs) for name in self._names(batch)]
        self._need_threshold()
        return [own.prediction if own.in_scope else None for own in self.answers(inputs)]

    def predict_proba(self, inputs: Iterable[Any]) -> np.ndarray:
        """[inputs, classes]. A row sums to 1, unless an input can have several classes."""
        return self._rules.probabilities(self._scores(inputs))[:, self._order]

    def scores(self, inputs: Iterable[Any]) -> np.ndarray:
        """[inputs, classes]: the method's own scores, as a study logs them."""
        return self._scores(inputs)[:, self._order]

    def _scores(self, inputs: Iterable[Any]) -> np.ndarray:
        batches = (batch.scores for batch in self._batches(inputs))
        return np.concatenate([np.empty((0, len(self._about["classes"]))), *batches])

    def novelty(self, inputs: Iterable[Any]) -> np.ndarray:
        """The higher it is, the less an input is like any class."""
        self._need_threshold()
        return np.concatenate([[], *map(self._novelty, self._batches(inputs, True))])

    def answers(self, inputs: Iterable[Any]) -> list[Answer]:
        """Each input's prediction, its confidence and whether it is in scope, from one pass."""
        found, rule = list[Answer](), self._abstention
        for batch in self._batches(inputs, bool(rule)):
            names, confidence = self._names(batch), self._rules.confidence(batch.scores)
            in_scope = [None] * len(names)
            if rule:
                most = np.inf if rule["threshold"] is None else rule["threshold"]
                known = np.array([name not in (None, rule["none_class"]) for name in names])
                is_sure = confidence >= rule["least_confidence"]
                in_scope = (known & is_sure & (self._novelty(batch) <= most)).tolist()
            found += map(Answer, names, confidence.tolist(), in_scope)
        return found

    def __repr__(self) -> str:
        name, about = type(self).__name__, self._about
        return f"<{name} {about['method']} [{about['config']}], {len(self.classes)} classes>"

    def _batches(self, inputs: Iterable[Any], with_nearness: bool = False) -> Iterator[Scored]:
        waiting = self._read(inputs)
        while batch := list(islice(waiting, self._about["batch_size"])):
            yield self._score(batch, with_nearness)

    def _read(self, inputs: Iterable[Any]) -> Iterator[Any]:
        return read_inputs(inputs, InputForm(**self._about["inputs"]))

    def _names(self, batch: Scored) -> list[Prediction]:
        names = self._labels

        def named(label: Any) -> Prediction:
            if isinstance(label, list):
                return [names[at] for at in label]
            return None if label is None else names[label]

        return list(map(named, batch.labels or self._rules.labels(batch.scores)))

    def _novelty(self, batch: Scored) -> np.ndarray:
        assert self._abstention and batch.nearness is not None
        weight = self._abstention["weight"]
        return 1 - batch.nearness - (weight and weight * batch.scores.max(axis=1))

    def _need_threshold(self) -> None:
        if not self._abstention:
            raise ModelError(
                "This model has no threshold to abstain by, since its export held no rows out.",
                "Export it again with the hold-out, from at least two rows a class.",
            )


# Inputs


@dataclass(frozen=True)
class InputForm:
    modality: str
    columns: list[str] = field(default_factory=list)  # of the table that it was fitted on
    width: int | None = None  # of a row of features


def read_string(item: Any, _: InputForm | None = None) -> str:
    """As a table's cell was read."""
    if not isinstance(item, str):
        raise wrong_input(item, "a string")
    if not item.isascii():
        item = unicodedata.normalize("NFC", item).replace("\u00a0", " ")
        item = item.encode(errors="replace").decode()  # JSON can spell half an emoji.
    return str(item).replace("\r\n", "\n").replace("\r", "\n").strip()


def read_features(item: Any, form: InputForm) -> tuple[float, ...]:
    try:
        row = np.asarray(item, dtype=float)
    except (TypeError, ValueError):
        row = np.empty(())
    if row.shape != (form.width,):
        raise wrong_input(item, f"a row of {form.width} numbers")
    if not np.isfinite(row).all():
        at = int(np.isfinite(row).argmin())
        raise ModelError(f"Its feature {at} is {row[at]}.", "Fill it in, or leave the row out.")
    return tuple(row.tolist())


def read_image(item: Any, _: InputForm | None = None) -> Any:
    """An upright RGB `PIL.Image`."""
    from PIL import Image, ImageOps

    is_array = isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim > 1
    if is_array and item.shape[2:] in ((), (3,), (4,)):
        item = Image.fromarray(item)
    if is_file := not isinstance(item, Image.Image):
        item = read_file(item, "a path, bytes, a PIL image or an array of uint8")
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        image = Image.open(io.BytesIO(item), formats=IMAGE_FORMATS) if is_file else item
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if is_file:
            ImageOps.exif_transpose(image, in_place=True)
        else:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I") or image.mode == "F":
            # Pillow's own conversion clips at 255, which turns a 16-bit scan white.
            levels, white = np.asarray(image), 1 if image.mode == "F" else 65_535
            if not 0 <= levels.min() <= levels.max() <= white:
                raise ValueError(f"its grey levels are not between 0 and {white:,}")
            image = Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        image = image.convert("RGB")
    except Image.DecompressionBombError:
        cause = f"The image has more than the limit of {MAX_PIXELS:,} pixels."
        raise ModelError(cause, "Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        raise ModelError(
            f"The image cannot be read ({'its format is unknown' if unknown else error}).",
            "Save it again as JPEG or PNG, or remove it.",
        ) from None
    # A colour profile or EXIF data would tell a method about the file.
    image.info = {}
    return image


def read_file(item: Any, wanted: str) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str | os.PathLike):
        raise wrong_input(item, wanted)
    try:
        return Path(item).read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelError(f"'{item}' cannot be read ({reason}).", "Check the path.") from None


Readers = Mapping[str, Callable[[Any, InputForm], Any]]
READERS: Readers = {"text": read_string, "features": read_features, "image": read_image}


def read_inputs(given: Any, form: InputForm, readers: Readers = READERS) -> Iterator[Any]:
    """One at a time, so that they may come from a generator of any length."""
    if "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame):
        given = _rows_of(given, form)
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        cause = f"The inputs must be a list, and this is one {type(given).__name__}."
        raise ModelError(cause, "For a single input, write predict([input]).")
    for at, item in enumerate(given):
        try:
            if _is_missing(item):
                raise ModelError(f"It is missing ({item!r}).", "Fill it in, or leave it out.")
            yield readers[form.modality](item, form)
        except ModelError as error:
            raise ModelError(error.cause, error.fix, f"input {at}") from None


class Cells(tuple[Any, ...]):
    """A DataFrame's row."""


def _rows_of(frame: Any, form: InputForm) -> Iterator[Any]:
    """By the names of the columns that it was fitted on, joined as they were."""
    columns = {as_lines([column]): column for column in frame.columns}
    fix = "Pass a Series, a list or an array instead."
    if not form.columns:
        raise ModelError("The model was not fitted on a table, so it knows no columns.", fix)
    if lacking := [name for name in form.columns if name not in columns]:
        raise ModelError(f"The DataFrame lacks the input columns {_listed(lacking)}.", fix)
    for row in frame[[columns[name] for name in form.columns]].itertuples(index=False, name=None):
        if len(row) == 1 and (form.modality != "features" or np.ndim(row[0])):
            yield row[0]
        else:
            yield (as_lines(row) or None) if form.modality == "text" else Cells(row)


def as_lines(cells: Iterable[Any]) -> str:
    """Cells as one text. A spreadsheet's 3.0 is 3."""
    kept = (cell for cell in cells if not _is_missing(cell))
    whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in kept)
    return "\n".join(filter(None, (read_string(str(cell)) for cell in whole)))


def _is_missing(item: Any) -> bool:
    is_nan = isinstance(item, float | np.floating) and np.isnan(item)
    return item is None or is_nan or type(item).__name__ in ("NAType", "NaTType")


def wrong_input(item: Any, wanted: str) -> ModelError:
    return ModelError(f"It is {reprlib.repr(item)}.", f"Give {wanted} for each input.")


def made_up(form: InputForm) -> list[Any]:
    """Two inputs that are the same everywhere, and none of the user's."""
    if form.modality == "text":
        return ["Where is my order?\nIt has not come.", "Thank you.\nI would like to pay by card."]
    waves = np.sin(np.arange(1, 3)[:, None] * np.arange(1, 1 + (form.width or 12288)) / 7)
    if form.modality == "features":
        return list(map(tuple, waves.tolist()))
    return [read_image((127 * (1 + wave)).astype(np.uint8).reshape(64, 64, 3)) for wave in waves]


# The folder


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Classifier:
    """The model in this folder. `threads` is how many share one input's pass, by default one."""
    folder = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
    about = read_manifest(folder)
    if MODEL not in about["files"]:
        raise ModelError("This export is not portable.", "Open it with carbonbench.load.", folder)
    model = Classifier(about, read_scorer(folder, about["files"], threads))
    check_drift(model, made_up(InputForm(**about["inputs"])), folder)
    return model


def declared(folder: Path) -> dict[str, Any] | None:
    """The manifest as it stands, if the folder is an export of any version."""
    try:
        about = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return about if isinstance(about, dict) and about.get("kind") == KIND else None


def read_manifest(folder: Path) -> dict[str, Any]:
    """Of a folder that is whole."""
    if not folder.is_dir():
        raise ModelError("There is no such folder.", "Give the --out of the export.", folder)
    if (about := declared(folder)) is None:
        if (folder / "tables").is_dir():
            fix = "Make one with `carbonbench export`, and load that."
            raise ModelError("This is a study's results folder, and not a model.", fix, folder)
        cause = f"This is not an exported model, or its {MANIFEST} is missing or damaged."
        raise ModelError(cause, COPY_AGAIN, folder)
    if isinstance(found := about.get("format"), int) and found > FORMAT:
        cause = f"A newer CarbonBench exported this model, in format {found}; this one reads up to"
        raise ModelError(f"{cause} {FORMAT}.", "Upgrade CarbonBench.", folder)
    if about.pop("checksum", None) != checksum(about):
        raise ModelError(f"Its {MANIFEST} is damaged, or was edited.", COPY_AGAIN, folder)
    if damaged := [name for name, then in about["files"].items() if sha256(folder / name) != then]:
        cause = f"The model is damaged: {_listed(damaged)} is missing or has changed."
        raise ModelError(cause, COPY_AGAIN, folder)
    return about


def checksum(about: Mapping[str, Any]) -> str:
    text = json.dumps(about, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_scorer(folder: Path, files: Iterable[str], threads: int | None = None) -> Scorer | Stages:
    """`model.json` lists parts, each after those that it holds. It can name only our `files`."""
    from safetensors.numpy import load_file

    check_threads(threads)
    paths, parts = {name: folder / name for name in files}, list[Any]()
    tables: dict[str, Any] = {"array": load_file(paths[ARRAYS]), "file": paths, "part": parts}

    def value_of(stored: Any) -> Any:
        if isinstance(stored, list):
            return list(map(value_of, stored))
        if not isinstance(stored, dict):
            return stored
        [(table, key)] = stored.items()
        return key if table == "json" else tables[table][key]

    for kind, fields in json.loads(paths[MODEL].read_bytes()):
        values = {name: value_of(stored) for name, stored in fields.items()}
        parts.append(part := Part.kinds[kind](**values))
        if isinstance(part, Graph):
            part.threads = threads or 1
        if lacking := [name for name in part.requires if not find_spec(IMPORTED.get(name, name))]:
            cause = f"This model needs {_listed(lacking)}, which is not installed."
            raise ModelError(cause, "Run `pip install -r requirements.txt` in its folder.", folder)
    for part in parts if isinstance(parts[-1], Stages) else ():
        if isinstance(part, Graph):
            part.hold()
        getattr(part, "_tokenizer", None)  # which reads its file
    return parts[-1]


def check_threads(threads: object) -> None:
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise ModelError(f"{threads!r} is not a number of threads.", "Give 1 or more.")


def check_drift(model: Classifier, inputs: list[Any], folder: Path, now: bool = False) -> None:
    """On the `made_up` inputs. It also opens every file, so that the folder may then be replaced.

    A cascade puts it off until its last stage is needed.
    """
    if isinstance(model._score, Stages) and not now:
        return model._score.put_off.append(lambda: check_drift(model, inputs, folder, True))
    probabilities, about = model.predict_proba(inputs), model._about
    stored = np.array(about["check"])[:, _labels_in(about)[1]]
    most = GRAPH_DRIFT if any(name.endswith(".onnx") for name in about["files"]) else DRIFT
    if not (drift := np.abs(probabilities - stored).max()) <= most:
        warnings.warn(
            f"{folder}: with this software and device, a probability is {drift:.2g} from what it "
            "was at the export. Check the model on your own data, or export it again here.",
            stacklevel=3,
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)

"""The configs that `fit` tries: cheap ones at first, and dearer ones where those may pay."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from carbonbench.backbones.kinds import KINDS
from carbonbench.data.examples import Data
from carbonbench.data.language import is_english
from carbonbench.episodes.settings import HOLDOUT
from carbonbench.families.registry import FAMILIES
from carbonbench.policy.handover import rows_needed
from carbonbench.study.suitability import DEFAULT_BACKBONES

NGRAMS, AS_GIVEN, STANDARDISED = "tfidf", "identity", "standardised"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# By the default encoder: one that is more accurate, and about five times as slow.
LARGER = {DEFAULT_BACKBONES["text_encoder"]: "sentence-transformers/all-mpnet-base-v2"}
_MANY_ROWS = 1000  # beyond which each kernel head takes seconds a hold-out
_FEW_SHOTS = 6  # rows a class, up to which self-training is the better default
_UNEVEN = 2
_MOST_LOST = 0.01  # of accuracy, by a cascade
_EMBEDDING_WIDTH = 100  # features, from which their direction is likely all that counts


class Embedder(NamedTuple):
    backbone: str
    runtime: str | None = None

    @property
    def knobs(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


class Contender(NamedTuple):
    """An entry of a study's `methods`, with a config for each encoder, if it has any of its own."""

    name: str
    about: str
    method: str
    knobs: dict[str, JsonValue]
    encoders: Sequence[Embedder]


def default_encoder(data: Data) -> Embedder:
    if data.modality == "features":
        is_embedding = not data.mixed_scales and len(data.examples[0].input) >= _EMBEDDING_WIDTH
        return Embedder(AS_GIVEN if is_embedding else STANDARDISED)
    if data.modality == "text" and not is_english([str(own.input) for own in data.examples]):
        return Embedder(MULTILINGUAL, "int8")
    name = next(name for k, name in DEFAULT_BACKBONES.items() if KINDS[k].modality == data.modality)
    return Embedder(name, "int8" if data.modality in ("text", "image") else None)


def default_encoders(data: Data) -> list[Embedder]:
    others = {"text": [NGRAMS], "features": [STANDARDISED] + [AS_GIVEN] * (not data.mixed_scales)}
    return list(
        dict.fromkeys([default_encoder(data), *map(Embedder, others.get(data.modality, []))])
    )


def candidates(data: Data, encoders: Sequence[Embedder], hold_outs: int = 0) -> list[Contender]:
    """The likeliest to win comes first, since the order settles close calls.

    benchmarks/head_defaults.py shows that other knobs move too little for a table to tell.
    """
    if FAMILIES[data.family].label_sets:
        return [Contender("kernel_ridge", "a linear fit a label", "kernel_ridge", {}, encoders)]
    dense = [encoder for encoder in encoders if encoder.backbone != NGRAMS]
    sparse = [encoder for encoder in encoders if encoder not in dense]
    is_large, sizes = len(data.examples) > _MANY_ROWS, Counter(e.label for e in data.examples)

    def blend(name: str, about: str, on: Sequence[Embedder], **knobs: JsonValue) -> Contender:
        return Contender(name, about, "blend", knobs, on)

    found = [blend("blend", "kernel ridge and shrinkage LDA, averaged", dense)]
    if data.unlabelled_inputs:
        about = "it also learns from its own guesses on the unlabelled rows"
        taught = blend("self_trained", about, dense or sparse, self_training=5)
        # On few rows it gains much, which so few rows cannot show.
        found.insert(0 if len(data.examples) < _FEW_SHOTS * len(sizes) else 1, taught)
    if max(sizes.values()) > len(data.examples) / 2 > _UNEVEN * min(sizes.values()):
        about = "a common class counts for more than a rare one"
        found.append(blend("unweighted", about, dense, class_weight="none"))
    if data.modality == "text" and not is_large:
        about = "n-grams weigh more, for codes and jargon that an encoder does not know"
        found.append(blend("lexical", about, dense, ngrams=1.5))
    if data.modality == "features":
        found.append(blend("smoother", "a stronger penalty, for noisy features", dense, penalty=2))
    if data.modality != "text":
        found.append(Contender("lda", "shrinkage LDA alone", "lda", {}, dense))
    ngrams = blend("ngrams", "character n-grams, which need no model", sparse)
    if is_large:
        ngrams = ngrams._replace(method="ridge", knobs={"class_weight": "balanced"})
    found = [own for own in (*found, ngrams) if own.encoders]
    # A hold-out learns from four rows in five. On fewer, it would hand every query on.
    if dense and sparse and len(data.examples) * (1 - HOLDOUT) >= rows_needed(_MOST_LOST):
        about = "n-grams answer what they are sure of, and hand the rest on"
        knobs: dict[str, JsonValue] = {
            "stages": [ngrams.name, found[0].name],
            "tolerance": _MOST_LOST,
        }
        # Each of its fits is six, and it differs so little from its last stage that half tell.
        knobs |= {"episodes": -(-hold_outs // 2)} if hold_outs else {}
        found.append(Contender("cascade", about, "cascade", knobs, []))
    return found

"""Entities as tags, as spans of words, and as a line of text. Tags are kept as BIO."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

OUTSIDE = "O"
NO_ENTITY = "none"
PREFIXED = re.compile(r"O|([BIESLUM])[-_](.+)")
# The words may hold either separator, since the shortest match that reaches a type is taken.
_ENTITY = re.compile(r"\s*(.+?)\s*=\s*([^;=]+?)\s*(?:;|$)")


class EntitySpan(NamedTuple):
    start: int
    stop: int
    kind: str


class Tagged(NamedTuple):
    text: str  # the words, joined by single spaces
    tags: tuple[str, ...]

    @classmethod
    def from_spans(cls, spans: Iterable[tuple[list[str], str]]) -> "Tagged":
        """Each span is its words and its type, which is empty outside an entity."""
        words, tags = [], []
        for span, kind in spans:
            words += span
            tags += [f"{'I' if i else 'B'}-{kind}" if kind else "O" for i in range(len(span))]
        return cls(unicodedata.normalize("NFC", " ".join(words)), tuple(tags))

    @classmethod
    def from_tags(cls, words: Iterable[str], tags: Iterable[str]) -> "Tagged":
        """Reads BIO, IOB1, BIOES, BILOU, BMES and bare types. A word with spaces becomes many."""
        spans: list[tuple[list[str], str]] = []
        open_kind = None
        for word, tag in zip(words, tags, strict=True):
            match = PREFIXED.fullmatch(tag)
            prefix, kind = match.groups("") if match else ("I", tag)
            if kind != open_kind or prefix in ("B", "S", "U"):
                spans.append(([], kind))
            spans[-1][0].extend(word.split())
            open_kind = None if prefix in ("E", "L", "S", "U") else kind
        return cls.from_spans(spans)


def stray_tags(tags: Collection[str]) -> set[str]:
    """Bare names among prefixed ones, such as a header's `tag` or a zero typed for O."""
    bare = {tag for tag in tags if not PREFIXED.fullmatch(tag)}
    return bare if set(tags) - bare - {"O"} else set()


def spans_of(tags: Sequence[str]) -> list[EntitySpan]:
    """As conlleval and seqeval read them: an I- tag that continues nothing begins an entity."""
    spans: list[EntitySpan] = []
    for at, tag in enumerate(tags):
        if tag == OUTSIDE:
            continue
        if tag[0] == "I" and spans and spans[-1][1:] == (at, tag[2:]):
            spans[-1] = spans[-1]._replace(stop=at + 1)
        else:
            spans.append(EntitySpan(at, at + 1, tag[2:]))
    return spans


def tags_of(spans: Iterable[EntitySpan], length: int) -> list[str]:
    tags = [OUTSIDE] * length
    for start, stop, kind in spans:
        tags[start:stop] = [f"B-{kind}"] + [f"I-{kind}"] * (stop - start - 1)
    return tags


def runs_of(kinds: Sequence[str | None]) -> list[EntitySpan]:
    """Neighbouring words of one kind are one entity. None is outside any."""
    runs = ((kind, list(places)) for kind, places in groupby(range(len(kinds)), kinds.__getitem__))
    return [
        EntitySpan(places[0], places[-1] + 1, kind) for kind, places in runs if kind is not None
    ]


def write(words: Sequence[str], spans: Iterable[EntitySpan], names: Mapping[str, str]) -> str:
    """As in `New York = city; Ann = person`. `names` is how each kind is written."""
    listed = (f"{' '.join(words[start:stop])} = {names[kind]}" for start, stop, kind in spans)
    return "; ".join(listed) or NO_ENTITY


def read(line: str, words: Sequence[str], names: Mapping[str, str]) -> tuple[list[EntitySpan], int]:
    """The entities in a model's line, and how many named an unknown kind or other words.

    Case and spacing are ignored, since tokenizers change them. Words that occur twice are taken
    at their first free place after the entity before, or else at their first free place.
    """
    exact = {name: kind for kind, name in names.items()}
    loose = {_squeezed(name): kind for kind, name in names.items()}
    squeezed = [_squeezed(word) for word in words]
    sentence, edges = "".join(squeezed), [0, *accumulate(map(len, squeezed))]
    word_at = {edge: index for index, edge in enumerate(edges)}
    spans: list[EntitySpan] = []
    taken: set[int] = set()
    entities = _ENTITY.findall(line)
    for quoted, name in entities:
        text, kind = _squeezed(quoted), exact.get(name, loose.get(_squeezed(name)))
        places = [
            range(start, stop)
            for start, edge in enumerate(edges)
            if sentence.startswith(text, edge) and (stop := word_at.get(edge + len(text)))
        ]
        free = [place for place in places if place and taken.isdisjoint(place)]
        if kind is not None and free:
            after = spans[-1].stop if spans else 0
            place = next((place for place in free if place.start >= after), free[0])
            spans.append(EntitySpan(place.start, place.stop, kind))
            taken.update(place)
    return spans, len(entities) - len(spans)


def _squeezed(text: str) -> str:
    return "".join(text.casefold().split())

"""Episodes as a method meets them: drawn, then shifted, with their media written out."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any

from carbonbench.core import media
from carbonbench.core.episode import SIDES, Episode
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media, Stored
from carbonbench.episodes import text_shifts
from carbonbench.episodes.chance import below, generator, shuffled
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.shift_settings import IMAGE_SHIFTS, TEXT_SHIFTS, Shift
from carbonbench.families.registry import FAMILIES

# Raise it when the same shift would give other inputs.
VERSION = 1
_PHRASINGS = 2**30


@dataclass
class Shifter:
    """An input's shift depends on it and the seed alone, so it is the same in every episode."""

    shift: Shift
    seed: int
    family: str
    descriptions: Mapping[str, str]
    read: Callable[[Media], bytes]
    write: Callable[[bytes], str]  # returns the file's name
    _shifted: dict[str, str] = field(default_factory=dict)  # content, by the clean content
    _texts: dict[str, str] = field(default_factory=dict)
    _files: dict[str, str] = field(default_factory=dict)

    def episode(self, sampler: Sampler, index: int) -> Episode:
        shift = self.shift
        episode = sampler.draw(index, shift.time or shift.topic or 0)
        has_media = isinstance(episode.queries[0].input, Media)
        if has_media or self._alters_text:
            episode = episode.with_examples(lambda e: e._replace(input=self.input(e.input)))
        if shift.labels and shift.labels != "true":
            episode = self._renamed(episode, sampler.generator(index, "labels"))
        rng = sampler.generator(index, "paraphrase")
        phrasing = 1 + below(_PHRASINGS, rng) if rng.random() < (shift.paraphrase or 0) else 0
        inputs = (e.input for side in SIDES if has_media for e in getattr(episode, side))
        files = {i.content: self.file(i) for i in inputs if isinstance(i, Media)}
        return replace(episode, phrasing=phrasing, files=files)

    @property
    def _alters_text(self) -> bool:
        return any(getattr(self.shift, name) for name in TEXT_SHIFTS)

    def file(self, shifted: Media) -> str:
        return self._files[shifted.content]

    def input(self, given: Stored) -> Stored:
        if isinstance(given, Media):
            if given.content not in self._shifted:
                self._shifted[given.content] = self._write_media(given)
            return Media(given.kind, self._shifted[given.content], self._text(given.text))
        return self._text(given) if isinstance(given, str) else given

    def _renamed(self, episode: Episode, rng: random.Random) -> Episode:
        true, family = episode.classes, FAMILIES[self.family]
        if self.shift.labels == "permuted":
            names = _derangement(true, rng)
        elif self.shift.labels == "abstract":
            names = [_letters(index) for index in range(len(true))]
        else:
            names = [self.descriptions[name] for name in true]
        name_of = dict(zip(true, names, strict=True))
        episode = episode.with_examples(
            lambda e: e if e.label is None else e._replace(label=family.renamed(e.label, name_of))
        )
        return replace(episode, classes=names, true_classes=true)

    def _text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = self._apply(text_shifts, TEXT_SHIFTS, text, text)
        return self._texts[text]

    def _write_media(self, clean: Media) -> str:
        content, saved = clean.content, self.read(clean)
        decoded = media.decode(clean.kind, saved)
        if media.content_of(decoded) != content:
            cause = f"An {clean.kind} file changed after this run started."
            raise UserError(cause, "Run the study again, to use the new data.")
        if any(getattr(self.shift, name) for name in IMAGE_SHIFTS):
            from carbonbench.episodes import media_shifts

            decoded = self._apply(media_shifts, IMAGE_SHIFTS, decoded, content)
            content, saved = media.content_of(decoded), media.encode(decoded)
        self._files[content] = self.write(saved)
        return content

    def _apply(self, module: Any, names: tuple[str, ...], value: Any, identity: str) -> Any:
        for name in names:
            if severity := getattr(self.shift, name):
                value = getattr(module, name)(value, severity, generator(self.seed, name, identity))
        return value


def _derangement(names: list[str], rng: random.Random) -> list[str]:
    """Uniform among the orders that leave no name in its place: about one in e."""
    while True:
        order = list(shuffled(names, rng))
        if all(new != old for new, old in zip(order, names, strict=True)):
            return order


def _letters(index: int) -> str:
    """A to Z, then AA."""
    before, last = divmod(index, len(ascii_uppercase))
    return (_letters(before - 1) if before else "") + ascii_uppercase[last]

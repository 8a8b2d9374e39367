"""Episodes as a method meets them: drawn, then shifted, with their media written out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from carbonbench.core import media
from carbonbench.core.episode import SIDES, Episode
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media, Stored
from carbonbench.episodes import text_shifts
from carbonbench.episodes.chance import below, generator
from carbonbench.episodes.class_names import renamed
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.shift_settings import IMAGE_SHIFTS, TEXT_SHIFTS, Shift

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
    _files: dict[str, str] = field(default_factory=dict)

    def episode(self, sampler: Sampler, index: int) -> Episode:
        shift = self.shift
        episode = sampler.draw(index, shift.time or shift.topic or 0)
        episode = episode.with_examples(lambda e: e._replace(input=self.input(e.input)))
        if shift.labels and shift.labels != "true":
            rng = sampler.generator(index, "labels")
            episode = renamed(episode, shift.labels, self.descriptions, self.family, rng)
        rng = sampler.generator(index, "paraphrase")
        phrasing = 1 + below(_PHRASINGS, rng) if rng.random() < (shift.paraphrase or 0) else 0
        inputs = (example.input for side in SIDES for example in getattr(episode, side))
        files = {i.content: self.file(i) for i in inputs if isinstance(i, Media)}
        return replace(episode, phrasing=phrasing, files=files)

    def file(self, shifted: Media) -> str:
        return self._files[shifted.content]

    def input(self, given: Stored) -> Stored:
        if isinstance(given, Media):
            if given.content not in self._shifted:
                self._shifted[given.content] = self._write_media(given)
            return Media(given.kind, self._shifted[given.content], self._text(given.text))
        return self._text(given) if isinstance(given, str) else given

    def _text(self, text: str) -> str:
        return self._apply(text_shifts, TEXT_SHIFTS, text, text)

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

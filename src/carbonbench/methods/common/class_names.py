"""What a class is called, and how it is described, as examples of it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from unicodedata import east_asian_width

from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.errors import UserError, listed
from carbonbench.core.types import Support
from carbonbench.families.base import Family
from carbonbench.methods.base import Obstacle, Situation

# CLIP learned from captions, and knows a bare name less well (Radford et al., 2021).
CAPTION = "a photo of a {}."
_SEPARATORS = re.compile(r"[\s_\-./:|>]+")
# They say that it is a class, and not which.
_EMPTY_WORDS = {
    *("label", "class", "category", "cat", "cluster", "group", "intent", "topic", "type", "tag"),
    *("code", "id", "level", "option", "no"),
}


def as_words(name: str) -> str:
    """`card_arrival` and `CardArrival` give "card arrival". `3` and `LABEL_0` give nothing."""
    words = _SEPARATORS.sub(" ", "".join(_with_spaces(name))).lower().split()
    plain = [word for word in words if _is_word(word)]
    is_numbered = len(plain) < len(words) and _EMPTY_WORDS.issuperset(plain)
    return "" if is_numbered else " ".join(words)


def has_text_tower(backbone: BackboneSpec | None) -> bool:
    """Whether it reads names though its inputs are no texts, as CLIP does."""
    return bool(backbone and KINDS[backbone.kind].reads_names)


def as_example(name: str, caption: bool = False) -> str:
    words = as_words(name)
    return CAPTION.format(words) if words and caption else words


def named_examples(support: Support, caption: bool = False) -> list[tuple[str, int]]:
    """Texts with their classes. A text that would stand for two classes is left out."""
    classes: dict[str, set[int]] = {}
    for index, name in enumerate(support.classes):
        for text in (as_example(name, caption), support.descriptions.get(name, "")):
            classes.setdefault(text, set()).add(index)
    return [(text, min(own)) for text, own in classes.items() if text and len(own) == 1]


def names_as_support(support: Support, family: Family, caption: bool) -> Support:
    """With names in place of its examples. If it has none, each class needs a name."""
    named = named_examples(support, caption)
    shown = {index for _, index in named}
    lacking = [name for index, name in enumerate(support.classes) if index not in shown]
    if lacking and not support.inputs:
        raise UserError(
            f"Only names tell the classes apart, and these say nothing: {listed(lacking)}.",
            "Name them in words, describe them in dataset.descriptions, or give them shots.",
        )
    labels = [family.label_of([index]) for _, index in named]
    return replace(support, inputs=[text for text, _ in named], labels=labels)


def names_obstacle(situation: Situation) -> Obstacle:
    """Why names cannot stand for the classes here."""
    backbone = situation.backbone
    if not situation.family.labels_are_classes:
        return "names stand for classes only where each row has one", "no `names`"
    if backbone and situation.modality != "text" and not has_text_tower(backbone):
        return f"'{backbone.name}' cannot read the classes' names", "shots, or for images a CLIP"
    if situation.fitted and situation.sampling.shots == 0:
        return f"{situation.fitted} is fitted to the shots, and there are none", "an encoder"
    return None


def _with_spaces(name: str) -> Iterator[str]:
    """Before each capital that starts a word, as in `lostATMCard`."""
    for before, letter, after in zip(" " + name, name, name[1:] + " ", strict=False):
        if letter.isupper() and (before.islower() or (before.isalnum() and after.islower())):
            yield " "
        yield letter


def _is_word(word: str) -> bool:
    """Not a number, a code or a lone letter. A Chinese character counts for two."""
    letters = sum(1 + (east_asian_width(c) == "W") for c in word if c.isalpha())
    return letters > 1 and not any(map(str.isdigit, word))

"""A slightly changed copy of any input, for a consistency regulariser."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from carbonbench.core.inputs import ImageText
from carbonbench.episodes.text_shifts import typos

TYPOS = 0.05  # of a text's letters. No word is added or lost, so a tagger's rows still match.
MEDIA_NOISE = 0.05  # as the shift `noise` measures it
FEATURE_NOISE = 0.3  # of each column's standard deviation among the inputs


def perturbed(inputs: Sequence[Any], rng: random.Random) -> list[Any]:
    """Typos in a text, and Gaussian noise on an image, a clip or numeric features."""
    if isinstance(inputs[0], str):
        return [typos(text, TYPOS, rng) for text in inputs]
    if isinstance(inputs[0], tuple | list | np.ndarray):
        rows = np.array(inputs, dtype=float)
        draws = np.random.RandomState(rng.getrandbits(32)).standard_normal(rows.shape)
        return list(map(tuple, (rows + FEATURE_NOISE * rows.std(axis=0) * draws).tolist()))
    from carbonbench.episodes.media_shifts import noise

    return [
        ImageText(noise(given.image, MEDIA_NOISE, rng), typos(given.text, TYPOS, rng))
        if isinstance(given, ImageText)
        else noise(given, MEDIA_NOISE, rng)
        for given in inputs
    ]

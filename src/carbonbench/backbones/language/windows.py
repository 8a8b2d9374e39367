"""Sliding windows in a pack, whose mask replaces the one that the model would make."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SLIDING = "sliding_attention"


class Windows:
    def __init__(self, config: Any) -> None:
        self._config = config
        has_window = getattr(config, "sliding_window", None)
        every = SLIDING if has_window else "full_attention"
        self.layer_types: list[str] = getattr(config, "layer_types", None) or [every]

    @property
    def width(self) -> int | None:
        return self._config.sliding_window if SLIDING in self.layer_types else None

    def masks(self, visible: Any, queries: Any, keys: Any) -> dict[str, Any]:
        """By layer type, or one for all, from the positions of a mask's rows and columns."""
        if not self.width or queries.max() < self.width:
            return {self.layer_types[0]: visible}
        near = visible & (queries[:, None] - keys < self.width)
        return {kind: near if kind == SLIDING else visible for kind in set(self.layer_types)}

    @contextmanager
    def narrowed(self, width: int) -> Iterator[None]:
        """So that a short text can show whether the model's own window is the one made here."""
        declared, self._config.sliding_window = self._config.sliding_window, width
        try:
            yield
        finally:
            self._config.sliding_window = declared

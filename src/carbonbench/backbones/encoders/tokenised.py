"""A text's tokens, and which of its words each belongs to."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from carbonbench.core.errors import UserError

Ids = list[int]


class TextWindows(NamedTuple):
    ids: list[Ids]
    # For each token of each window in turn, its word. Others get the index after the last word.
    owners: list[int]


@dataclass
class Tokenised:
    tokenizer: Any
    limit: int  # the most tokens that the model reads at once
    prefix: str
    text: str
    ids: Ids  # of the prefix and the whole text
    ending: int | None = None  # in a chat, how many of those close it, and so outlast any cut

    @property
    def words(self) -> int:
        return self.text.count(" ") + 1

    @cached_property
    def head(self) -> Ids:
        """As much as the model reads, with its special tokens."""
        if len(self.ids) <= self.limit:
            return self.ids
        if self.ending is None:
            return self._cut()["input_ids"]
        return self.ids[: self.limit - self.ending] + self.ids[len(self.ids) - self.ending :]

    @cached_property
    def windows(self) -> TextWindows:
        """The whole text, in pieces that the model reads, since every word needs a row."""
        if not self.tokenizer.is_fast:
            raise UserError(
                f"{type(self.tokenizer).__name__} cannot tell which word a token is from.",
                "For tagging, choose an encoder that has a tokenizer.json.",
            )
        cut = self._cut(return_overflowing_tokens=True, return_offsets_mapping=True)
        spaces = [at for at, character in enumerate(self.text) if character == " "]
        # By a token's end, since its start may be the space before its word.
        ends = [end - len(self.prefix) for window in cut["offset_mapping"] for _, end in window]
        owners = [bisect_left(spaces, end) if end > 0 else self.words for end in ends]
        return TextWindows(cut["input_ids"], owners)

    def word_rows(self, windows: Sequence[Tensor]) -> Tensor:
        """[words, width]: the mean of each word's tokens' states."""
        states = torch.cat(list(windows)).float()
        owners = torch.tensor(self.windows.owners, device=states.device)
        sums = states.new_zeros(self.words + 1, states.shape[1]).index_add(0, owners, states)
        # A word that the tokenizer drops, such as a zero-width one, stands for the whole text.
        counts = owners.bincount(minlength=self.words + 1)[:, None]
        return torch.where(counts > 0, sums / counts.clamp(min=1), states.mean(0))[:-1]

    def _cut(self, **options: bool) -> Any:
        text = self.prefix + self.text
        return self.tokenizer(text, truncation=True, max_length=self.limit, **options)

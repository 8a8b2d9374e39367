"""A language model's output layer, run only on the rows that are read if fast paths are on."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from carbonbench.backbones.language.token_tree import Ids
from carbonbench.backbones.neural.pretrained import Pretrained

# The rows whose outputs predict a candidate's tokens, and those tokens.
Path = tuple[list[int], Ids]
# The logits held at once. All of a pass's would be the peak of memory, and slow to allocate.
HELD_LOGITS = {"cpu": 4_000_000, "cuda": 64_000_000}
LEAST_ROWS = 64  # with fewer, reading the layer's weights takes longer than using them


class ReadOut:
    def __init__(self, backbone: Pretrained) -> None:
        self._backbone, self._layer = backbone, backbone.model.get_output_embeddings()
        self._step = max(LEAST_ROWS, HELD_LOGITS[backbone.device.type] // len(self._layer.weight))
        self._rows: Tensor | None = None
        self._waiting: Sequence[Tensor] = ()
        # Whether the model returns the layer's output as it is. Some cap it or scale it, and
        # their logits must all come from their own pass. The first pass tells.
        self._is_last = None if backbone.runtime.fast_paths else False
        self._first_row: Tensor | None = None
        self._was_called = False
        self._layer.register_forward_hook(self._note_output)
        if backbone.runtime.fast_paths:
            self._layer.register_forward_pre_hook(self._keep_rows)

    def likeliest(self, rows: Sequence[int], **inputs: Any) -> Ids:
        """The next token after each row. An exact tie goes to the lowest id."""
        parts = self._logits(self._backbone.tensor(list(rows)), inputs)
        return [token for logits in parts for token in logits.argmax(-1).tolist()]

    def sums(self, paths: Sequence[Path], **inputs: Any) -> Tensor:
        """[paths], differentiable: each one's log-probability."""
        tensor = self._backbone.tensor
        rows, slots = tensor([row for rows, _ in paths for row in rows]).unique(return_inverse=True)
        targets = tensor([token for _, ids in paths for token in ids])
        terms, start = torch.zeros(len(slots), device=slots.device), 0
        for logits in self._logits(rows, inputs):
            own = (slots >= start) & (slots < start + len(logits))
            terms[own] = logits.log_softmax(-1)[slots[own] - start, targets[own]]
            start += len(logits)
        each = terms.cpu().double().split([len(ids) for _, ids in paths])
        return torch.stack([path.sum() for path in each])

    def _logits(self, rows: Tensor, inputs: dict[str, Any]) -> Iterator[Tensor]:
        """Runs the model. `rows` number the tokens of all its sequences, one after another."""
        self._rows, self._was_called = rows, False
        try:
            logits = self._backbone.model(**inputs).logits.flatten(0, 1).float()
            if not self._was_called:  # the model used the layer's weight by itself
                self._backbone.meter.use_counter()
            if self._rows is not None:  # `_keep_rows` has not taken them
                logits = logits[rows]
        finally:
            waiting, self._rows, self._waiting = self._waiting, None, ()
        if self._is_last is None:
            self._is_last = self._first_row is not None and self._first_row.equal(logits[0])
        yield logits
        del logits
        yield from map(self._layer, waiting)

    def _keep_rows(self, layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        rows, self._rows = self._rows, None
        if rows is None:
            return inputs[0].float()
        states = inputs[0].flatten(0, 1)[rows]
        if self._is_last:
            states, *self._waiting = states.tensor_split(-(-len(rows) // self._step))
        return states[None].float()

    def _note_output(self, layer: Any, inputs: Any, output: Tensor) -> None:
        self._was_called = True
        if self._is_last is None:
            self._first_row = output[0, 0].detach().clone()

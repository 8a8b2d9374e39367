"""A prefix that has been run, and ways to share its keys and values without copying them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from carbonbench.backbones.batching import runs
from carbonbench.backbones.language.token_tree import Ids, Question

READ_TOKENS = 1024  # bounds the logits held at once


class LabelRows:
    """The demonstrations' own labels, scored from the pass that fills a prefix's cache.

    It keeps the final states of the rows that predict a label, and the output layer runs in `read`.
    Only a label that stands in the prefix, token for token, is kept. A chat template may word an
    earlier turn otherwise than the last.
    """

    def __init__(self, labelled: Sequence[Question], tokens: Ids) -> None:
        self._labels: dict[int, Ids] = {}
        self._rows: list[int] = []
        for place, question in enumerate(labelled):
            [label] = question.continuations
            if tokens[: question.length] == question.context + label:
                self._labels[place] = label
                self._rows += range(len(question.context) - 1, question.length - 1)
        self._states: list[Tensor] = []
        self._output_type: Any = None
        self._owed_flops = 0

    def within(self, start: int, end: int) -> list[int]:
        """Its rows in one chunk of the prefix, counted from that chunk's start."""
        return [row - start for row in self._rows if start <= row < end]

    def keep(self, output: Any, rows: list[int], flops: int) -> None:
        """`flops` is what these rows added to the pass. It is billed when they are read."""
        self._states.append(output.last_hidden_state[0, rows])
        self._output_type = type(output)
        self._owed_flops += flops

    def read(self, backbone: Any) -> dict[int, float]:
        """Each label's log-probability, by its demonstration's place."""
        if not self._labels:
            return {}
        states, done = torch.cat(self._states), 0
        scores: list[float] = []
        for labels in runs(self._labels.values(), len, READ_TOKENS):
            paths, start = [], done
            for label in labels:
                paths.append((list(range(done - start, done - start + len(label))), label))
                done += len(label)
            scores += self._sums(backbone, paths, states[start:done]).tolist()
        backbone.ledger.count(flops=backbone.meter.take() + self._owed_flops)
        return dict(zip(self._labels, scores, strict=True))

    def _sums(self, backbone: Any, paths: list[tuple[list[int], Ids]], states: Tensor) -> Tensor:
        # The model itself runs, with its blocks skipped, since it may scale or cap its logits.
        blocks = backbone.model.get_decoder()
        blocks.forward = lambda *_, **__: self._output_type(last_hidden_state=states[None])
        try:
            return backbone.read_out.sums(paths, input_ids=backbone.tensor([[0] * len(states)]))
        finally:
            del blocks.forward


@dataclass(frozen=True)
class Prefix:
    """Tokens that several texts begin with, and their keys and values if they have been run."""

    tokens: Ids = field(default_factory=list)
    cache: Any = None
    labels: LabelRows | None = None


def branched(cache: Any) -> Any:
    """A cache that grows apart from this one. Its layers replace their tensors, never edit them."""
    branch = copy.copy(cache)
    branch.layers = [copy.copy(layer) for layer in cache.layers]
    return branch


def copied(cache: Any) -> Any:
    """As `branched`, for any cache: recurrent states are edited in place, and so are copied."""
    shared = (getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values"))
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in shared})


def size_in_bytes(cache: Any) -> int:
    held = tree_leaves([vars(layer) for layer in cache.layers])
    return sum(part.nbytes for part in held if isinstance(part, Tensor))

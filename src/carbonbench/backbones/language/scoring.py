"""A causal model's log-probabilities of continuations, on the packed path and on the plain one."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from carbonbench.backbones.batching import runs
from carbonbench.backbones.language.block_attention import Blocks, accept_blocks
from carbonbench.backbones.language.caches import Prefix, branched
from carbonbench.backbones.language.label_rows import LabelRows
from carbonbench.backbones.language.last_mlp import LastMlp
from carbonbench.backbones.language.prompted import PromptedModel
from carbonbench.backbones.language.read_out import Path
from carbonbench.backbones.language.token_tree import Ids, Question, Tree, pack_mask

# Attention over a pack grows with its square, which a CPU feels early.
PACK_TOKENS = {"cpu": 256, "cuda": 2048}
BLOCK_PACK_TOKENS = 768  # in blocks it does not
# The most candidate tokens in one tree, which bounds a pass however many labels there are.
BRANCH_TOKENS = 1024
PREFIX_TOKENS = {"cpu": 1024, "cuda": 8192}
PLAIN_TOKENS = {"cpu": 1024, "cuda": 8192}


class Scorer:
    """Scores are differentiable. Where gradients are on, the bill includes the backward pass."""

    def __init__(self, backbone: PromptedModel) -> None:
        self._backbone = backbone
        self._limit = backbone.runtime.batch_tokens
        self._takes_blocks = backbone.takes_any_mask and accept_blocks(backbone.model)
        self.last_mlp = LastMlp(backbone)

    def run_prefix(self, tokens: Ids, labels: LabelRows | None = None) -> Prefix:
        if not tokens:
            return Prefix()
        # Without a config every layer keeps all its keys, as a pack's mask expects.
        cache, step = DynamicCache(), self._limit or PREFIX_TOKENS[self._backbone.device.type]
        for start in range(0, len(tokens), step):
            chunk = tokens[start : start + step]
            keys = start + len(chunk)
            inputs: dict[str, Any] = {"input_ids": self._backbone.tensor([chunk])}
            if self._in_blocks:
                visible = np.tri(len(chunk), keys, start, dtype=bool)
                inputs["blocks"] = Blocks(visible, self._backbone.additive_mask)
            rows = labels.within(start, keys) if labels else []
            with self.last_mlp.only(rows or [0]):  # not every kernel takes no rows
                output = self._backbone.model.base_model(**inputs, cache=cache, use_cache=True)
            if labels and rows:
                # So the pass is billed as it is without them, and can be shared at that price.
                added = (len(rows) - 1) * self.last_mlp.row_flops
                self._backbone.meter.add(-added)
                labels.keep(output, rows, added)
            self.bill(len(chunk), inputs["blocks"].pairs if self._in_blocks else len(chunk) * keys)
        return Prefix(tokens, cache, labels)

    def trees(self, question: Question, prefix: Prefix) -> list[Tree]:
        groups = runs(question.continuations, len, self._limit or BRANCH_TOKENS)
        return [Tree.grow(question.context, group, prefix.tokens) for group in groups]

    @property
    def pack_tokens(self) -> int:
        dense = PACK_TOKENS[self._backbone.device.type]
        return self._limit or (BLOCK_PACK_TOKENS if self._in_blocks else dense)

    def pack(self, trees: Sequence[Tree], prefix: Prefix) -> tuple[list[Path], dict[str, Any]]:
        """The trees' paths, and the model's inputs. A prefix without a cache opens the pack."""
        backbone = self._backbone
        tokens = [] if prefix.cache else list(prefix.tokens)
        positions = list(range(len(tokens)))
        visible = pack_mask(trees, len(prefix.tokens))
        visible = np.vstack([np.tri(len(tokens), visible.shape[1], dtype=bool), visible])
        paths = []
        for tree in trees:
            paths += [([len(tokens) + node for node in nodes], ids) for nodes, ids in tree.paths]
            tokens += tree.tokens
            positions += tree.positions
        inputs = {
            "input_ids": backbone.tensor([tokens]),
            "position_ids": backbone.tensor([positions]),
            "attention_mask": backbone.additive_mask(torch.from_numpy(visible)),
            "cache": branched(prefix.cache) if prefix.cache else None,
            "use_cache": bool(prefix.cache),
        }
        if self._in_blocks:
            inputs["blocks"] = Blocks(visible, backbone.additive_mask)
        return paths, inputs

    def packed(self, trees: Sequence[Tree], prefix: Prefix) -> Tensor:
        """One pass over all the trees, after the prefix. One score for each of their paths."""
        paths, inputs = self.pack(trees, prefix)
        with self.last_mlp.only(row for rows, _ in paths for row in rows):
            scores = self._backbone.read_out.sums(paths, **inputs)
        self.bill_pack(inputs)
        return scores

    def plain(self, question: Question) -> Tensor:
        """Each text whole, batched only with texts of its length, so any causal model is right."""
        context, continuations = question.context, question.continuations
        limit = self._limit or PLAIN_TOKENS[self._backbone.device.type]
        stems = sorted({tuple(ids[:-1]) for ids in continuations}, key=lambda s: (len(s), s))
        scores: dict[tuple[int, ...], Tensor] = {}
        for _, equal in groupby(stems, len):
            for batch in runs(equal, lambda stem: len(context) + len(stem), limit):
                width = len(context) + len(batch[0])
                paths = [
                    (list(range(row * width + len(context) - 1, (row + 1) * width)), ids)
                    for row, stem in enumerate(batch)
                    for ids in continuations
                    if tuple(ids[:-1]) == stem
                ]
                inputs = self._backbone.tensor([[*context, *stem] for stem in batch])
                read = self._backbone.read_out.sums(paths, input_ids=inputs, use_cache=False)
                scores |= {tuple(ids): score for (_, ids), score in zip(paths, read, strict=True)}
                self.bill(inputs.numel(), pairs=len(batch) * width**2)
        return torch.stack([scores[tuple(ids)] for ids in continuations])

    def bill(self, tokens: int, pairs: int) -> None:
        self._backbone.meter.attention(pairs, torch.is_grad_enabled())
        self._backbone.bill_pass(tokens)

    def bill_pack(self, inputs: dict[str, Any]) -> None:
        pairs = inputs["blocks"].pairs if self._in_blocks else inputs["attention_mask"].numel()
        self.bill(inputs["input_ids"].numel(), pairs)

    @property
    def _in_blocks(self) -> bool:
        # In training, each block would pay for a gradient the size of all the keys.
        return self._takes_blocks and not torch.is_grad_enabled()

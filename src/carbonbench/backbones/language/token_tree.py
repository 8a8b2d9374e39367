"""A prompt and its candidates as a tree of tokens, in which what they share appears once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

Ids = list[int]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(at for at in range(length) if first[at] != second[at])


@dataclass(frozen=True)
class Question:
    """Each continuation of the context is scored. If there is none, a reply is generated."""

    context: Ids
    continuations: list[Ids]
    allowance: int = 0  # the most tokens of a reply

    @property
    def length(self) -> int:
        return len(self.context) + max(map(len, self.continuations), default=self.allowance)

    @property
    def distinct_tokens(self) -> int:
        """What must be run without a cache. A continuation's last token is only read."""
        stems = {tuple(ids[:end]) for ids in self.continuations for end in range(1, len(ids))}
        return len(self.context) + len(stems)


@dataclass
class Tree:
    """Nodes in an order in which a parent comes before its children."""

    cached: int  # how many tokens of the cached prefix come before the root
    tokens: Ids
    positions: list[int]
    # For each candidate, the nodes whose outputs predict its tokens, and those tokens.
    paths: list[tuple[list[int], Ids]] = field(default_factory=list)

    @classmethod
    def grow(cls, context: Ids, continuations: Sequence[Ids], prefix: Ids) -> "Tree":
        # The context's last token is always run, since its output is read.
        cached = shared_length(context[:-1], prefix)
        tree = cls(cached, context[cached:], list(range(cached, len(context))))
        fork = len(tree.tokens) - 1
        children: dict[tuple[int, int], int] = {}
        for continuation in continuations:
            nodes = [fork]
            for token in continuation[:-1]:
                if (nodes[-1], token) not in children:
                    children[nodes[-1], token] = len(tree.tokens)
                    tree.tokens.append(token)
                    tree.positions.append(tree.positions[nodes[-1]] + 1)
                nodes.append(children[nodes[-1], token])
            tree.paths.append((nodes, continuation))
        return tree

    def __len__(self) -> int:
        return len(self.tokens)

    def ancestry(self) -> np.ndarray:
        """[nodes, nodes]: whether the column is the row's node or one of its ancestors."""
        visible = np.tri(len(self), dtype=bool)
        fork = self.paths[0][0][0]
        visible[:, fork + 1 :] = False
        for nodes, _ in self.paths:
            for depth, node in enumerate(nodes):
                visible[node, nodes[: depth + 1]] = True
        return visible


def pack_mask(trees: Sequence[Tree], prefix_length: int) -> np.ndarray:
    """[nodes, prefix + nodes]: each node sees its part of the prefix, and its own branch."""
    nodes = sum(map(len, trees))
    visible = np.zeros((nodes, prefix_length + nodes), dtype=bool)
    start = 0
    for tree in trees:
        end = start + len(tree)
        visible[start:end, : tree.cached] = True
        visible[start:end, prefix_length + start : prefix_length + end] = tree.ancestry()
        start = end
    return visible

"""Which fast paths a causal model takes: those on which a short probe agrees with the plain one."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch

from carbonbench.backbones.language.branching import Brancher
from carbonbench.backbones.language.caches import Prefix
from carbonbench.backbones.language.prompted import PROBE_TOKENS, TOLERANCE, PromptedModel
from carbonbench.backbones.language.scoring import Scorer
from carbonbench.backbones.language.token_tree import Question
from carbonbench.backbones.neural.flops import ATTENTION_LAYERS, text_config

_PROBE_WINDOW = 5
_UNSUPPORTED = (RuntimeError, ValueError, TypeError, LookupError, AttributeError)


class PathProbe:
    def __init__(self, backbone: PromptedModel, scorer: Scorer) -> None:
        self._backbone, self._scorer = backbone, scorer
        self._tolerance = TOLERANCE[backbone.runtime.precision]

    def set_up_packing(self) -> None:
        """Finds the scorer's `packed_tokens`."""
        backbone, scorer, windows = self._backbone, self._scorer, self._scorer.windows
        chunk = getattr(text_config(backbone.model), "attention_chunk_size", None)
        scorer.packed_tokens = longest = min(chunk or backbone.max_tokens, backbone.max_tokens)
        takes_packs = backbone.takes_any_mask and set(windows.layer_types) <= ATTENTION_LAYERS
        if not (takes_packs and longest >= PROBE_TOKENS and self._packs_agree()):
            scorer.packed_tokens = 0
        elif (width := windows.width) and width < longest:
            with windows.narrowed(_PROBE_WINDOW):
                scorer.packed_tokens = longest if self._packs_agree() else width

    def set_up_branching(self) -> bool:
        """Whether it needs that path and can take it. Finds the scorer's `resumes`."""
        scorer = self._scorer
        if min(scorer.packed_tokens, scorer.rope_switch) >= self._backbone.max_tokens:
            return False
        with suppress(*_UNSUPPORTED):
            scorer.resumes = self._reads_its_state()
        return self._error(self._branched) <= self._tolerance

    def _reads_its_state(self) -> bool:
        """Whether a pass of several tokens does. NaN outlasts any decay, and any rounding."""
        ids = self._backbone.probe_ids()
        prefix = self._scorer.run_prefix(ids[:7])
        held = (getattr(layer, "recurrent_states", {}) for layer in prefix.cache.layers)
        states = [s.fill_(math.nan) for each in held for s in each.values() if s is not None]
        [score] = self._branched([Question(ids[:10], [ids[:1]])], prefix)
        return not states or math.isnan(score)

    def _packs_agree(self) -> bool:
        return self._error(self._packed) <= self._tolerance

    def _packed(self, questions: list[Question], prefix: Prefix) -> list[float]:
        trees = [tree for question in questions for tree in self._scorer.trees(question, prefix)]
        return self._scorer.packed(trees, prefix).tolist()

    def _branched(self, questions: list[Question], prefix: Prefix) -> list[float]:
        brancher = Brancher(self._backbone, self._scorer, prefix)
        return [score for question in questions for score in brancher.scores(question)]

    def _error(self, path: Callable[[list[Question], Prefix], list[float]]) -> float:
        """Tries a prefix, a question that leaves it early, and labels that share a stem."""
        ids = self._backbone.probe_ids()
        continuations = [ids[9:12], [*ids[9:10], *ids[13:15]], ids[2:4]]
        questions = [Question(ids[:3] + ids[6:], [ids[4:6]]), Question(ids[:9], continuations)]
        plain = torch.cat([self._scorer.plain(question) for question in questions])
        try:
            found = path(questions, self._scorer.run_prefix(ids[:7]))
        except _UNSUPPORTED:
            return math.inf
        return float((torch.tensor(found, dtype=plain.dtype) - plain).abs().max())

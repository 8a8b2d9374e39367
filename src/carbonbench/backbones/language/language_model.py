"""Causal language models. What a set of prompts begins with is run once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from carbonbench.backbones.batching import runs
from carbonbench.backbones.language.caches import Prefix
from carbonbench.backbones.language.generation import Generator
from carbonbench.backbones.language.label_rows import LabelRows
from carbonbench.backbones.language.prompt_format import PromptFormat
from carbonbench.backbones.language.prompted import PROBE_TOKENS, TOLERANCE, PromptedModel
from carbonbench.backbones.language.replies import Endings
from carbonbench.backbones.language.scoring import Scorer
from carbonbench.backbones.language.token_tree import Ids, Question, Tree, shared_length
from carbonbench.backbones.neural.flops import ATTENTION_LAYERS
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.metering.ledger import Ledger


class LanguageModel(PromptedModel):
    format: PromptFormat

    def __init__(self, spec: BackboneSpec, folder: Path, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(spec, folder, runtime, ledger)
        config = self.model.config.get_text_config()
        self.format = PromptFormat(self.tokenizer)
        self.endings = Endings(self.tokenizer, config, self.format.after_answer)
        self.scorer = Scorer(self)
        self.generator = Generator(self, self.scorer)
        limits = (getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
        self.max_tokens = next(filter(None, limits), self.tokenizer.model_max_length)
        self.hard_limit = self.max_tokens
        # The longest text that takes the packed path. Longer ones take the plain path.
        self.packed_tokens = self._packed_reach(config)
        if self.packed_tokens < PROBE_TOKENS or not self._paths_agree():
            self.packed_tokens = 0
        self.meter.take()

    def model_class(self, config: Any) -> Any:
        return transformers.AutoModelForCausalLM

    def describe(self) -> dict[str, Any]:
        path = "packed" if self.packed_tokens else "plain"
        if 0 < self.packed_tokens < self.max_tokens:
            path = f"packed up to {self.packed_tokens} tokens, then plain"
        start = [] if self.format.is_chat else self.format.start
        recipe = {
            "chat_template": self.format.is_chat,
            "start_tokens": self.tokenizer.convert_ids_to_tokens(start),
            "max_tokens": self.max_tokens,
        }
        return super().describe() | {"recipe": recipe, "path": path}

    def log_likelihoods(self, examples: Sequence[Question]) -> Iterator[Tensor]:
        # The weights change at each step, so the prefix opens each pack and is never cached.
        prefix = Prefix(self._common_start(examples))
        trees = []
        for example in examples:
            self.ledger.count(tokens_stateless=example.distinct_tokens)
            if example.length > self.packed_tokens:
                yield self.scorer.plain(example)
            else:
                trees += self.scorer.trees(example, prefix)
        limit = self.runtime.batch_tokens or max(self.scorer.pack_tokens, 2 * len(prefix.tokens))
        for pack in runs(trees, len, limit):
            yield self.scorer.packed(pack, prefix)

    def _scores(self, questions: Iterable[Question], prefix: Prefix) -> list[list[float]]:
        scores: list[list[float]] = []

        def trees() -> Iterator[tuple[list[float], Tree]]:
            for question in questions:
                self.ledger.count(tokens_stateless=question.distinct_tokens)
                if question.length > self.packed_tokens:
                    scores.append(self.scorer.plain(question).tolist())
                else:
                    scores.append([])
                    yield from ((scores[-1], tree) for tree in self.scorer.trees(question, prefix))

        for pack in runs(trees(), lambda item: len(item[1]), self.scorer.pack_tokens):
            read = iter(self.scorer.packed([tree for _, tree in pack], prefix).tolist())
            for row, tree in pack:
                row.extend(next(read) for _ in tree.paths)
        return scores

    def _replies(self, questions: Iterable[Question], prefix: Prefix) -> list[Ids]:
        replies: list[Ids] = []

        def packable() -> Iterator[tuple[Ids, Question]]:
            for question in questions:
                self.ledger.count(tokens_stateless=len(question.context))
                if question.length > self.packed_tokens:
                    replies.append(self.generator.plain(question))
                else:
                    replies.append([])
                    yield replies[-1], question

        def keys(item: tuple[Ids, Question]) -> int:
            return item[1].length - shared_length(item[1].context, prefix.tokens)

        for group in runs(packable(), keys, self.generator.group_tokens):
            generated = self.generator.packed([question for _, question in group], prefix)
            for (reply, _), tokens in zip(group, generated, strict=True):
                reply.extend(tokens)
        # A reply's last token is generated and never run, so no pass has counted it.
        total = sum(map(len, replies))
        self.ledger.count(tokens=len(replies), tokens_stateless=total, tokens_generated=total)
        return replies

    def _shared_prefix(
        self, questions: list[Question], labelled: Sequence[Question] = ()
    ) -> Prefix:
        tokens = self._common_start(questions)
        return self.scorer.run_prefix(tokens, LabelRows(labelled, tokens) if labelled else None)

    def _common_start(self, questions: Sequence[Question]) -> Ids:
        contexts = [q.context[:-1] for q in questions if q.length <= self.packed_tokens]
        return reduce(lambda a, b: a[: shared_length(a, b)], contexts) if contexts else []

    def _packed_reach(self, config: Any) -> int:
        """A pack's mask replaces the model's own, which is right only inside any window."""
        layers = set(getattr(config, "layer_types", None) or ())
        if not self.takes_any_mask or not layers <= ATTENTION_LAYERS:
            return 0
        windows = [getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size")]
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # past this, a pass's length moves every position
            windows.append(rope["original_max_position_embeddings"])
        return min([self.max_tokens, *filter(None, windows)])

    @torch.inference_mode()
    def _paths_agree(self) -> bool:
        """Tries a small pack with a prefix, two trees and shared stems against the plain path."""
        ids = self._probe_ids()
        continuations = [ids[9:12], [*ids[9:10], *ids[13:15]], ids[2:4]]
        questions = [Question(ids[:3] + ids[6:], [ids[4:6]]), Question(ids[:9], continuations)]
        plain = torch.cat([self.scorer.plain(question) for question in questions])
        try:
            prefix = self.scorer.run_prefix(ids[:5])
            trees = [tree for question in questions for tree in self.scorer.trees(question, prefix)]
            packed = self.scorer.packed(trees, prefix)
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            return False
        return torch.allclose(packed, plain, rtol=0, atol=TOLERANCE[self.runtime.precision])

"""Sequence-to-sequence language models: the encoder reads the prompt, and the decoder answers."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from carbonbench.backbones.batching import runs
from carbonbench.backbones.language.caches import Prefix
from carbonbench.backbones.language.prompt_format import Seq2SeqFormat
from carbonbench.backbones.language.prompted import TOLERANCE, PromptedModel
from carbonbench.backbones.language.replies import Endings
from carbonbench.backbones.language.seq2seq_passes import HELD_TOKENS, Seq2SeqPasses
from carbonbench.backbones.language.token_tree import Ids, Question
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.backbones.tuning.tuner import TOKENS_PER_BACKWARD
from carbonbench.core.errors import UserError
from carbonbench.metering.ledger import Ledger

# Relative positions have no end, so a query alone may pass the length that the model declares.
RELATIVE_LIMIT = 2048
# The prompt tokens that are scored together, and that are sorted by length before generating.
SCORED_TOKENS = {"cpu": 1024, "cuda": 8192}
SORTED_TOKENS = 65536
# Their positions are relative, and every layer attends in full.
_PACKING_MODELS = {"t5", "mt5", "umt5"}


class Seq2SeqModel(PromptedModel):
    format: Seq2SeqFormat

    def __init__(self, spec: BackboneSpec, folder: Path, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(spec, folder, runtime, ledger)
        config = self.model.config
        self._start: Any = getattr(config, "decoder_start_token_id", None)
        if self._start is None:
            raise UserError(
                f"'{self.name}' does not say which token starts its decoder.",
                "Set decoder_start_token_id in its config.json, or choose another model.",
            )
        self.format = Seq2SeqFormat(self.tokenizer)
        self.formats = {self.format.name: self.format}
        self.endings = Endings(self.tokenizer, config)
        self.passes = Seq2SeqPasses(self, self._start)
        positions = getattr(config, "max_position_embeddings", None)
        self.hard_limit = positions or RELATIVE_LIMIT
        self.max_tokens = min(self.tokenizer.model_max_length, self.hard_limit)
        self.passes.packs = config.model_type in _PACKING_MODELS and self._paths_agree()
        self.meter.take()

    def model_class(self, config: Any) -> Any:
        return transformers.AutoModelForSeq2SeqLM

    def describe(self) -> dict[str, Any]:
        tokens = self.tokenizer.convert_ids_to_tokens
        recipe = {
            "decoder_start_tokens": tokens([self._start, *self.format.opening]),
            "max_tokens": self.max_tokens,
        }
        path = "packed" if self.passes.packs else "padded"
        return super().describe() | {"recipe": recipe, "path": path}

    def log_likelihoods(self, examples: Sequence[Question]) -> Iterator[Tensor]:
        by_length = sorted(examples, key=_prompt_tokens)  # which keeps any padding short
        for group in runs(by_length, lambda example: example.length, TOKENS_PER_BACKWARD):
            yield self.passes.scores(group)

    def _scores(self, questions: Iterable[Question], prefix: Prefix) -> list[list[float]]:
        scores = []
        for group in runs(questions, _prompt_tokens, self.passes.limit(SCORED_TOKENS)):
            scores += self.passes.scores(group).view(len(group), -1).tolist()
        return scores

    def _replies(self, questions: Iterable[Question], prefix: Prefix) -> list[Ids]:
        replies: list[Ids] = []
        for window in runs(questions, _prompt_tokens, SORTED_TOKENS):
            waiting = sorted(range(len(window)), key=lambda at: -_prompt_tokens(window[at]))
            done: dict[int, Ids] = {}
            while waiting:
                rows = max(1, self.passes.limit(HELD_TOKENS) // window[waiting[0]].length)
                batch, waiting = waiting[:rows], waiting[rows:]
                generated = self.passes.replies([window[at] for at in batch], self.format.opening)
                done |= dict(zip(batch, generated, strict=True))
            replies += [done[at] for at in range(len(window))]
        # A reply's last token is generated and never run, so no pass has counted it.
        last, total = len(replies), sum(map(len, replies))
        self.ledger.count(tokens=last, tokens_stateless=last, tokens_generated=total)
        return replies

    def _length(self, question: Question) -> int:
        """The encoder and the decoder each have the whole limit."""
        answer = question.length - len(question.context)
        return max(len(question.context), answer + len(self.format.opening))

    @torch.inference_mode()
    def _paths_agree(self) -> bool:
        """Tries a small pack of two prompts and three labels against the padded path."""
        ids = self.probe_ids()
        questions = [Question(ids[:4], [ids[4:7]]), Question(ids[7:], [ids[1:3], ids[8:12]])]
        padded = self.passes.scores(questions)
        self.passes.packs = True
        try:
            packed = self.passes.scores(questions)
        except (RuntimeError, ValueError, TypeError, IndexError):
            return False
        return torch.allclose(packed, padded, rtol=0, atol=TOLERANCE[self.runtime.precision])


def _prompt_tokens(question: Question) -> int:
    return len(question.context)

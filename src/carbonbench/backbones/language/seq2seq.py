"""Sequence-to-sequence language models: the encoder reads the prompt, and the decoder answers.

The encoder runs once a prompt, whatever follows it. On the packed path, texts lie in one sequence
under a block mask. That is right only for relative positions, such as T5's. The padded path is
right for any model.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, final

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from carbonbench.backbones.batching import runs
from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.language.caches import Prefix, branched
from carbonbench.backbones.language.prompt_format import Endings, Seq2SeqFormat
from carbonbench.backbones.language.prompted import TOLERANCE, PromptedModel
from carbonbench.backbones.language.token_tree import Ids, Question
from carbonbench.backbones.tuning.tuner import TOKENS_PER_BACKWARD
from carbonbench.core.errors import UserError

# Relative positions have no end, so a query alone may pass the length that the model declares.
RELATIVE_LIMIT = 2048
# The prompt tokens that are scored together, and that are sorted by length before generating.
SCORED_TOKENS = {"cpu": 1024, "cuda": 8192}
SORTED_TOKENS = 65536
# Their positions are relative, and every layer attends in full.
_PACKING_MODELS = {"t5", "mt5", "umt5"}
# Attention over a pack grows with its square, which a CPU feels early.
ENCODER_TOKENS = {"cpu": 256, "cuda": 2048}
DECODER_TOKENS = {"cpu": 512, "cuda": 1024}
# The most encoder states, padding included, whose keys the decoder holds at once.
HELD_TOKENS = {"cpu": 4096, "cuda": 16384}

Label = tuple[int, Ids]  # a prompt's index, and tokens that may follow it


@final
class Seq2SeqModel(PromptedModel):
    format: Seq2SeqFormat
    packs = False

    def load(self) -> None:
        super().load()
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
        positions = getattr(config, "max_position_embeddings", None)
        self.hard_limit = positions or RELATIVE_LIMIT
        self.max_tokens = min(self.tokenizer.model_max_length, self.hard_limit)
        if self.runtime.fast_paths and config.model_type in _PACKING_MODELS:
            self.packs = self._paths_agree()
        self.meter.take()

    def model_class(self, config: Any) -> Any:
        return transformers.AutoModelForSeq2SeqLM

    def first_stack(self) -> nn.Module:
        return self.model.get_encoder()

    def describe(self) -> Description:
        tokens = self.tokenizer.convert_ids_to_tokens
        recipe = {
            "decoder_start_tokens": tokens([self._start, *self.format.opening]),
            "max_tokens": self.max_tokens,
        }
        path = "packed" if self.packs else "padded" if self.runtime.fast_paths else "plain"
        return super().describe() | {"recipe": recipe, "path": path}

    def log_likelihoods(self, examples: Sequence[Question]) -> Iterator[Tensor]:
        by_length = sorted(examples, key=_prompt_tokens)  # which keeps any padding short
        limit = TOKENS_PER_BACKWARD if self.runtime.fast_paths else 0
        for group in runs(by_length, lambda example: example.length, limit):
            yield self._label_scores(group)

    def _scores(self, questions: Iterable[Question], prefix: Prefix) -> list[list[float]]:
        scores = []
        for group in runs(questions, _prompt_tokens, self.pass_tokens(SCORED_TOKENS)):
            scores += self._label_scores(group).view(len(group), -1).tolist()
        return scores

    def _replies(self, questions: Iterable[Question], prefix: Prefix) -> list[Ids]:
        replies: list[Ids] = []
        for window in runs(questions, _prompt_tokens, SORTED_TOKENS):
            waiting = sorted(range(len(window)), key=lambda at: -_prompt_tokens(window[at]))
            done: dict[int, Ids] = {}
            while waiting:
                rows = max(1, self.pass_tokens(HELD_TOKENS) // window[waiting[0]].length)
                batch, waiting = waiting[:rows], waiting[rows:]
                generated = self._decode([window[at] for at in batch])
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
        padded = self._label_scores(questions)
        self.packs = True
        try:
            packed = self._label_scores(questions)
        except (RuntimeError, ValueError, TypeError, IndexError):
            return False
        return torch.allclose(packed, padded, rtol=0, atol=TOLERANCE[self.runtime.precision])

    def _label_scores(self, questions: Sequence[Question]) -> Tensor:
        """One for each continuation of each question, in order. They are differentiable."""
        states = self._encode([question.context for question in questions])
        labels = [(at, ids) for at, asked in enumerate(questions) for ids in asked.continuations]
        return torch.cat(list((self._packed if self.packs else self._padded)(states, labels)))

    def _decode(self, questions: Sequence[Question]) -> list[Ids]:
        """All in one batch, which a finished reply leaves."""
        states, mask = _pad(self._encode([question.context for question in questions]))
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        replies: list[Ids] = [[] for _ in questions]
        opening = [self._start, *self.format.opening]
        going, fed = list(range(len(questions))), [opening] * len(questions)
        while going:
            width = len(fed[0])
            tokens = self.read_out.likeliest(
                range(width - 1, width * len(fed), width),
                **_decoding(self.tensor(fed), states, mask, cache),
            )
            keys = cache.get_seq_length() + mask.shape[1]
            self._bill(len(fed) * width, len(fed) * width * keys)
            for index, token in zip(going, tokens, strict=True):
                replies[index].append(token)
            rows = [
                row
                for row, index in enumerate(going)
                if self.endings.is_open(replies[index], questions[index].allowance)
            ]
            if 0 < len(rows) < len(going):
                cache.batch_select_indices(self.tensor(rows))
                states, mask = states[rows], mask[rows]
            going, fed = [going[row] for row in rows], [[tokens[row]] for row in rows]
        return replies

    def _encode(self, contexts: list[Ids]) -> list[Tensor]:
        """[tokens, width] for each."""
        encoder, states = self.model.get_encoder(), dict[int, Tensor]()
        order = sorted(range(len(contexts)), key=lambda index: len(contexts[index]))
        for batch in runs(
            order, lambda index: len(contexts[index]), self.pass_tokens(ENCODER_TOKENS)
        ):
            ids, mask = _pad([self.tensor(contexts[index]) for index in batch])
            real, lengths = mask.bool(), [len(contexts[index]) for index in batch]
            if self.packs:
                owner = _owners(lengths)
                ids, mask = ids[real][None], self.additive_mask(owner[:, None] == owner)
            hidden = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
            self._bill(sum(lengths), ids.numel() * ids.shape[1], decoder=False)
            rows = hidden[0] if self.packs else hidden[real]
            states |= dict(zip(batch, rows.split(lengths), strict=True))
        return [states[index] for index in range(len(contexts))]

    def _packed(self, states: list[Tensor], labels: list[Label]) -> Iterator[Tensor]:
        mask = self.additive_mask
        for pack in runs(labels, lambda label: len(label[1]), self.pass_tokens(DECODER_TOKENS)):
            first = pack[0][0]
            read = states[first : pack[-1][0] + 1]
            label = _owners([len(ids) for _, ids in pack])
            prompt = torch.tensor([at - first for at, _ in pack])[label]
            cross = prompt[:, None] == _owners([len(part) for part in read])
            fed: Ids = []
            paths = []
            for _, ids in pack:
                paths.append((list(range(len(fed), len(fed) + len(ids))), ids))
                fed += [self._start, *ids[:-1]]
            scores = self.read_out.sums(
                paths,
                decoder_attention_mask=mask((label[:, None] == label).tril()),
                **_decoding(self.tensor([fed]), torch.cat(read)[None], mask(cross), None),
            )
            self._bill(len(fed), len(fed) ** 2 + cross.numel())
            yield scores

    def _padded(self, states: list[Tensor], labels: list[Label]) -> Iterator[Tensor]:
        padded, mask = _pad(states)
        # A row for each label would otherwise project its prompt's keys and values again.
        shares_keys = self.runtime.fast_paths and len(labels) > len(states)
        cross = self._cross_cache(padded, mask) if shares_keys else None
        for batch in runs(
            labels, lambda it: mask.shape[1] + len(it[1]), self.pass_tokens(HELD_TOKENS)
        ):
            rows, cache = self.tensor([at for at, _ in batch]), None
            if cross:
                cache = EncoderDecoderCache(DynamicCache(), branched(cross))
                cache.batch_select_indices(rows)
            # Padding comes last, where no earlier token can see it.
            fed, real = _pad([self.tensor([self._start, *ids[:-1]]) for _, ids in batch])
            width = fed.shape[1]
            paths = [
                (list(range(row * width, row * width + len(ids))), ids)
                for row, (_, ids) in enumerate(batch)
            ]
            inputs = _decoding(fed, padded[rows], mask[rows], cache)
            scores = self.read_out.sums(paths, **inputs)
            self._bill(int(real.sum()), fed.numel() * (width + mask.shape[1]))
            yield scores

    def _cross_cache(self, states: Tensor, mask: Tensor) -> Any:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.model.get_decoder()(
            input_ids=self.tensor([[self._start]] * len(states)),
            encoder_hidden_states=states,
            encoder_attention_mask=mask,
            cache=cache,
            use_cache=True,
        )
        self._bill(len(states), len(states) + mask.numel())
        return cache.cross_attention_cache

    def _bill(self, tokens: int, pairs: int, decoder: bool = True) -> None:
        self.meter.attention(pairs, torch.is_grad_enabled(), decoder)
        self.bill_pass(tokens)
        # No prefix is ever cached, so a stateless service would run the same.
        self.ledger.count(tokens_stateless=tokens)


def _prompt_tokens(question: Question) -> int:
    return len(question.context)


def _decoding(fed: Tensor, states: Tensor, mask: Tensor, cache: Any) -> dict[str, Any]:
    return {
        "decoder_input_ids": fed,
        "encoder_outputs": BaseModelOutput(last_hidden_state=states),
        "attention_mask": mask,
        "cache": cache,
        "use_cache": cache is not None,
    }


def _pad(rows: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows as one batch, and 1 where it is not padding."""
    ones = [torch.ones(len(row), dtype=torch.long, device=row.device) for row in rows]
    return pad_sequence(rows, batch_first=True), pad_sequence(ones, batch_first=True)


def _owners(lengths: list[int]) -> Tensor:
    """For each token of a pack, the text that it belongs to."""
    return torch.repeat_interleave(torch.tensor(lengths))

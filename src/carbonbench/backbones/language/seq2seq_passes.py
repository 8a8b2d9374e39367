"""A sequence-to-sequence model's passes. The encoder runs once a prompt, whatever follows it.

On the packed path, texts lie in one sequence under a block mask. That is right only for relative
positions, such as T5's. The padded path is right for any model.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from carbonbench.backbones.batching import runs
from carbonbench.backbones.language.caches import branched
from carbonbench.backbones.language.prompted import PromptedModel
from carbonbench.backbones.language.token_tree import Ids, Question

# Attention over a pack grows with its square, which a CPU feels early.
ENCODER_TOKENS = {"cpu": 256, "cuda": 2048}
DECODER_TOKENS = {"cpu": 512, "cuda": 1024}
# The most encoder states, padding included, whose keys the decoder holds at once.
HELD_TOKENS = {"cpu": 4096, "cuda": 16384}

Label = tuple[int, Ids]  # a prompt's index, and tokens that may follow it


class Seq2SeqPasses:
    """Scores are differentiable. Where gradients are on, the bill includes the backward pass."""

    def __init__(self, backbone: PromptedModel, start: int) -> None:
        self._backbone, self._tensor, self._start = backbone, backbone.tensor, start
        self.packs = False

    def limit(self, sizes: dict[str, int]) -> int:
        return self._backbone.runtime.batch_tokens or sizes[self._backbone.device.type]

    def scores(self, questions: Sequence[Question]) -> Tensor:
        """One for each continuation of each question, in order."""
        states = self._encode([question.context for question in questions])
        labels = [(at, ids) for at, asked in enumerate(questions) for ids in asked.continuations]
        return torch.cat(list((self._packed if self.packs else self._padded)(states, labels)))

    def replies(self, questions: Sequence[Question], opening: Ids) -> list[Ids]:
        """All in one batch, which a finished reply leaves."""
        backbone = self._backbone
        states, mask = _pad(self._encode([question.context for question in questions]))
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        replies: list[Ids] = [[] for _ in questions]
        going, fed = list(range(len(questions))), [[self._start, *opening]] * len(questions)
        while going:
            width = len(fed[0])
            tokens = backbone.read_out.likeliest(
                range(width - 1, width * len(fed), width),
                **_decoding(self._tensor(fed), states, mask, cache),
            )
            keys = cache.get_seq_length() + mask.shape[1]
            self._bill(len(fed) * width, len(fed) * width * keys)
            for index, token in zip(going, tokens, strict=True):
                replies[index].append(token)
            rows = [
                row
                for row, index in enumerate(going)
                if backbone.endings.is_open(replies[index], questions[index].allowance)
            ]
            if 0 < len(rows) < len(going):
                cache.batch_select_indices(self._tensor(rows))
                states, mask = states[rows], mask[rows]
            going, fed = [going[row] for row in rows], [[tokens[row]] for row in rows]
        return replies

    def _encode(self, contexts: list[Ids]) -> list[Tensor]:
        """[tokens, width] for each."""
        encoder, states = self._backbone.model.get_encoder(), dict[int, Tensor]()
        order = sorted(range(len(contexts)), key=lambda index: len(contexts[index]))
        for batch in runs(order, lambda index: len(contexts[index]), self.limit(ENCODER_TOKENS)):
            ids, mask = _pad([self._tensor(contexts[index]) for index in batch])
            real, lengths = mask.bool(), [len(contexts[index]) for index in batch]
            if self.packs:
                owner = _owners(lengths)
                ids, mask = ids[real][None], self._backbone.additive_mask(owner[:, None] == owner)
            hidden = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
            self._bill(sum(lengths), ids.numel() * ids.shape[1], decoder=False)
            rows = hidden[0] if self.packs else hidden[real]
            states |= dict(zip(batch, rows.split(lengths), strict=True))
        return [states[index] for index in range(len(contexts))]

    def _packed(self, states: list[Tensor], labels: list[Label]) -> Iterator[Tensor]:
        mask = self._backbone.additive_mask
        for pack in runs(labels, lambda label: len(label[1]), self.limit(DECODER_TOKENS)):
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
            scores = self._backbone.read_out.sums(
                paths,
                decoder_attention_mask=mask((label[:, None] == label).tril()),
                **_decoding(self._tensor([fed]), torch.cat(read)[None], mask(cross), None),
            )
            self._bill(len(fed), len(fed) ** 2 + cross.numel())
            yield scores

    def _padded(self, states: list[Tensor], labels: list[Label]) -> Iterator[Tensor]:
        padded, mask = _pad(states)
        # A row for each label would otherwise project its prompt's keys and values again.
        cross = self._cross_cache(padded, mask) if len(labels) > len(states) else None
        for batch in runs(labels, lambda it: mask.shape[1] + len(it[1]), self.limit(HELD_TOKENS)):
            rows, cache = self._tensor([at for at, _ in batch]), None
            if cross:
                cache = EncoderDecoderCache(DynamicCache(), branched(cross))
                cache.batch_select_indices(rows)
            # Padding comes last, where no earlier token can see it.
            fed, real = _pad([self._tensor([self._start, *ids[:-1]]) for _, ids in batch])
            width = fed.shape[1]
            paths = [
                (list(range(row * width, row * width + len(ids))), ids)
                for row, (_, ids) in enumerate(batch)
            ]
            inputs = _decoding(fed, padded[rows], mask[rows], cache)
            scores = self._backbone.read_out.sums(paths, **inputs)
            self._bill(int(real.sum()), fed.numel() * (width + mask.shape[1]))
            yield scores

    def _cross_cache(self, states: Tensor, mask: Tensor) -> Any:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._backbone.model.get_decoder()(
            input_ids=self._tensor([[self._start]] * len(states)),
            encoder_hidden_states=states,
            encoder_attention_mask=mask,
            cache=cache,
            use_cache=True,
        )
        self._bill(len(states), len(states) + mask.numel())
        return cache.cross_attention_cache

    def _bill(self, tokens: int, pairs: int, decoder: bool = True) -> None:
        self._backbone.meter.attention(pairs, torch.is_grad_enabled(), decoder)
        self._backbone.bill_pass(tokens)
        # No prefix is ever cached, so a stateless service would run the same.
        self._backbone.ledger.count(tokens_stateless=tokens)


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

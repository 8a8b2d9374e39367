"""Adam in fp32 on a model of any precision, at the cost of what the gradients touch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

FP16_LOSS_SCALE = 256.0  # small gradients would otherwise round to zero


class Descent:
    """One run of Adam, with no weight decay.

    `ties` maps a weight to the one that it is a copy of, and from which it must not drift.
    """

    def __init__(
        self, weights: Sequence[Tensor], ties: Mapping[Tensor, Tensor], dtype: torch.dtype
    ) -> None:
        # Half precision would lose small updates, so such a weight follows a copy in fp32.
        self._originals = {
            weight: ties[weight] if weight in ties else weight.detach().float()
            for weight in weights
            if weight.dtype != torch.float32
        }
        own = [self._originals.get(weight, weight) for weight in weights if weight not in ties]
        self._own, self._adam = own, torch.optim.Adam(own, fused=True)
        self._rows: dict[Tensor, _SeenRows] = {}
        self._scale = FP16_LOSS_SCALE if dtype == torch.float16 else 1.0

    def accumulate(self, loss: Tensor) -> None:
        if not loss.requires_grad:
            return
        (loss * self._scale).backward()
        for weight, original in self._originals.items():
            if weight.grad is not None:
                gradient, weight.grad = weight.grad.float(), None
                original.grad = gradient if original.grad is None else original.grad + gradient

    def has_gradient(self, weight: Tensor) -> bool:
        return self._originals.get(weight, weight).grad is not None

    def gradients(self) -> list[Tensor]:
        """What has accumulated, dense and in its weight's layout, for each that is not a tie."""
        dense = [torch.zeros_like(weight) for weight in self._own]
        for total, weight in zip(dense, self._own, strict=True):
            if weight.grad is not None:
                total.add_(weight.grad, alpha=1 / self._scale)
        return dense

    def step(self, rate: float, max_norm: float | None = None) -> None:
        for table in self._own:
            if table.grad is not None and table.grad.is_sparse:
                if table not in self._rows:
                    self._rows[table] = _SeenRows(table, self._adam)
                self._rows[table].take_gradient()
        trained = [*self._own, *(seen.values for seen in self._rows.values())]
        if self._unscale([weight.grad for weight in trained if weight.grad is not None], max_norm):
            for group in self._adam.param_groups:
                group["lr"] = rate
            self._adam.step()
            with torch.no_grad():
                for seen in self._rows.values():
                    seen.write_back()
                for weight, original in self._originals.items():
                    weight.copy_(original)
        self._adam.zero_grad()

    def _unscale(self, gradients: list[Tensor], max_norm: float | None) -> bool:
        """False where fp16 overflowed. That step is lost, and the next has a smaller scale."""
        if self._scale == 1 and max_norm is None:
            return True
        norm = float(nn.utils.get_total_norm(gradients)) / self._scale
        if self._scale > 1 and not norm < torch.inf:
            self._scale /= 2
            return False
        clipped = min(1.0, max_norm / (norm + 1e-6)) if max_norm else 1.0
        if (factor := clipped / self._scale) != 1:
            torch._foreach_mul_(gradients, factor)
        return True


class _SeenRows:
    """The rows of an embedding table that have had a gradient.

    Adam leaves any other row exactly as it is, so it need not hold or visit them.
    """

    def __init__(self, table: Tensor, adam: torch.optim.Adam) -> None:
        self._table, self._adam = table, adam
        self._ids = torch.empty(0, dtype=torch.long, device=table.device)
        self.values = table.detach()[self._ids]
        adam.add_param_group({"params": [self.values]})

    def take_gradient(self) -> None:
        assert self._table.grad is not None
        gradient, self._table.grad = self._table.grad.coalesce(), None
        ids, places = torch.cat([self._ids, gradient.indices()[0]]).unique(return_inverse=True)
        old, touched = places[: len(self._ids)], places[len(self._ids) :]
        self._ids, self.values.data = ids, self._table.detach()[ids]
        blank, state = torch.zeros_like(self.values), self._adam.state[self.values]
        for moment in {"exp_avg", "exp_avg_sq"} & set(state):
            state[moment] = blank.index_copy(0, old, state[moment])
        self.values.grad = blank.index_copy(0, touched, gradient.values())

    def write_back(self) -> None:
        self._table.index_copy_(0, self._ids, self.values)

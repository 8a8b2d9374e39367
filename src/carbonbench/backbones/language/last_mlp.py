"""A causal model's last MLP, run only on the rows that are read. No other row depends on it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from carbonbench.backbones.neural.flops import is_linear, text_config, weight_count
from carbonbench.backbones.neural.pretrained import Pretrained


class LastMlp:
    def __init__(self, backbone: Pretrained) -> None:
        self._backbone = backbone
        self._rows: Tensor | None = None
        self._length = 0
        self.row_flops = 0  # what each row that is read adds
        if backbone.meter.has_formula:  # so it has no experts, whose layers return more than rows
            ending = f".{text_config(backbone.model).num_hidden_layers - 1}.mlp"
            for name, module in backbone.model.named_modules():
                if name.endswith(ending):
                    module.register_forward_pre_hook(self._narrow)
                    module.register_forward_hook(self._widen)
                    self.row_flops = 2 * sum(map(weight_count, filter(is_linear, module.modules())))

    @contextmanager
    def only(self, rows: Iterable[int]) -> Iterator[None]:
        """For a pass over one sequence. The other rows' final states are then meaningless."""
        self._rows = self._backbone.tensor(sorted(set(rows)))
        try:
            yield
        finally:
            self._rows = None

    def _narrow(self, _: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if self._rows is None:
            return None
        self._length = inputs[0].shape[-2]
        return inputs[0].index_select(-2, self._rows), *inputs[1:]

    def _widen(self, _: Any, inputs: Any, output: Tensor) -> Tensor | None:
        if self._rows is None:
            return None
        whole = output.new_zeros(*output.shape[:-2], self._length, output.shape[-1])
        return whole.index_copy(-2, self._rows, output)

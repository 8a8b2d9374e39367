"""What all transformers models share: loading, the device, and billing a pass."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.kernels import use_fastest_linears
from carbonbench.backbones.neural.torch_backbone import TorchBackbone
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.errors import UserError, listed
from carbonbench.metering.ledger import Ledger

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


class Pretrained(TorchBackbone):
    # Weights that it may lack, because they never reach what is read.
    unread_weights: tuple[str, ...] = ("pooler",)
    vouches_for_formula = False

    def __init__(self, spec: BackboneSpec, folder: Path, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(spec, runtime, ledger)
        self.adopt(self._read(folder, spec))
        self.trim_model()
        self.kernel = use_fastest_linears(self.model)
        self.meter = FlopMeter(self.model, self.vouches_for_formula)

    def read_processor(self, folder: Path) -> None:
        """Loads what turns an input into the model's numbers."""
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)

    def token_rule(self) -> str:
        # Not its name, which for a folder is a path: equal vocabularies count equal tokens.
        return f"{type(self.tokenizer).__name__}, {len(self.tokenizer)} tokens"

    def model_class(self, config: Any) -> Any:
        raise NotImplementedError

    def trim_model(self) -> None:
        """Fits the model to its use, before its kernels are chosen."""

    @property
    def takes_any_mask(self) -> bool:
        """Whether it says that it attends by a given mask and given positions."""
        return (
            self.model._supports_attention_backend
            and "position_ids" in inspect.signature(self.model.forward).parameters
        )

    def additive_mask(self, visible: torch.Tensor) -> torch.Tensor:
        """[queries, keys] of booleans, or a batch of them, with the four axes of attention."""
        mask = torch.zeros(visible.shape, dtype=self.dtype, device=self.device)
        mask.masked_fill_(~visible.to(self.device), torch.finfo(self.dtype).min)
        return mask.view(-1, 1, *visible.shape[-2:])

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def describe(self) -> dict[str, Any]:
        return {
            "tokenizer": self.token_rule(),
            "flop_estimator": self.meter.estimator,
            "kernel": self.kernel,
        }

    def _read(self, folder: Path, spec: BackboneSpec) -> Any:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
            self.read_processor(folder)
            # Fused attention cannot cap its scores.
            attention = "eager" if getattr(config, "attn_logit_softcapping", None) else None
            model, report = self.model_class(config).from_pretrained(
                folder,
                dtype=self.dtype,
                attn_implementation=attention,
                output_loading_info=True,
                **LOCAL,
            )
        except (OSError, ValueError, ImportError, SafetensorError) as error:
            again = "Save it again"
            if commit := spec.identity.get("commit"):
                files = " ".join([spec.identity["name"], *spec.files])
                again = f"Run `hf download {files} --revision {commit} --force-download`"
            raise UserError(
                f"'{self.name}' cannot be loaded: {str(error).strip().splitlines()[0]}",
                f"{again}, or choose another model.",
            ) from error
        # Transformers would fill them with random numbers.
        absent = sorted(report["missing_keys"])
        if missing := [key for key in absent if not any(w in key for w in self.unread_weights)]:
            raise UserError(
                f"'{self.name}' lacks the weights {listed(missing, 3)}.",
                "Save the whole model with `save_pretrained`, or choose another.",
            )
        return model

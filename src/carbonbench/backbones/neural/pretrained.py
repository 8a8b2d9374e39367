"""What all transformers models share: loading, and the tensors that a pass is given."""

import inspect
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.files.hub import folder_of
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.kernels import use_fastest_linears
from carbonbench.backbones.neural.torch_backbone import TorchBackbone
from carbonbench.core.errors import UserError, listed

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


class Pretrained(TorchBackbone):
    # Weights that it may lack, because they never reach what is read.
    unread_weights: tuple[str, ...] = ("pooler",)
    vouches_for_formula = False

    def load(self) -> None:
        super().load()
        self.folder = folder_of(self.spec)
        self.adopt(self._read())
        self.trim_model()
        if self.runtime.fast_paths:
            self.patch_model()
            self.kernel = use_fastest_linears(self.model)
        self.meter = FlopMeter(self.model, self.vouches_for_formula, self.runtime.fast_paths)

    def read_processor(self) -> None:
        """Loads what turns an input into the model's numbers."""
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, **LOCAL)

    def token_rule(self) -> str:
        # Not its name, which for a folder is a path: equal vocabularies count equal tokens.
        return f"{type(self.tokenizer).__name__}, {len(self.tokenizer)} tokens"

    def model_class(self, config: Any) -> Any:
        return transformers.AutoModel

    def trim_model(self) -> None:
        """Drops the parts whose outputs are never read."""

    def patch_model(self) -> None:
        """Changes how the rest computes. It is not called with the fast paths off."""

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

    def describe(self) -> Description:
        return super().describe() | {"tokenizer": self.token_rule(), "kernel": self.kernel}

    def _read(self) -> Any:
        folder, spec = self.folder, self.spec
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
            self.read_processor()
            # Fused attention cannot cap its scores.
            attention = "eager" if getattr(config, "attn_logit_softcapping", None) else None
            model, report = self.model_class(config).from_pretrained(
                folder,
                dtype=self.dtype,
                attn_implementation=attention,
                output_loading_info=True,
                **LOCAL,
            )
        except ImportError as error:  # as some tokenizers need sentencepiece
            raise UserError(
                f"'{self.name}' cannot be loaded: {str(error).strip().partition('. ')[0]}.",
                "Install that library, or choose another model.",
            ) from error
        except (OSError, ValueError, SafetensorError) as error:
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

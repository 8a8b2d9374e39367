"""A LoRA adapter that peft saved, as the start of tuning."""

import json
from typing import Any

from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import user_path
from carbonbench.methods.common.tuning import add_peft_adapter

FILES = SETTINGS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Each makes the adapter more than a scaled BA.
_VARIANTS = (
    *("use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "alora_invocation_tokens"),
    *("trainable_token_indices", "layer_replication", "use_bdlora", "arrow_config", "kasa_config"),
)
# Each changes the model's own weights as it starts, and the saved factors fit only those.
_CHANGES_THE_MODEL = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_FIX = "Give a folder that peft's `save_pretrained` wrote for a plain LoRA on this backbone."


def read_files(folder: str) -> dict[str, bytes]:
    try:
        return {name: (user_path(folder) / name).read_bytes() for name in FILES}
    except OSError as error:
        raise UserError(f"The adapter's file '{error.filename}' cannot be read.", _FIX) from None


def read_settings(folder: str) -> dict[str, Any]:
    """Its rank and scale, as `LoraConfig` names them."""
    try:
        saved = json.loads(read_files(folder)[SETTINGS])
        kind, settings = saved["peft_type"], {key: saved[key] for key in ("r", "lora_alpha")}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"'{folder}' holds no LoRA's {SETTINGS}.", _FIX) from None
    variants = [key for key in _VARIANTS if saved.get(key)]
    variants += ["bias"] * (saved.get("bias", "none") != "none") + [kind] * (kind != "LORA")
    if (start := str(saved.get("init_lora_weights")).lower()).startswith(_CHANGES_THE_MODEL):
        variants.append(start)
    if variants:
        raise UserError(f"The adapter in '{folder}' uses {listed(variants)}.", _FIX)
    return settings | {"use_rslora": bool(saved.get("use_rslora"))}


def inject_saved(folder: str, model: Any) -> None:
    from peft import LoraConfig

    factors = _factors(folder, model)
    layers = sorted({name.partition(".lora_")[0] for name in factors})
    add_peft_adapter(LoraConfig(target_modules=layers, **read_settings(folder)), model)
    for name, weight in model.named_parameters():
        if ".lora_" in name:
            saved = factors.get(name.replace(".default.weight", ".weight"))
            if saved is None or saved.shape != weight.shape:
                raise UserError(f"'{folder}' has no factor of the shape of '{name}'.", _FIX)
            weight.data = saved.to(weight.device, copy=True)


def _factors(folder: str, model: Any) -> dict[str, Any]:
    """By their names in `model`. The head of the model that they were trained on is left out."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    from carbonbench.backbones.tuning.adapter_sites import block_layers

    try:
        saved = load(read_files(folder)[WEIGHTS])
    except SafetensorError as error:
        raise UserError(f"The {WEIGHTS} in '{folder}' is damaged ({error}).", _FIX) from None
    places = {f"{layer}.lora_{side}.weight" for layer in block_layers(model) for side in "AB"}
    pretrained, factors = {name for name, _ in model.named_parameters()}, {}
    for key, tensor in saved.items():
        # That model may have held this one under a prefix.
        names = {key.split(".", depth)[-1] for depth in range(key.count(".") + 1)}
        if found := names & places:
            factors[max(found, key=len)] = tensor
        elif names & pretrained or (".lora_" in key and ".pooler." not in key):
            raise UserError(f"The backbone's blocks have no place for '{key}' of '{folder}'.", _FIX)
    if not factors:
        raise UserError(f"The {WEIGHTS} in '{folder}' holds no LoRA factors.", _FIX)
    return factors

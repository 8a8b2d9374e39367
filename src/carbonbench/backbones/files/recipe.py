"""How an encoder turns a text into one vector, as its sentence-transformers files declare."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carbonbench.backbones.files.model_files import read_json
from carbonbench.core.errors import UserError

# Older models have one flag a mode. Several modes are joined in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Recipe:
    """The defaults suit a model that declares nothing."""

    prefix: str = ""
    lower_case: bool = False
    max_tokens: int | None = None
    pooling: tuple[str, ...] = ("mean",)
    pool_prefix: bool = True
    layers: tuple[tuple[str, str], ...] = ()  # after pooling: (Dense or Normalize, its folder)


def read_recipe(folder: Path) -> Recipe:
    if not (folder / "modules.json").exists():
        return Recipe()
    modules = [
        (module["type"].rpartition(".")[2], module["path"])
        for module in read_json(folder / "modules.json", list)
        if not module["type"].endswith(".Dropout")
    ]
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise UserError(
            f"The model's modules are {', '.join(kinds)}.",
            "Choose one made of a Transformer, a Pooling, and Dense or Normalize layers only.",
        )
    pooling = read_json(folder / modules[1][1] / "config.json")
    inputs = _optional(folder, "sentence_*_config.json")
    model = _optional(folder, "config_sentence_transformers.json")
    return Recipe(
        prefix=(model.get("prompts") or {}).get(model.get("default_prompt_name")) or "",
        lower_case=inputs.get("do_lower_case", False),
        max_tokens=inputs.get("max_seq_length"),
        pooling=_pooling_modes(pooling),
        pool_prefix=pooling.get("include_prompt", True),
        layers=tuple(modules[2:]),
    )


def _optional(folder: Path, pattern: str) -> dict[str, Any]:
    paths = sorted(folder.glob(pattern))
    return read_json(paths[0]) if paths else {}


def _pooling_modes(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)]
    declared = config.get("pooling_mode") or flagged or "mean"
    modes = (declared,) if isinstance(declared, str) else tuple(declared)
    if unknown := set(modes) - set(_POOLING_FLAGS):
        raise UserError(
            f"The model pools its tokens by '{min(unknown)}'.",
            f"Choose one that uses {', '.join(_POOLING_FLAGS)}.",
        )
    return modes

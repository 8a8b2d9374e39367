"""What counting FLOPs adds to a pass of a model with no formula, beside torch's own counter.

The models are tiny and random, since the less arithmetic there is, the more counting shows.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModel, logging

from carbonbench.backbones.neural.flops import FlopMeter

MOST = 1.15
REPEATS, TOKENS = 30, 64
SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4, "vocab_size": 100}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
MODELS = {
    "llama": {},  # which has a formula
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "qwen3_5_text": {
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 32),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 4),
    },
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
}


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def under_torchs_counter(work: Callable[[], Any]) -> None:
    with FlopCounterMode(display=False):
        work()


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    logging.set_verbosity_error()
    ids, worst = torch.arange(TOKENS)[None], 0.0
    print("| Model | Estimator | Uncounted | Counted | By torch's counter |\n" + "| --- " * 5 + "|")
    for name, own in MODELS.items():
        config = AutoConfig.for_model(name, **SIZES, **own)
        bare, counted = (
            AutoModel.from_config(config).eval().requires_grad_(False) for _ in range(2)
        )
        counted.load_state_dict(bare.state_dict())
        meter, plain = FlopMeter(counted), partial(bare, ids)
        works = plain, partial(counted, ids), partial(under_torchs_counter, plain)
        alone, ours, theirs = np.min([[*map(seconds, works)] for _ in range(REPEATS)], axis=0)
        worst = max(worst, ours / alone)
        ratios = f"{ours / alone:.2f}x | {theirs / alone:.1f}x"
        print(f"| `{name}` | {meter.estimator} | {1000 * alone:.1f} ms | {ratios} |")
    if worst > MOST:
        sys.exit(f"Counting takes a pass to {worst:.2f} times as long, and may to {MOST}.")


if __name__ == "__main__":
    main()

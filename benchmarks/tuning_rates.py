"""Chooses each tuning method's default rate, on dev episodes and by the queries' loss.

From the present default it walks the grid 1, 3, 10, ... until both neighbours are worse.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
from dev_tasks import Seen, dev_task, predict
from in_process import ENCODER, LANGUAGE_MODEL, prepared
from scipy.special import log_softmax

from carbonbench.backbones.tuning.heads import ClassMeans
from carbonbench.methods.registry import find_reference, load_method

METHODS = ["lora", "finetune", "adapter", "ia3", "bitfit"]
GRID = [float(f"{digit}e{power}") for power in range(-6, 1) for digit in (1, 3)]
# At C = 1 a logistic head is so unsure that its loss would fall while its accuracy did too.
CONFIDENT_C = 100.0
SMALL_SIDE = 112  # an image model reads a quarter of its usual pixels, to save time


class Case(NamedTuple):
    backbone: str
    dataset: dict[str, Any]
    episodes: int
    ways: int
    shots: int
    queries: int


BANKING, VEGETABLES = {"path": "banking77"}, {"path": "grocery_store", "domains": ["Vegetables"]}
CASES = {
    "text_encoder": Case(ENCODER, BANKING, 8, ways=5, shots=2, queries=5),
    "causal_lm": Case(LANGUAGE_MODEL, BANKING, 3, ways=3, shots=2, queries=5),
    "seq2seq_lm": Case("google/flan-t5-small", BANKING, 2, ways=3, shots=2, queries=5),
    "conv4": Case("conv4", {"path": "omniglot"}, 2, ways=5, shots=2, queries=3),
    "image_encoder": Case("facebook/dinov2-small", VEGETABLES, 2, ways=3, shots=2, queries=3),
    "pretrained_convolutional": Case("microsoft/resnet-50", VEGETABLES, 3, 3, shots=2, queries=4),
    "audio_encoder": Case("facebook/wav2vec2-base-960h", {"path": "fsdd"}, 3, 3, 2, queries=4),
}


def query_loss(method: Any, episodes: list[Seen], **knobs: Any) -> float:
    """The cross-entropy over each episode's classes. It is printed with the accuracy."""
    is_setfit = "C" in method.Knobs.model_fields
    method.knobs = method.Knobs(**knobs, **({"C": CONFIDENT_C} if is_setfit else {}))
    gives_cosines = hasattr(method.backbone, "embed") and not is_setfit
    scores = np.concatenate([predict(method, e.support, e.queries).scores for e in episodes])
    truth = np.concatenate([episode.truth for episode in episodes])
    logits = scores * (ClassMeans.LOSS_SCALE if gives_cosines else 1)
    loss = -log_softmax(logits, axis=1)[range(len(truth)), truth].mean()
    accuracy = (scores.argmax(1) == truth).mean()
    print(f"  {knobs}: loss {loss:.3f}, accuracy {accuracy:.3f}", flush=True)
    return np.nan_to_num(loss, nan=np.inf)


def best_rate(method: Any, episodes: list[Seen]) -> float:
    default = method.knobs.lr or method.default_rate()
    best, losses = int(np.abs(np.log(np.divide(GRID, default))).argmin()), {}
    while untried := [at for at in (best, best - 1, best + 1) if at not in losses]:
        for at in untried:
            on_grid = 0 <= at < len(GRID)
            losses[at] = query_loss(method, episodes, lr=GRID[at]) if on_grid else np.inf
        best = min(losses, key=losses.__getitem__)
    return GRID[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=CASES)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="setfit is one too")
    parser.add_argument("--backbone", help="another of that kind")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    given = {"backbone": arguments.backbone, "episodes": arguments.episodes}
    case = CASES[arguments.kind]._replace(**{key: v for key, v in given.items() if v})
    shape = {"ways": case.ways, "shots": case.shots, "queries": case.queries}
    episodes = dev_task(case.dataset, case.episodes, **shape)
    print(case)
    for name in arguments.methods:
        method = prepared(load_method(find_reference(name)).cls, case.backbone, arguments.threads)
        if arguments.kind == "image_encoder" and not arguments.backbone:
            method.backbone.processor.size.shortest_edge = SMALL_SIDE * 8 // 7
            method.backbone.processor.crop_size.height = SMALL_SIDE
            method.backbone.processor.crop_size.width = SMALL_SIDE
        if arguments.kind == "pretrained_convolutional" and not arguments.backbone:
            method.backbone.processor.size.shortest_edge = SMALL_SIDE
        print(name)
        chosen = best_rate(method, episodes)
        if name in (arguments.methods[0], "setfit"):
            query_loss(method, episodes, steps=0)
        print(f"  best: {chosen:g}", flush=True)


if __name__ == "__main__":
    main()

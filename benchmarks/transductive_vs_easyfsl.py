"""TIM, PT-MAP and LaplacianShot beside easyfsl's, on the same features and with the same settings.

The episodes are 5-way, with 15 queries a class and by turns 1 and 5 shots, from 20 rows of each of
Banking77's dev classes. Both sides look MiniLM's vectors up, and run on one thread. It exits with 1
if more than 1 prediction in 200 differs, or if one of ours is the slower.
"""

import argparse
import math
import sys
from collections.abc import Callable
from itertools import groupby, islice
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import torch
from agreement_easyfsl import peer
from in_process import ENCODER, dev_pool, prepared, run
from threadpoolctl import threadpool_limits

from carbonbench import built_in
from carbonbench.core.episode import Episode
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.runtime.predict import unit_length

ROWS_A_CLASS, LEAST_AGREEMENT = 20, 0.995
Embed = Callable[..., np.ndarray]


class Transported(peer.PTMAP):
    """easyfsl's transport alone. Its own transform drops negative features, and does not centre."""

    def compute_features(self, features: torch.Tensor) -> torch.Tensor:
        return features


class Case(NamedTuple):
    title: str
    method: str
    theirs: Any
    knobs: dict[str, bool] | None = None
    after_relu: bool = False
    share: float = 1.0  # of the episodes, as easyfsl's PT-MAP takes a third of a second for each


CASES = [
    Case(
        "TIM",
        "tim",
        peer.TIM(fine_tuning_lr=1e-3, temperature=15.0, cross_entropy_weight=0.1),
    ),
    Case("LaplacianShot", "laplacian_shot", peer.LaplacianShot()),
    Case("PT-MAP", "pt_map", Transported(), share=0.2),
    Case("PT-MAP, easyfsl's transform", "pt_map", peer.PTMAP(), {"normalise": False}, True, 0.05),
]


def drawn(count: int) -> list[Episode]:
    by_class = groupby(sorted(dev_pool(), key=lambda item: item.label), lambda item: item.label)
    classes = ([*islice(items, ROWS_A_CLASS)] for _, items in by_class)
    pool = [item for items in classes if len(items) == ROWS_A_CLASS for item in items]
    samplers = [Sampler(pool, Sampling(shots=shots, queries=15), 0) for shots in (1, 5)]
    return [samplers[index % 2].draw(index) for index in range(count)]


def peer_labels(case: Case, ours: Any, episode: Episode) -> list[int]:
    support, queries = episode.as_seen()
    rows = ours.backbone.embed([*support.inputs, *queries.inputs])
    rows = ours.transformed(rows) if isinstance(case.theirs, Transported) else rows
    known, asked = torch.from_numpy(rows).split([len(support.inputs), len(queries.inputs)])
    with torch.no_grad():
        case.theirs.process_support_set(known, torch.tensor(support.labels))
        return case.theirs(asked).argmax(1).tolist()


def looking_up(texts: list[str], vectors: np.ndarray) -> Embed:
    places = {text: at for at, text in enumerate(texts)}
    return lambda inputs, unit=True: vectors[[places[text] for text in inputs]]


def compare(case: Case, embed: Embed, episodes: list[Episode]) -> bool:
    ours: Any = prepared(built_in(case.method), "identity", **case.knobs or {})
    ours.backbone.embed, ours.backbone.begin_episode = embed, lambda _: None
    sides = [lambda e: run(ours, e).labels, lambda e: peer_labels(case, ours, e)]
    labels, seconds = [], []
    for side in sides:
        side(episodes[0])
        start = process_time()
        labels.append(np.array([side(episode) for episode in episodes]))
        seconds.append(process_time() - start)
    truth, same = [episode.truth for episode in episodes], (labels[0] == labels[1]).mean()
    cells = [case.title, len(episodes), f"{same:.2%}"]
    cells += [", ".join(f"{(own == truth).mean():.4f}" for own in labels)]
    cells += [", ".join(f"{own:.2f}" for own in seconds), f"{seconds[1] / seconds[0]:.1f}x"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return same >= LEAST_AGREEMENT and seconds[0] <= seconds[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--in-full", action="store_true", help="PT-MAP on every episode too")
    options = parser.parse_args()
    episodes = drawn(options.episodes)
    texts = sorted({row.input for episode in episodes for row in episode.support + episode.queries})
    vectors = prepared(built_in("simpleshot"), ENCODER).backbone.embed(texts)
    print(
        "| Method | Episodes | Same predictions | Accuracy: ours, easyfsl | CPU-seconds | Speed |"
    )
    print("| --- " * 6 + "|")
    held = []
    with threadpool_limits(1):
        for case in CASES:
            features = unit_length(np.maximum(vectors, 0)) if case.after_relu else vectors
            some = (
                episodes if options.in_full else episodes[: math.ceil(case.share * len(episodes))]
            )
            held.append(compare(case, looking_up(texts, features), some))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())

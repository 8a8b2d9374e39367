"""Real models with the fast paths on and off: how far their scores differ, and what each costs."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from in_process import ENCODER, LANGUAGE_MODEL, dev_episodes, run

from carbonbench import built_in
from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.core.episode import Episode
from carbonbench.core.store import Store
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context

TOLERANCE = 1e-3
# The method, its backbone and knobs, and its episodes' number and shape.
CASES = [
    ("simpleshot", ENCODER, {}, 5, {"shots": 5, "queries": 5}),
    ("lora", ENCODER, {"steps": 4}, 1, {"shots": 5, "queries": 5}),
    ("icl", LANGUAGE_MODEL, {}, 1, {"shots": 1, "queries": 2}),
]


def measured(
    name: str, backbone: str, knobs: dict[str, int], episodes: list[Episode], fast_paths: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and the CPU seconds, tokens and FLOPs. The first episode only warms it up."""
    with TemporaryDirectory() as folder:
        spec = registry.resolve(backbone, Store(Path(folder)))
    registry.fetch(spec)
    cls, ledger = built_in(name), Ledger()
    method = cls()
    method.knobs = cls.Knobs(**knobs)
    method.backbone = registry.load(spec, Runtime(fast_paths=fast_paths), ledger)
    method.context = Context(FAMILIES["classification"], "cpu", ledger)
    method.setup()
    scores, costs = [], []
    for episode in episodes:
        start = time.process_time()
        scores.append(run(method, episode).scores)
        seconds, billed = time.process_time() - start, ledger.read()
        counts = (billed[f"{cost}_adapt"] + billed[f"{cost}_infer"] for cost in ("tokens", "flops"))
        costs.append([seconds, *counts])
    return np.concatenate(scores[1:]), np.sum(costs[1:], axis=0)


def main() -> int:
    gaps = []
    for name, backbone, knobs, count, shape in CASES:
        warm_up = dev_episodes(1, ways=2, shots=1, queries=1)
        episodes = warm_up + dev_episodes(count, ways=5, **shape)
        on, off = (measured(name, backbone, knobs, episodes, fast) for fast in (True, False))
        gaps.append(np.abs(on[0] - off[0]).max())
        same = (on[0].argmax(1) == off[0].argmax(1)).sum()
        seconds, tokens, flops = off[1] / on[1]
        print(
            f"{name} on {backbone}: scores differ by {gaps[-1]:.0e}, and {same} of {len(on[0])} "
            f"predictions agree. Off takes {seconds:.1f}x the time ({off[1][0]:.1f} s against "
            f"{on[1][0]:.1f} s), {tokens:.1f}x the tokens and {flops:.2f}x the FLOPs."
        )
    return int(max(gaps) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())

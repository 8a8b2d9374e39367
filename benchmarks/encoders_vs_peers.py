"""Times three paths on MiniLM beside their peers, on the same episodes, in fp32, on equal threads.

Each episode is 5-way 5-shot with 25 queries, and new to both sides. Loading, and a peer's set-up
for an episode, are left out. Exits with 1 if outputs differ, or a ratio is under its floor.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from in_process import ENCODER, dev_episodes, prepared, run
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from torch.nn import functional

from carbonbench.backbones.tuning.heads import ClassMeans
from carbonbench.core.episode import Episode
from carbonbench.methods.lora import Lora
from carbonbench.methods.setfit import SetFit, draw_pairs
from carbonbench.methods.simpleshot import SimpleShot

Work = Callable[[], Any]
# For each episode: our work, and the peer's under each of its settings.
Contest = Iterator[tuple[Work, dict[str, Work]]]


def embedding(episodes: list[Episode], threads: int) -> Contest:
    """The support and then the queries, as a method meets them."""
    backbone = prepared(SimpleShot, ENCODER, threads).backbone
    peer = SentenceTransformer(backbone.model.name_or_path, device="cpu")
    encoders = {f"batches of {n}": partial(peer.encode, batch_size=n) for n in (4, 8, 16, 32)}

    def both(embed: Any, episode: Episode) -> Work:
        return lambda: np.concatenate([embed(side.inputs) for side in episode.as_seen()])

    for episode in episodes:
        yield both(backbone.embed, episode), {k: both(f, episode) for k, f in encoders.items()}


def lora(episodes: list[Episode], threads: int) -> Contest:
    """The same layers, first weights, head and Adam steps, with no dropout."""
    method = prepared(Lora, ENCODER, threads, rank=8, steps=8, lr=3e-4)
    folder = method.backbone.model.name_or_path
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=8, target_modules="all-linear")).eval()
    factors = [weight for weight in model.parameters() if weight.requires_grad]

    def embed(batch: Any) -> torch.Tensor:
        states = model(**batch).last_hidden_state
        return functional.normalize((states * batch["attention_mask"][..., None]).sum(1))

    def padded_loop(episode: Episode) -> Any:
        support, queries = episode.as_seen()
        batch, asked = (
            tokenizer(side.inputs, padding=True, return_tensors="pt") for side in (support, queries)
        )
        labels, features = torch.tensor(support.labels), embed(batch)
        sums = functional.one_hot(labels).T.float() @ features.detach()
        head = functional.normalize(sums).requires_grad_()
        adam = torch.optim.Adam([*factors, head], method.knobs.lr, fused=True)
        for step in range(method.knobs.steps):
            cosines = (embed(batch) if step else features) @ functional.normalize(head).T
            functional.cross_entropy(ClassMeans.LOSS_SCALE * cosines, labels).backward()
            adam.step()
            adam.zero_grad()
        with torch.no_grad():
            return (embed(asked) @ functional.normalize(head).T).numpy()

    for episode in episodes:
        method.tuner.draw(method.initialise, episode.index)
        for theirs, ours in zip(factors, method.tuner.copy_of_weights(), strict=True):
            theirs.data = ours
        yield partial(scores, method, episode), {"one padded batch": partial(padded_loop, episode)}


def setfit(episodes: list[Episode], threads: int) -> Contest:
    """The same pairs in the same order, 16 a step, with no dropout."""
    from setfit_peer import SetFitPackage

    steps, batch, rate = 8, 16, 2e-5
    method = prepared(SetFit, ENCODER, threads, steps=steps, batch=batch, lr=rate)
    package = SetFitPackage(method.backbone.model.name_or_path)
    for episode in episodes:
        support, queries = episode.as_seen()
        pairs = list(islice(draw_pairs(support.labels, episode.index), steps * batch))
        settings = {"batch_size": batch, "body_learning_rate": rate}
        theirs = package.episode(support, queries.inputs, pairs, **settings)
        yield partial(scores, method, episode), {"its Trainer": theirs}


def scores(method: Any, episode: Episode) -> Any:
    return run(method, episode).scores


class Path(NamedTuple):
    contest: Callable[[list[Episode], int], Contest]
    peer: str
    episodes: int
    floor: float
    tolerance: float


PATHS = {
    "embedding": Path(embedding, "sentence-transformers", 20, floor=1.2, tolerance=1e-5),
    "lora": Path(lora, "a padded peft loop", 5, floor=1.5, tolerance=1e-3),
    "setfit": Path(setfit, "the setfit package", 4, floor=1.5, tolerance=5e-3),
}


def compare(name: str, path: Path, episodes: list[Episode], threads: int, clock: Any) -> bool:
    """The first episode warms both up. The peer is taken at its best setting."""

    def timed(work: Work) -> tuple[float, Any]:
        start, result = clock(), work()
        return clock() - start, result

    ours, theirs, gaps = [], {}, []
    for work, peers in path.contest(episodes, threads):
        seconds, expected = timed(work)
        ours.append(seconds)
        for setting, peer in peers.items():
            seconds, result = timed(peer)
            theirs.setdefault(setting, []).append(seconds)
            gaps.append(np.abs(result - np.array(expected)).max())
    best = min(theirs, key=lambda setting: median(theirs[setting][1:]))
    ratios, gap = np.divide(theirs[best], ours)[1:], np.max(gaps)
    print(
        f"| {name} | {path.peer}, {best} | {median(theirs[best][1:]):.3f} s "
        f"| {median(ours[1:]):.3f} s | {median(ratios):.2f} ({min(ratios):.2f} to "
        f"{max(ratios):.2f}) | {path.floor} | {gap:.0e} |",
        flush=True,
    )
    return median(ratios) >= path.floor and gap <= path.tolerance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on one thread")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    episodes = dev_episodes(21, ways=5, shots=5, queries=5)
    print("| Path | Peer | Its median | Ours | Ratio (range) | Floor | Outputs differ by |")
    print("| --- " * 7 + "|")
    passed = [
        compare(name, path, episodes[: path.episodes + 1], arguments.threads, clock)
        for name, path in PATHS.items()
        if name in arguments.paths
    ]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())

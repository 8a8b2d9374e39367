"""Scores of the metric methods beside easyfsl's, on the same features. Exits 1 if they differ."""

import sys
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import torch
from in_process import dev_episodes, dev_pool, prepared, run

from carbonbench.core.episode import Episode
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.protonet import ProtoNet
from carbonbench.methods.simpleshot import SimpleShot

# Its image models need torchvision, which is bound to one build of torch. None of them runs here.
_STAND_INS = {f"torchvision{name}": MagicMock() for name in ("", ".models", ".models.resnet")}
with patch.dict(sys.modules, _STAND_INS):
    import easyfsl.methods as peer

# Unlike MiniLM's sentence embeddings, its vectors have no unit length of their own.
BACKBONE = "distilbert/distilbert-base-uncased"
TOLERANCE = 1e-5


def features(method: Any, episode: Episode, unit: bool) -> list[torch.Tensor]:
    sides = (side.inputs for side in episode.as_seen())
    return [torch.from_numpy(method.backbone.embed(inputs, unit)) for inputs in sides]


def peer_scores(classifier: Any, episode: Episode, support: Any, queries: Any) -> np.ndarray:
    classifier.process_support_set(support, torch.tensor(episode.as_seen()[0].labels))
    return classifier(queries).numpy()


def simpleshot_gap(method: Any, episode: Episode) -> float:
    knobs = method.knobs
    support, queries = features(method, episode, knobs.normalise)
    centre = support.mean(0) if knobs.centre == "support" else None
    if knobs.transductive:
        centre = torch.cat([support, queries]).mean(0)
    length = 2 if knobs.normalise else None
    classifier = peer.SimpleShot(feature_centering=centre, feature_normalization=length)
    expected = peer_scores(classifier, episode, support, queries)
    return abs(run(method, episode).scores - expected).max()


def protonet_gap(episode: Episode) -> float:
    """On a network that has learned from dev. easyfsl's distances are plain."""
    method: Any = prepared(ProtoNet, BACKBONE, meta_train={"episodes": 20, "lr": 0.01})
    dev = Dev(
        dev_pool(), str, "classification", 0, sampling=Sampling(shots=1, queries=2), episodes=20
    )
    method.load_artefact(method.prepare(dev))
    network = method.network
    support, queries = (
        network.embed(network.batch(network.read(side.inputs))) for side in episode.as_seen()
    )
    expected = -(peer_scores(peer.PrototypicalNetworks(), episode, support, queries) ** 2)
    return abs(run(method, episode).scores - expected).max() / abs(expected).max()


def main() -> None:
    episodes = dev_episodes(2, ways=5, shots=3, queries=3)
    method, gaps = prepared(SimpleShot, BACKBONE), {}
    for normalise in (True, False):
        for centring in ({}, {"centre": "support"}, {"transductive": True}):
            method.knobs = SimpleShot.Knobs(normalise=normalise, **centring)
            gaps[f"simpleshot {method.knobs}"] = max(simpleshot_gap(method, e) for e in episodes)
    gaps["protonet, as a share of the largest"] = protonet_gap(episodes[0])
    for name, gap in gaps.items():
        print(f"{name}: scores differ by at most {gap:.1e}")
    sys.exit(int(max(gaps.values()) > TOLERANCE))


if __name__ == "__main__":
    main()

"""Chooses the regularisers' default weights and whitening's damping, on dev and by accuracy.

The queries' loss would not do, since a regulariser moves confidence whether or not it helps.
Where no value gains noticeably, the default is the strongest that does no noticeable harm.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
from dev_tasks import Seen, dev_task, predict
from in_process import ENCODER, prepared

from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.lora import Lora
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.simpleshot import SimpleShot

SHAPE = {"ways": 5, "shots": 1, "queries": 10, "unlabelled": 10}
BANKING, DIGITS = {"banking77": ENCODER}, {"digits": "identity"}  # each with its backbone
REGULARISERS = ("entropy", "consistency", "squared_output")
NOTICEABLE = 0.003  # of accuracy


class Search(NamedTuple):
    method: Any
    fixed: dict[str, Any]
    knob: str
    values: tuple[float, ...]


def weights(method: Any, names: tuple[str, ...], values: tuple[float, ...]) -> list[Search]:
    return [Search(method, {"regulariser": name}, "unlabelled_weight", values) for name in names]


WIDE = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
FROZEN = [
    Search(SimpleShot, {"whiten": "unlabelled"}, "damping", WIDE),
    *weights(LinearProbe, REGULARISERS, WIDE),
    *weights(Ridge, REGULARISERS[1:], WIDE),
]
SHORT = {"steps": 4, "unlabelled_batch": 8}  # to save time
TUNED = weights(Lora, REGULARISERS, (0.01, 0.1, 1.0))


def embed_each_text_once(backbone: Any) -> None:
    embed, known = backbone.embed, {}

    def remembering(texts: list[str], unit: bool = True) -> np.ndarray:
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, embed(new), strict=True))
        return np.array([known[text] for text in texts])

    backbone.embed = remembering


def accuracies(method: Any, episodes: list[Seen], **knobs: Any) -> np.ndarray:
    method.knobs = method.Knobs(**knobs, **(SHORT if isinstance(method, Lora) else {}))
    right = (np.equal(predict(method, e.support, e.queries).labels, e.truth) for e in episodes)
    return np.array([own.mean() for own in right])


def choose(searches: list[Search], data: dict[str, str], count: int) -> None:
    """Prints each value's gain over the method's defaults on each data set, with its s.e."""
    cases = []
    for name, backbone in data.items():
        first = prepared(searches[0].method, backbone)
        if backbone == ENCODER and searches is FROZEN:
            embed_each_text_once(first.backbone)
        cases.append((first, dev_task({"path": name}, count, **SHAPE)))
    for search in searches:
        methods = []
        for first, episodes in cases:
            vars(method := search.method()).update(vars(first))
            methods.append((method, episodes, accuracies(method, episodes)))
        plain = [f"{control.mean():.3f}" for *_, control in methods]
        print(search.method.__name__, search.fixed, dict(zip(data, plain, strict=True)))
        means = {}
        for value in search.values:
            knobs = search.fixed | {search.knob: value}
            gains = [accuracies(method, own, **knobs) - c for method, own, c in methods]
            means[value] = np.mean(gains)
            shown = (f"{g.mean():+.4f} ({g.std(ddof=1) / len(g) ** 0.5:.4f})" for g in gains)
            print(f"  {search.knob} {value:<5g}", *shown, sep="  ", flush=True)
        best = max(means, key=means.__getitem__)
        if means[best] < NOTICEABLE:
            harmless = [value for value in means if means[value] > -NOTICEABLE] or [best]
            best = min(harmless) if search.knob == "damping" else max(harmless)
        print(f"  chosen: {best:g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["frozen", "tuned"])
    if parser.parse_args().kind == "frozen":
        choose(FROZEN, BANKING | DIGITS, 100)
    else:
        choose(TUNED, BANKING, 12)


if __name__ == "__main__":
    main()

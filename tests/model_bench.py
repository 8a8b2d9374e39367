"""Runs a method on a backbone as the harness does, in the test's own process."""

import copy
import tempfile
from dataclasses import replace
from pathlib import Path

from tiny_media import inputs_for

from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.core import artefacts
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.store import Store
from carbonbench.core.types import Queries, Support
from carbonbench.data.items import Item
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context, DevUse
from carbonbench.study.training import dev_sampling

SUPPORT = Support(
    inputs=[
        "When will my new card arrive?",
        "It has been a week since I ordered it, and I still have no card.",
        "I lost my card.",
        "I think that someone has stolen my wallet.",
        "What is the exchange rate for euros?",
        "Where can I see your rates?",
    ],
    labels=[0, 0, 1, 1, 2, 2],
    classes=["card_arrival", "lost_card", "exchange_rate"],
)
QUERIES = [
    "My card has not arrived yet.",
    "Help, I have lost my card and my wallet on the way to the house!",
    "Which exchange rate do you use?",
]


def load(name, **runtime):
    with tempfile.TemporaryDirectory() as folder:
        spec = registry.resolve(str(name), Store(Path(folder)))
    registry.fetch(spec)
    backbone = registry.load(spec, Runtime(**runtime), Ledger())
    # A random model was trained on no template, so a test that gives it one means it to be used.
    if isinstance(name, Path) and "chat" in getattr(backbone, "formats", ()):
        backbone.use_format("chat")
    return backbone


def prepare(method_class, backbone, **knobs):
    device = backbone.runtime.device if hasattr(backbone, "runtime") else "cpu"
    method = method_class()
    method.knobs, method.backbone = method_class.Knobs(**knobs), backbone
    method.context = Context(FAMILIES["classification"], device, backbone.ledger)
    method.setup()
    return method


def prepare_on(method, examples, family="classification", sampling=None, seed=0, checkpoints=None):
    """The artefact that a method, already set up, would store with these examples as dev.

    `sampling` is the task's. For `decision`, label the examples by class.
    """
    by_class = family in ("classification", "decision")
    items = [
        Item(str(row), (row,), examples.classes[label], "", row)
        if by_class
        else Item(str(row), (row,), "", "", row, tuple(label) if type(label) is list else label)
        for row, label in enumerate(examples.labels)
    ]
    use = method.dev_use(method.knobs) or DevUse()
    dev = Dev(
        items,
        lambda given: examples.inputs[given[0]],
        family,
        seed,
        sampling=dev_sampling(use, sampling or Sampling()),
        episodes=use.episodes,
        bounds=examples.range,
        checkpoints=checkpoints,
    )
    seed_global_generators(dev.seed)
    return artefacts.decode(artefacts.encode(method.prepare(dev)))


def run(method, support=SUPPORT, queries=QUERIES, seed=0):
    """One episode's predictions. Its costs are left in the backbone's ledger."""
    method, ledger = copy.copy(method), method.backbone.ledger
    ledger.reset()
    with ledger.phase("adapt"):
        method.backbone.begin_episode(support)
        state = method.adapt(support, seed)
    with ledger.phase("infer"):
        return method.evaluate(Queries(list(queries)), state, seed)


def episode(modality):
    """SUPPORT's labels on inputs of this modality, and three queries."""
    inputs = inputs_for(modality, SUPPORT.inputs + QUERIES)
    return replace(SUPPORT, inputs=inputs[:6]), inputs[6:]


def cost(backbone, name):
    costs = backbone.ledger.read()
    parts = costs[f"{name}_adapt"], costs[f"{name}_infer"]
    return None if None in parts else sum(parts)

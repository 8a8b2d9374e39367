"""What the benchmarks share: Banking77 dev episodes, and a method run outside the workflow."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from carbonbench import Method, Predictions
from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.core.episode import Episode
from carbonbench.core.store import Store
from carbonbench.data.items import Item
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"


def dev_pool() -> list[Item]:
    """The rows that are both in the default dev split and in the makers' training file."""
    examples = load(Dataset(path="banking77")).examples
    training = {example.input for example in examples if example.part == "train"}
    return [item for item in Splitter(Split()).pools(examples)["dev"] if item.input in training]


def dev_episodes(count: int, **sampling: Any) -> list[Episode]:
    sampler = Sampler(dev_pool(), Sampling(**sampling), seed=0)
    return [sampler.draw(index) for index in range(count)]


def prepared(method_class: type[Method], backbone: str, threads: int = 1, **knobs: Any) -> Method:
    with TemporaryDirectory() as folder:
        spec = registry.resolve(backbone, Store(Path(folder)))
    registry.fetch(spec)
    ledger = Ledger()
    method = method_class()
    method.knobs = method_class.Knobs(**knobs)
    method.backbone = registry.load(spec, Runtime(threads=threads), ledger)
    method.context = Context(FAMILIES["classification"], "cpu", ledger)
    method.setup()
    return method


def run(method: Method, episode: Episode) -> Predictions:
    """Its costs are left in the backbone's ledger."""
    support, queries = episode.as_seen()
    ledger = method.backbone.ledger
    ledger.reset()
    with ledger.phase("adapt"):
        method.backbone.begin_episode(support)
        state = method.adapt(support, episode.index)
    with ledger.phase("infer"):
        return method.evaluate(queries, state, episode.index)

"""Dev episodes of any data set as a method sees them, and a method run on one."""

from dataclasses import replace
from typing import Any, NamedTuple

from carbonbench import Method, Predictions
from carbonbench.core import media
from carbonbench.core.inputs import Media
from carbonbench.core.types import Queries, Support
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling


class Seen(NamedTuple):
    support: Support
    queries: list[Any]
    truth: list[Any]


def dev_task(dataset: dict[str, Any], count: int, **sampling: Any) -> list[Seen]:
    data = load(Dataset(**dataset))
    pool = Splitter(Split(), "in_domain", data.family).pools(data.examples, ())["dev"]
    sampler = Sampler(pool, Sampling(small_classes="skip", **sampling), 0, data.family)

    def decoded(inputs: list[Any]) -> list[Any]:
        return [media.as_seen(x, data.read(x)) if isinstance(x, Media) else x for x in inputs]

    episodes = []
    for episode in map(sampler.draw, range(count)):
        support, queries = episode.as_seen()
        support = replace(support, inputs=decoded(support.inputs), range=data.range)
        episodes.append(Seen(support, decoded(queries.inputs), episode.truth))
    return episodes


def predict(method: Method, support: Support, queries: list[Any]) -> Predictions:
    """Its costs are left in the backbone's ledger."""
    ledger = method.backbone.ledger
    ledger.reset()
    with ledger.phase("adapt"):
        method.backbone.begin_episode(support)
        state = method.adapt(support, 0)
    with ledger.phase("infer"):
        return method.evaluate(Queries(queries), state, 0)

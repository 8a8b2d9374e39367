"""What the methods that retrieve share. Their `Knobs` is a subclass of `Request`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from carbonbench.core.plugins import Plugin, forgetting_modules, load_plugin
from carbonbench.core.types import Queries, Support
from carbonbench.methods.base import BackboneT, Method, StateT
from carbonbench.retrieval.retrieved import Retrieved, Vectors
from carbonbench.retrieval.selectors import Selector
from carbonbench.retrieval.settings import SELECTORS, Request


class RetrievingMethod(Method[BackboneT, StateT]):
    """Has the retrieval knobs, and a memory to search by them."""

    version = 1
    # Whether, on a language model, it can use examples of classes that it is not asked about.
    shows_other_classes: ClassVar[bool] = False
    # With a labelled memory, it is the control that tunes on the extra labels.
    tunes_on_retrieved: ClassVar[bool] = False

    class Knobs(Request):
        pass

    @classmethod
    def is_transductive(cls, knobs: Any) -> bool:
        return super().is_transductive(knobs) or waits_for_queries(knobs)

    @classmethod
    def resources(cls, knobs: Any) -> Mapping[str, str | bytes]:
        plugin = own_selector(knobs)
        return {**super().resources(knobs), **({"selector": plugin.code} if plugin else {})}

    @classmethod
    def retrieves_when_tuned(cls, knobs: Any) -> bool:
        """Its backbone then no longer gives the index's vectors, so the memory loads its own."""
        return "trainable" in cls.needs

    def retrieve(
        self,
        support: Support,
        seed: int,
        queries: Queries | None = None,
        support_vectors: Vectors = None,
        query_vectors: Vectors = None,
    ) -> Retrieved:
        """What the knobs ask for."""
        if not self.knobs.retrieved:
            return Retrieved()
        if (memory := self.context.memory) is None:
            return self._further_draws(support)
        return memory.retrieve(support, self.knobs, seed, queries, support_vectors, query_vectors)

    def _further_draws(self, support: Support) -> Retrieved:
        """What a simulated task offers in a memory's place."""
        more, size = support.with_further(count := self.knobs.retrieved), len(support.inputs)
        self.context.note(retrieved=count, pool=count, extra_labels=count)
        return Retrieved(more.inputs[size:], more.labels[size:])


def waits_for_queries(knobs: Request) -> bool:
    return bool(knobs.retrieved) and knobs.keys_from == "queries"


def own_selector(knobs: Request) -> Plugin[Selector] | None:
    if knobs.selector in SELECTORS:
        return None
    with forgetting_modules():
        return load_plugin(knobs.selector, "selector", Selector)

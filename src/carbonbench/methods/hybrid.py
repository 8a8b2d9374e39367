"""An adapter and more context: LoRA on the support alone, then the support with retrieved items.

On a language model, all are demonstrations. On an encoder, the head is fitted anew on them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import model_validator

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.methods.base import DevUse
from carbonbench.methods.common.demonstrations import DEFAULT_ORDER, check_order, draw_orders
from carbonbench.methods.common.retrieving import RetrievingMethod, waits_for_queries
from carbonbench.methods.lora import Lora
from carbonbench.retrieval.retrieved import Retrieved
from carbonbench.retrieval.settings import Request


class Hybrid(RetrievingMethod, Lora):
    shows_other_classes = True
    parts: ClassVar[Mapping[str, Any]] = {"retrieved": 0, "steps": 0}

    class Knobs(Lora.Knobs, Request):
        order: str = DEFAULT_ORDER
        """That of the demonstrations on a language model, as for `icl`."""

        @model_validator(mode="after")
        def _can_be_ordered(self) -> Self:
            check_order(self.order, self)
            return self

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        use = super().dev_use(knobs)
        return use and replace(use, ignores=(*use.ignores, *Request.model_fields, "order"))

    @classmethod
    def retrieves_when_tuned(cls, knobs: Any) -> bool:
        return knobs.start != "zero" or waits_for_queries(knobs)

    def adapt(self, support: Support, seed: int) -> Any:
        training, keys = self._training(seed), list[Any]()
        if self._tuning_gives_the_keys():
            tuned = self._tuned(support, seed, replace(training, on_features=keys.append))
            found: Retrieved | None = self.retrieve(support, seed, support_vectors=keys[0])
        else:
            found = None if waits_for_queries(self.knobs) else self.retrieve(support, seed)
            tuned = self._tuned(support, seed, training)
        return (self._informed(tuned, support, found, seed) if found else tuned), support, found

    def evaluate(self, queries: Queries, state: Any, seed: int) -> Predictions:
        tuned, support, found = state
        if found is None:
            found = self.retrieve(support, seed, queries)
            tuned = self._informed(tuned, support, found, seed)
        return found.noted_in(super().evaluate(queries, (tuned, support), seed))

    def _tuning_gives_the_keys(self) -> bool:
        """Its first pass is the frozen encoder's, which may be the one that built the index."""
        memory, knobs = self.context.memory, self.knobs
        is_searched = knobs.retrieved and knobs.keys_from == "support" and memory is not None
        return bool(is_searched and memory.shares_backbone and not self.context.family.per_word)

    def _informed(self, tuned: Any, support: Support, found: Retrieved, seed: int) -> Any:
        family, both = self.context.family, found.after(support)

        def prompt(room: Any) -> Any:
            def showing(shown: list[int]) -> Any:
                whole = found.prompt(family, self.template, support, shown)
                return replace(whole, max_tokens=self.knobs.max_tokens or whole.max_tokens)

            chosen = family.demonstrations(support, seed)
            chosen += found.demonstrations(family, support, seed)
            shown = chosen[: room(showing(chosen))]
            (order,) = draw_orders(self.knobs.order, 1, shown, family.groups(both), seed, found)
            return replace(showing(order), left_out=len(chosen) - len(shown))

        return tuned._replace(state=self.tuner.informed(both, family, prompt))

"""Leaving the user's examples out of a state, wherever predicting does not read them.

A state often holds its whole support only for the names of the classes. No method has to say so:
each list of examples, each matrix with a row an example and the memory is left out on trial.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from carbonbench.core.types import Support
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.packing import LeftOut, Packer
from carbonbench.deploy.stored_classes import stored_name
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import Method
from carbonbench.retrieval.retrieved import Retrieved


@dataclass(frozen=True)
class Trimmed:
    packed: Any
    packer: Packer  # which knows what is still in it
    keeps_vectors: bool
    keeps_memory: bool

    @property
    def prompts(self) -> list[Prompt]:
        return [each for each in self.packer.objects if isinstance(each, Prompt)]


def trimmed(
    built: Method,
    fitted: Fitted,
    is_example: Callable[[Any], bool],
    predicts_alike: Callable[[Fitted], bool] | None,
    trusted: bool,
) -> Trimmed:
    """Without `predicts_alike` nothing is tried, and all is kept."""
    packed, packer = fitted.pack(built, trusted, is_example)
    sizes = {len(each.inputs) for each in packer.objects if isinstance(each, Support | Retrieved)}
    sizes.discard(0)
    prefixes = [each for each in packer.objects if stored_name(type(each)) == "Prefix"]

    def vectors() -> list[str]:
        return [place for place, rows in packer.matrices.items() if rows in sizes]

    def prefix(tokens: list[int]) -> Any:
        return next(each for each in prefixes if each.tokens == tokens and each.cache is not None)

    def works(trial: Any, without_memory: bool) -> bool:
        assert predicts_alike
        method = copy.copy(built)
        if without_memory:
            method.context = replace(built.context, memory=cast(Any, LeftOut()))
        try:
            ways, seed = fitted.ways, fitted.seed
            return predicts_alike(Fitted.unpack(method, trial, ways, seed, trusted, prefix))
        except Exception:  # whatever the method makes of a part that is not there
            return False

    keeps_memory = built.context.memory is not None
    if predicts_alike and keeps_memory:
        keeps_memory = not works(packed, without_memory=True)
    left_out, tried = set[str](), set[str]()
    while predicts_alike and (untried := {*packer.lists_of_examples, *vectors()} - tried):
        tried.add(place := min(untried))
        trial, its_packer = fitted.pack(built, trusted, is_example, left_out | {place})
        if works(trial, not keeps_memory):
            packed, packer = trial, its_packer
            left_out.add(place)
    return Trimmed(packed, packer, bool(vectors()), keeps_memory)

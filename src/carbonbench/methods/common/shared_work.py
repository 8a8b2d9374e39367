"""The pass over the support that a shift score and an action may both begin with."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
from typing import Any

from carbonbench.methods.base import KnobValues, Method
from carbonbench.methods.common.knobs import BACKBONE

_PASSES = ("embed", "embed_tokens", "prime")


def shares_pass(
    score: type[Method],
    score_knobs: KnobValues,
    action: type[Method],
    action_knobs: KnobValues,
) -> bool:
    """Whether a gate makes it once. The knobs hold every default, and `backbone`."""
    if score_knobs.get(BACKBONE) != action_knobs.get(BACKBONE):
        return False
    return (first := score.first_pass(score_knobs)) is not None and first == action.first_pass(
        action_knobs
    )


class SharedPass:
    """One episode's first pass, made through `making` and handed to actions through `reusing`."""

    def __init__(self) -> None:
        self._made: tuple[str, Any, Any] | None = None  # the call, what it was given, its result

    def making(self, backbone: Any) -> Any:
        def call(name: str, given: Any, *more: Any, **options: Any) -> Any:
            result = getattr(backbone, name)(given, *more, **options)
            self._made = self._made or (name, given, result)
            return result

        return _Intercepted(backbone, call)

    def reusing(self, backbone: Any) -> Any:
        """Only the action's first such call is answered, since it may tune before a later one."""
        waiting = [self._made] if self._made else []

        def call(name: str, given: Any, *more: Any, **options: Any) -> Any:
            if waiting:
                made, of, result = waiting.pop()
                # Images and clips have no plain equality.
                if made == name and (of == given if name == "prime" else _same_items(of, given)):
                    return result
            return getattr(backbone, name)(given, *more, **options)

        return _Intercepted(backbone, call)


class _Intercepted:
    def __init__(self, backbone: Any, call: Callable[..., Any]) -> None:
        self._backbone, self._call = backbone, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backbone, name)
        return partial(self._call, name) if name in _PASSES else found


def _same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))

"""A method's knobs, as its code sees them."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from pydantic_core import to_jsonable_python

from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.methods.base import KnobValues, Method

BACKBONE, RUNTIME = "backbone", "runtime"  # the harness's own


def declared_knobs(method: type[Method]) -> list[str]:
    return [field.alias or name for name, field in method.Knobs.model_fields.items()]


def model_input(method: type[Method], knobs: KnobValues) -> dict[str, Any]:
    """The knobs that its `Knobs` model checks."""
    takes_backbone = BACKBONE in declared_knobs(method)
    return {name: value for name, value in knobs.items() if name != BACKBONE or takes_backbone}


def build_knobs(method: type[Method], knobs: KnobValues) -> Any:
    if method.Knobs is None:
        return SimpleNamespace(**knobs)
    return method.Knobs.model_validate(model_input(method, knobs))


def resources_hash(method: type[Method], knobs: Any) -> str | None:
    """Of the files, such as templates, that these knobs make it read."""
    try:
        resources = dict(method.resources(knobs))
        texts = {k: v.hex() if isinstance(v, bytes) else v for k, v in resources.items()}
        return digest(texts) if texts else None
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(
            f"{method.__name__} reads {error.filename}, which does not exist.",
            "Put the file there. A results folder does not hold it, so for a colleague's study, "
            "get it from them.",
        ) from None
    except Exception as error:
        raise UserError(
            f"{method.__name__}.resources failed with {type(error).__name__}: {error}.",
            "Make it return each file's text or bytes by name, and check the paths.",
        ) from None


def as_json(knobs: Any, **options: Any) -> dict[str, Any]:
    """A `Knobs` model's values, the same in every process: a set's own order is not."""

    def ordered(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: ordered(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return sorted(map(ordered, value), key=repr)
        return list(map(ordered, value)) if isinstance(value, list | tuple) else value

    return to_jsonable_python(ordered(knobs.model_dump(**options)), fallback=_qualified_name)


def _qualified_name(value: Any) -> str:
    """For a default such as a function, whose `repr` holds an address."""
    return getattr(value, "__qualname__", type(value).__qualname__)


@contextmanager
def as_invalid_value() -> Iterator[None]:
    """For a validator, whose ValueError is reported at the knob's place."""
    try:
        yield
    except UserError as error:
        raise ValueError(str(error)) from None

"""Mistakes in a method's class, found as it is loaded and not as a traceback later."""

import inspect

from carbonbench.core.errors import UserError, listed
from carbonbench.methods.base import Method

_CLASS_METHODS = [name for name, value in vars(Method).items() if isinstance(value, classmethod)]
_OPTIONAL = ("format",)  # a base class does without these


def check_class(cls: type[Method]) -> None:
    name = cls.__name__
    if isinstance(cls.needs, str):
        raise UserError(f"{name} has one string as `needs`.", f"Write ({cls.needs!r},).")
    for hook in _CLASS_METHODS:
        if inspect.isfunction(inspect.getattr_static(cls, hook)):
            raise UserError(
                f"{name}.{hook} is asked before there is an instance.", "Mark it @classmethod."
            )
    try:
        inspect.signature(cls).bind()
    except TypeError:
        raise UserError(
            f"{name}.__init__ needs arguments, and is given none.",
            "Read `self.knobs` in `setup` instead.",
        ) from None
    _check_knobs(cls)


def _check_knobs(cls: type[Method]) -> None:
    if cls.Knobs is not None and not hasattr(cls.Knobs, "model_fields"):
        raise UserError(
            f"{cls.__name__}.Knobs is not a pydantic model.",
            "Make it a subclass of pydantic.BaseModel.",
        )
    own = getattr(cls.Knobs, "model_fields", {})
    for base in cls.__mro__[1:]:
        # A user's own base class may have knobs that its subclass has no use for.
        read = getattr(base, "Knobs", None) if base.__module__.startswith("carbonbench.") else None
        needed = [knob for knob in getattr(read, "model_fields", ()) if knob not in _OPTIONAL]
        if missing := [knob for knob in needed if knob not in own]:
            raise UserError(
                f"{cls.__name__}.Knobs lacks {listed(missing, 3)}, which {base.__name__} reads.",
                f"Make it a subclass of {base.__name__}.Knobs.",
            )

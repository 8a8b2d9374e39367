"""Few-shot methods on the same episodes, with their costs metered."""

from typing import TYPE_CHECKING, Any

from carbonbench.core.errors import UserError
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.core.version import __version__
from carbonbench.methods.base import DevUse, Method

if TYPE_CHECKING:
    from carbonbench.deploy.model import load

__all__ = [
    "DevUse",
    "Method",
    "Predictions",
    "Queries",
    "Support",
    "UserError",
    "__version__",
    "load",
]


def __getattr__(name: str) -> Any:
    """Every job imports this module, and none needs `load`."""
    if name != "load":
        raise AttributeError(f"module 'carbonbench' has no attribute '{name}'")
    from carbonbench.deploy.model import load

    return load

"""Few-shot methods on the same episodes, with their costs metered.

These names are the whole public interface. Every module below this one is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carbonbench.core.version import __version__ as __version__

if TYPE_CHECKING:
    from carbonbench.api.results import Results as Results
    from carbonbench.api.running import run as run
    from carbonbench.core.errors import UserError as UserError
    from carbonbench.core.inputs import Audio as Audio
    from carbonbench.core.inputs import ImageText as ImageText
    from carbonbench.core.types import Predictions as Predictions
    from carbonbench.core.types import Queries as Queries
    from carbonbench.core.types import Support as Support
    from carbonbench.deploy.model import Model as Model
    from carbonbench.deploy.model import load as load
    from carbonbench.metering.messages import compressed as compressed
    from carbonbench.methods.base import DevUse as DevUse
    from carbonbench.methods.base import Method as Method
    from carbonbench.methods.common.federated import FederatedMethod as FederatedMethod
    from carbonbench.methods.common.linear import Linear as Linear
    from carbonbench.methods.common.linear import LinearMethod as LinearMethod
    from carbonbench.methods.common.prompting import PromptingMethod as PromptingMethod
    from carbonbench.methods.common.retrieving import RetrievingMethod as RetrievingMethod
    from carbonbench.methods.common.tuning import Rates as Rates
    from carbonbench.methods.common.tuning import TuningMethod as TuningMethod
    from carbonbench.methods.registry import built_in as built_in
    from carbonbench.methods.replay import Replays as Replays
    from carbonbench.methods.reset import Resets as Resets
    from carbonbench.retrieval.selectors import Selector as Selector
    from carbonbench.retrieval.shift_scores import ShiftScore as ShiftScore

# Every job imports this module, so each name is imported only when it is asked for.
_HOMES = {
    "Audio": "core.inputs",
    "DevUse": "methods.base",
    "FederatedMethod": "methods.common.federated",
    "ImageText": "core.inputs",
    "Linear": "methods.common.linear",
    "LinearMethod": "methods.common.linear",
    "Method": "methods.base",
    "Model": "deploy.model",
    "Predictions": "core.types",
    "PromptingMethod": "methods.common.prompting",
    "Queries": "core.types",
    "Rates": "methods.common.tuning",
    "Replays": "methods.replay",
    "Resets": "methods.reset",
    "Results": "api.results",
    "RetrievingMethod": "methods.common.retrieving",
    "Selector": "retrieval.selectors",
    "ShiftScore": "retrieval.shift_scores",
    "Support": "core.types",
    "TuningMethod": "methods.common.tuning",
    "UserError": "core.errors",
    "built_in": "methods.registry",
    "compressed": "metering.messages",
    "load": "deploy.model",
    "run": "api.running",
}
__all__ = [*_HOMES, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'carbonbench' has no attribute '{name}'")
    return getattr(import_module(f"carbonbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Few-shot methods on the same episodes, with their costs metered.

These names are the whole public interface. Every module below this one is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carbonbench.core.version import __version__ as __version__

# Every job imports this module, so each name is imported only when it is asked for.
_EXPORTS = {
    "api.episodes": "episodes DrawnEpisode Episodes",
    "api.fit": "fit",
    "api.results": "Results",
    "api.review": "review",
    "api.running": "run",
    "backbones.capabilities": "CanEmbed CanEmbedTokens CanGenerate CanPrompt CanScore "
    "Answers Matrix Primed",
    "backbones.plugin": "BackbonePlugin",
    "core.errors": "UserError",
    "core.inputs": "Audio ImageText",
    "core.types": "Predictions Queries Support",
    "deploy.model": "Model load",
    "episodes.dev": "Dev",
    "families.base": "Family",
    "families.prompts": "Prompt Template",
    "metering.channel": "Channel Conversation",
    "metering.messages": "compressed",
    "methods.base": "Context DevUse KnobValues Method Obstacle",
    "methods.common.federated": "FederatedMethod",
    "methods.common.linear": "Linear LinearMethod",
    "methods.common.prompting": "PromptingMethod",
    "methods.common.retrieving": "RetrievingMethod",
    "methods.common.tuning": "Rates TuningMethod",
    "methods.registry": "built_in",
    "methods.replay": "Replays",
    "methods.reset": "Resets",
    "retrieval.memory": "Memory",
    "retrieval.retrieved": "Retrieved",
    "retrieval.selectors": "Candidates Selector",
    "retrieval.shift_scores": "Demonstrated Embedded ShiftScore",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = [*_HOMES, "__version__"]

if TYPE_CHECKING:
    from carbonbench.api.episodes import DrawnEpisode as DrawnEpisode
    from carbonbench.api.episodes import Episodes as Episodes
    from carbonbench.api.episodes import episodes as episodes
    from carbonbench.api.fit import fit as fit
    from carbonbench.api.results import Results as Results
    from carbonbench.api.review import review as review
    from carbonbench.api.running import run as run
    from carbonbench.backbones.capabilities import Answers as Answers
    from carbonbench.backbones.capabilities import CanEmbed as CanEmbed
    from carbonbench.backbones.capabilities import CanEmbedTokens as CanEmbedTokens
    from carbonbench.backbones.capabilities import CanGenerate as CanGenerate
    from carbonbench.backbones.capabilities import CanPrompt as CanPrompt
    from carbonbench.backbones.capabilities import CanScore as CanScore
    from carbonbench.backbones.capabilities import Matrix as Matrix
    from carbonbench.backbones.capabilities import Primed as Primed
    from carbonbench.backbones.plugin import BackbonePlugin as BackbonePlugin
    from carbonbench.core.errors import UserError as UserError
    from carbonbench.core.inputs import Audio as Audio
    from carbonbench.core.inputs import ImageText as ImageText
    from carbonbench.core.types import Predictions as Predictions
    from carbonbench.core.types import Queries as Queries
    from carbonbench.core.types import Support as Support
    from carbonbench.deploy.model import Model as Model
    from carbonbench.deploy.model import load as load
    from carbonbench.episodes.dev import Dev as Dev
    from carbonbench.families.base import Family as Family
    from carbonbench.families.prompts import Prompt as Prompt
    from carbonbench.families.prompts import Template as Template
    from carbonbench.metering.channel import Channel as Channel
    from carbonbench.metering.channel import Conversation as Conversation
    from carbonbench.metering.messages import compressed as compressed
    from carbonbench.methods.base import Context as Context
    from carbonbench.methods.base import DevUse as DevUse
    from carbonbench.methods.base import KnobValues as KnobValues
    from carbonbench.methods.base import Method as Method
    from carbonbench.methods.base import Obstacle as Obstacle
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
    from carbonbench.retrieval.memory import Memory as Memory
    from carbonbench.retrieval.retrieved import Retrieved as Retrieved
    from carbonbench.retrieval.selectors import Candidates as Candidates
    from carbonbench.retrieval.selectors import Selector as Selector
    from carbonbench.retrieval.shift_scores import Demonstrated as Demonstrated
    from carbonbench.retrieval.shift_scores import Embedded as Embedded
    from carbonbench.retrieval.shift_scores import ShiftScore as ShiftScore
else:  # A type checker that saw this would accept any name.
    # A package's first import binds its name here, which would hide the function of that name.
    import_module("carbonbench.episodes")
    del globals()["episodes"]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'carbonbench' has no attribute '{name}'")
        return getattr(import_module(f"carbonbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""From a method's name to its class: a built-in, a file, a module or an entry point."""

import pkgutil
import sys
from dataclasses import dataclass
from importlib import metadata

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.plugin_sources import local_sources
from carbonbench.core.plugins import code_of, forgetting_modules, load_plugin
from carbonbench.methods.base import Method
from carbonbench.methods.common.well_formed import check_class

BUILT_IN = {
    "adapter": "carbonbench.methods.adapter:Adapter",
    "anil": "carbonbench.methods.anil:Anil",
    "bitfit": "carbonbench.methods.bitfit:BitFit",
    "carried_lora": "carbonbench.methods.carried_lora:CarriedLora",
    "feature_score": "carbonbench.methods.score_jobs:FeatureScore",
    "fedavg_head": "carbonbench.methods.fedavg_head:FedAvgHead",
    "fedavg_lora": "carbonbench.methods.fedavg_lora:FedAvgLora",
    "finetune": "carbonbench.methods.finetune:Finetune",
    "fomaml": "carbonbench.methods.fomaml:FirstOrderMaml",
    "hybrid": "carbonbench.methods.hybrid:Hybrid",
    "ia3": "carbonbench.methods.ia3:Ia3",
    "icl": "carbonbench.methods.icl:Icl",
    "linear_probe": "carbonbench.methods.linear_probe:LinearProbe",
    "lora": "carbonbench.methods.lora:Lora",
    "maml": "carbonbench.methods.maml:Maml",
    "protonet": "carbonbench.methods.protonet:ProtoNet",
    "prompt_score": "carbonbench.methods.prompt_score:PromptScore",
    "reduced_rank": "carbonbench.methods.reduced_rank:ReducedRank",
    "replay": "carbonbench.methods.replay:Replay",
    "reset": "carbonbench.methods.reset:Reset",
    "retrieved_lora": "carbonbench.methods.retrieved_lora:RetrievedLora",
    "ridge": "carbonbench.methods.ridge:Ridge",
    "running_means": "carbonbench.methods.running_means:RunningMeans",
    "setfit": "carbonbench.methods.setfit:SetFit",
    "shared_means": "carbonbench.methods.shared_means:SharedMeans",
    "simpleshot": "carbonbench.methods.simpleshot:SimpleShot",
    "trivial": "carbonbench.methods.trivial:Trivial",
}
ENTRY_POINT_GROUP = "carbonbench.methods"


@dataclass(frozen=True)
class LoadedMethod:
    cls: type[Method]
    sources: dict[str, bytes]  # by module name
    code: str  # the hash of the sources, which enters the key


def built_in(name: str) -> type[Method]:
    """The class of a built-in method, for a plug-in to subclass."""
    if name not in BUILT_IN:
        raise UserError(f"There is no built-in method '{name}'.", suggest(name, BUILT_IN))
    return pkgutil.resolve_name(BUILT_IN[name])


def find_reference(name: str) -> str:
    """`module:Class` or `file.py:Class`."""
    if ":" in name:
        return name
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = {
        e.name: f"{e.module}:{e.attr}" for e in metadata.entry_points(group=ENTRY_POINT_GROUP)
    }
    if name in installed:
        return installed[name]
    raise UserError(
        f"Unknown method '{name}'.",
        f'{suggest(name, [*BUILT_IN, *installed])} Name your own as `method: "file.py:Class"`.',
    )


def load_method(reference: str) -> LoadedMethod:
    plugin = load_plugin(reference, "method class", Method)
    cls, sources = plugin.value, dict(plugin.sources)
    check_class(cls)
    # `from carbonbench import TuningMethod` does not say which file the base class comes from.
    for base in cls.__mro__:
        if base is not Method and base.__module__.startswith("carbonbench."):
            sources |= local_sources(sys.modules[base.__module__])
    return LoadedMethod(cls, sources, code_of(reference.rpartition(":")[2], sources))


def inspect_method(reference: str) -> LoadedMethod:
    """Loads a method and forgets its modules, so that the next plug-in can reuse their names."""
    with forgetting_modules():
        return load_method(reference)

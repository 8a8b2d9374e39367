"""From a method's name to its class: a built-in, a file, a module or an entry point."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from typing import Any, get_args

from carbonbench.backbones.capabilities import (
    CanEmbed,
    CanEmbedTokens,
    CanGenerate,
    CanPrompt,
    CanScore,
)
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.plugins import Plugin, forgetting_modules, is_built_in, load_plugin
from carbonbench.families.base import FEATURES, PROMPTING
from carbonbench.methods.base import Method

BUILT_IN = {
    "adapter": "carbonbench.methods.adapter:Adapter",
    "anil": "carbonbench.methods.anil:Anil",
    "bitfit": "carbonbench.methods.bitfit:BitFit",
    "blend": "carbonbench.methods.blend:Blend",
    "carried_lora": "carbonbench.methods.carried_lora:CarriedLora",
    "cascade": "carbonbench.methods.cascade:Cascade",
    "feature_score": "carbonbench.methods.feature_score:FeatureScore",
    "fedavg_head": "carbonbench.methods.fedavg_head:FedAvgHead",
    "fedavg_lora": "carbonbench.methods.fedavg_lora:FedAvgLora",
    "finetune": "carbonbench.methods.finetune:Finetune",
    "fomaml": "carbonbench.methods.fomaml:FirstOrderMaml",
    "hybrid": "carbonbench.methods.hybrid:Hybrid",
    "ia3": "carbonbench.methods.ia3:Ia3",
    "icl": "carbonbench.methods.icl:Icl",
    "kernel_ridge": "carbonbench.methods.kernel_ridge:KernelRidge",
    "laplacian_shot": "carbonbench.methods.laplacian_shot:LaplacianShot",
    "lda": "carbonbench.methods.lda:Lda",
    "linear_probe": "carbonbench.methods.linear_probe:LinearProbe",
    "lora": "carbonbench.methods.lora:Lora",
    "maml": "carbonbench.methods.maml:Maml",
    "protonet": "carbonbench.methods.protonet:ProtoNet",
    "prompt_score": "carbonbench.methods.prompt_score:PromptScore",
    "pt_map": "carbonbench.methods.pt_map:PtMap",
    "reduced_rank": "carbonbench.methods.reduced_rank:ReducedRank",
    "replay": "carbonbench.methods.replay:Replay",
    "reset": "carbonbench.methods.reset:Reset",
    "retrieved_lora": "carbonbench.methods.retrieved_lora:RetrievedLora",
    "ridge": "carbonbench.methods.ridge:Ridge",
    "running_means": "carbonbench.methods.running_means:RunningMeans",
    "setfit": "carbonbench.methods.setfit:SetFit",
    "shared_means": "carbonbench.methods.shared_means:SharedMeans",
    "simpleshot": "carbonbench.methods.simpleshot:SimpleShot",
    "tim": "carbonbench.methods.tim:Tim",
    "trivial": "carbonbench.methods.trivial:Trivial",
}
ENTRY_POINT_GROUP = "carbonbench.methods"
_NAMES = {reference: name for name, reference in BUILT_IN.items()}
_REFERENCES = {reference.rpartition(":")[2]: reference for reference in _NAMES}
_CLASS_METHODS = [name for name, value in vars(Method).items() if isinstance(value, classmethod)]
# The entries of `needs` that give a backbone with each public protocol.
_NEEDS = {
    CanEmbed: ("embed", FEATURES),
    CanEmbedTokens: ("embed_tokens", FEATURES),
    CanScore: ("score", PROMPTING),
    CanGenerate: ("generate", PROMPTING),
    CanPrompt: (PROMPTING, "score", "generate"),
}
_OPTIONAL_KNOBS = ("format",)  # a base class does without these

LoadedMethod = Plugin[Method]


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
    if is_built_in(reference):  # A stored plan names the module that held the class then.
        reference = _REFERENCES.get(reference.rpartition(":")[2], reference)
    found = load_plugin(reference, "method class", Method)
    check_class(found.cls)
    # A built-in goes by the name that studies use, so that its class may be renamed.
    identity = _NAMES.get(reference, found.identity)
    return replace(found, identity=identity, borrows=tuple(_borrowed(found.outside)))


def inspect_method(reference: str) -> LoadedMethod:
    """Loads a method and forgets its modules, so that the next plug-in can reuse their names."""
    with forgetting_modules():
        return load_method(reference)


def _borrowed(names: Iterable[str]) -> Iterator[type]:
    """The methods behind the names that a plug-in uses. Where one could lead to any, it is all."""
    for name in names:
        package, *parts = name.split(".")
        if package != "carbonbench":
            continue
        if (called := re.search(r"\.built_in\.\((\w+)\)$", name)) and called[1] in BUILT_IN:
            yield built_in(called[1])
        elif cls := _method_at(parts):
            yield cls
        elif parts[:1] in ([], ["*"], ["built_in"], ["methods"]):
            yield from map(built_in, BUILT_IN)


def _method_at(parts: list[str]) -> type | None:
    """The class that a name in `carbonbench` starts with, if that is a method."""
    for end, part in enumerate(parts):
        if part[:1].isupper():
            try:
                found: Any = pkgutil.resolve_name(".".join(["carbonbench", *parts[: end + 1]]))
            except (ImportError, AttributeError):
                return None  # Using it would fail, so it is in no result.
            return found if inspect.isclass(found) and issubclass(found, Method) else None
    return None


def check_class(cls: type[Method]) -> None:
    """Finds mistakes as a class is loaded, and not as a traceback later."""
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
    _check_needs(cls)


def _check_needs(cls: type[Method]) -> None:
    """A type checker lets it call whatever its type argument offers, so `needs` must ask for it."""
    if inspect.getattr_static(cls, "needs_with") is not vars(Method)["needs_with"]:
        return
    own = (base for base in cls.__mro__ if not is_built_in(base.__module__))
    subscripted = (given for base in own for given in vars(base).get("__orig_bases__", ()))
    for argument in (argument for given in subscripted for argument in get_args(given)[:1]):
        for protocol in getattr(argument, "__mro__", ()):
            if (names := _NEEDS.get(protocol)) and set(names).isdisjoint(cls.needs):
                raise UserError(
                    f"{cls.__name__} calls its backbone as {protocol.__name__}, but does not ask "
                    "for that.",
                    f"Add '{names[0]}' to its `needs`.",
                )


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
        needed = [knob for knob in getattr(read, "model_fields", ()) if knob not in _OPTIONAL_KNOBS]
        if missing := [knob for knob in needed if knob not in own]:
            raise UserError(
                f"{cls.__name__}.Knobs lacks {listed(missing, 3)}, which {base.__name__} reads.",
                f"Make it a subclass of {base.__name__}.Knobs.",
            )

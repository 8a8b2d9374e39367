"""A user's plug-ins, copied into a folder's `code/` and run from there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from carbonbench.core.plugin_sources import importable, is_users, local_sources
from carbonbench.core.plugins import forgetting_modules, import_module
from carbonbench.methods.common.knobs import BACKBONE
from carbonbench.methods.registry import BUILT_IN
from carbonbench.study.specs import Setup

FOLDER = "code"
_MODULES_SHIPPED = "carbonbench."


def named_code(setup: Setup) -> list[str]:
    """All that building it might import, beyond CarbonBench: `file.py:Name` or `module:Name`."""
    return [*method_code(setup), *(own for spec in setup.models for own in spec.plugins)]


def method_code(setup: Setup) -> list[str]:
    """The part of `named_code` that is shown the examples' labels."""
    if setup.method not in BUILT_IN.values():
        return [setup.method]
    return list(plugin_knobs(setup).values())


def plugin_knobs(setup: Setup) -> dict[str, str]:
    """A plug-in's own knob may hold a colon for any reason, and a built-in's only for this one."""
    built_in = setup.method in BUILT_IN.values()
    return {
        knob: value
        for knob, value in setup.knobs.items()
        if knob != BACKBONE and isinstance(value, str) and ":" in value
        if built_in or knob == "selector"
    }


def copy_code(reference: str, folder: Path) -> str:
    """With the local modules that it imports. Returns the reference from within the folder."""
    where, _, name = reference.rpartition(":")
    with forgetting_modules():
        module = import_module(where)
        found = local_sources(module).items()
        sources = {n: s for n, s in found if not n.startswith(_MODULES_SHIPPED)}
        if not (where.endswith(".py") or is_users(module.__name__)):
            return reference  # an installed package, which must be installed there too
    main = where = Path(where).name
    if main.endswith(".py"):
        sources[Path(main).stem] = sources.pop(module.__name__)
        where = f"{FOLDER}/{main}"
    for file, source in importable(sources, main).items():
        (path := folder / FOLDER / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    return f"{where}:{name}"


class OwnCode:
    """Keeps a folder's modules apart from the program's, and from those of another model."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / FOLDER
        self._names = {path.stem for path in self._folder.glob("*")}
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Around every call too, since a function may import when it runs."""
        if not self._names:
            yield
            return
        hidden, path, no_bytecode = self._take(), list(sys.path), sys.dont_write_bytecode
        sys.modules.update(self._modules)
        sys.path.insert(0, str(self._folder))
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            self._modules = self._take()
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode

    def import_first(self, reference: str) -> None:
        """`module:Name` would otherwise be sought in the working directory first."""
        where = reference.rpartition(":")[0]
        if where.partition(".")[0] in self._names and not where.endswith(".py"):
            with suppress(Exception):  # the next import explains it
                __import__(where)

    def _take(self) -> dict[str, ModuleType]:
        tops = self._names | {f"{name}_plugin" for name in self._names}
        names = [n for n in list(sys.modules) if n.partition(".")[0] in tops and is_users(n)]
        return {name: sys.modules.pop(name) for name in names}

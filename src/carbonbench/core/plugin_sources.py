"""The source that a plug-in is made of: its module, and the local modules that it imports."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class LocalModule(NamedTuple):
    source: bytes
    package: str  # which its relative imports start from


def local_modules(module: ModuleType) -> dict[str, LocalModule]:
    """By name, in the order of import. Imports inside functions count."""
    found: dict[str, LocalModule] = {}
    own_package = module.__name__.partition(".")[0]

    def visit(name: str, spec: ModuleSpec | None) -> None:
        if name in found or not (spec and spec.origin and spec.origin.endswith(".py")):
            return
        source, package = Path(spec.origin).read_bytes(), spec.parent or ""
        try:
            tree = ast.parse(source)
        except SyntaxError:
            return  # Importing it would fail, so it is in no result.
        found[name] = LocalModule(source, package)
        for imported in modules_run_by(ast.walk(tree), package):
            visit(imported, _find_local(imported, own_package))

    visit(module.__name__, module.__spec__)
    for parent in with_parents(module.__name__):
        visit(parent, _find_local(parent, own_package))
    return found


def local_sources(module: ModuleType) -> dict[str, bytes]:
    return {name: found.source for name, found in local_modules(module).items()}


def importable(sources: Mapping[str, bytes], main: str) -> dict[str, bytes]:
    """Modules by their paths in one folder. The dots of the file `main` make no packages."""
    files = {}
    for name, source in sources.items():
        is_package = any(other.startswith(f"{name}.") for other in sources)
        steps = [name] if main == f"{name}.py" else [*name.split("."), *["__init__"] * is_package]
        files["/".join(filter(None, steps)) + ".py"] = source
    return files


def is_users(name: str) -> bool:
    """Whether an imported module is neither a library's nor ours."""
    top = name.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    return bool(spec and top != "carbonbench" and not all(map(_is_library, _places(spec))))


def modules_run_by(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """All that the imports among these nodes may run. In `from a import b`, `b` may be a module."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from with_parents(alias.name)
        elif isinstance(node, ast.ImportFrom) and (base := imported_from(node, package)):
            yield from with_parents(base)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def imported_from(node: ast.ImportFrom, package: str) -> str:
    """Empty if it climbs out of the package, and so would fail."""
    if node.level > len(with_parents(package)):
        return ""
    return resolve_name("." * node.level + (node.module or ""), package)


def with_parents(name: str) -> list[str]:
    parts = name.split(".") if name else []
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def _find_local(name: str, own_package: str) -> ModuleSpec | None:
    """Finds a module without importing it. None for a library, or for one of ours."""
    top, *rest = name.split(".")
    if top == "carbonbench":
        return None
    try:
        # Through every finder, since an editable install brings its own.
        spec = find_spec(top)
    except ValueError:  # a module that was made in memory
        return None
    places = _places(spec) if spec else []
    if top != own_package and all(_is_library(place) for place in places):
        return None
    for part in rest:
        if not (spec and spec.submodule_search_locations):
            return None
        # By its last part alone, since a namespace package would look for its imported parent.
        folders = list(spec.submodule_search_locations)
        found = [PathFinder.find_spec(part, [folder]) for folder in folders]
        nested = [str(Path(folder) / part) for folder in folders]
        spec = next((candidate for candidate in found if candidate and candidate.origin), None)
        if spec is None:
            spec = ModuleSpec(part, None)
            spec.submodule_search_locations = nested
    if spec and rest:
        spec.name = name
    return spec


def _places(spec: ModuleSpec) -> list[str]:
    return list(
        spec.submodule_search_locations
        or ([spec.origin] if spec.has_location and spec.origin else [])
    )


@cache
def _is_library(place: str) -> bool:
    """Whether a top-level module was installed, in any environment, or came with Python."""
    path = Path(place)
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    # `pip install --target` leaves only its records to tell by.
    records = (record.read_text("utf-8") for record in path.parent.glob("*.dist-info/RECORD"))
    owns = re.compile(f"^{re.escape(path.name)}[/,]", re.MULTILINE)
    return path.is_relative_to(sysconfig.get_path("stdlib")) or any(map(owns.search, records))

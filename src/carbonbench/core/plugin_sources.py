"""The source that a plug-in is made of: its module, and the local modules that it imports."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import ModuleType

from carbonbench.core.files import PACKAGE


def local_sources(module: ModuleType) -> dict[str, bytes]:
    """By module name, in the order of import. Imports inside functions count."""
    sources: dict[str, bytes] = {}
    own_package = module.__name__.partition(".")[0]

    def visit(name: str, spec: ModuleSpec | None) -> None:
        if name in sources or not (spec and spec.origin and spec.origin.endswith(".py")):
            return
        source = Path(spec.origin).read_bytes()
        try:
            statements = _import_statements(source)
        except SyntaxError:
            return  # Importing it would fail, so it is in no result.
        sources[name] = source
        for imported in _imports(statements, spec.parent or ""):
            visit(imported, _find_local(imported, own_package))

    visit(module.__name__, module.__spec__)
    for parent in _with_parents(module.__name__):
        visit(parent, _find_local(parent, own_package))
    return sources


def is_users(name: str) -> bool:
    """Whether an imported module is neither a library's nor ours."""
    top = name.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    return bool(spec and top != "carbonbench" and not all(map(_is_library, _places(spec))))


@cache
def _import_statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    """Kept, as most methods import the same few files."""
    nodes = ast.walk(ast.parse(source))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def _imports(statements: list[ast.Import | ast.ImportFrom], package: str) -> Iterator[str]:
    for node in statements:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _with_parents(alias.name)
        elif node.level <= len(_with_parents(package)):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from _with_parents(base)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _with_parents(name: str) -> list[str]:
    parts = name.split(".") if name else []
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def _find_local(name: str, own_package: str) -> ModuleSpec | None:
    """Finds a module without importing it. None for a library, or for shared code of ours."""
    top, *rest = name.split(".")
    if top == "carbonbench":
        file = PACKAGE.joinpath(*rest).with_suffix(".py")
        in_methods = rest[:1] == ["methods"] and file.is_file()
        return spec_from_file_location(name, file) if in_methods else None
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

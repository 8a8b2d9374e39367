"""Writes docs/python.md from the public names' source. Run it with `make reference`."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from source_text import (
    as_written,
    code,
    definition,
    fields,
    is_ours,
    records,
    signature,
    wrapped,
)

import carbonbench
from carbonbench.analysis.deciding.result import Recommendation
from carbonbench.deploy.manifest import ModelManifest
from carbonbench.runtime.predict import Answer

PAGE = Path(__file__).parents[1] / "docs" / "python.md"
_OPENING = """\
# Python reference

<!-- Generated from the signatures and docstrings by `make reference`. Edit those. -->

These names of `carbonbench` are its whole public interface, and every module below it is internal.
[Fitting](fit.md), [running](running.md#from-python), [benchmarking](benchmarking.md) and
[plug-ins](plugins.md) are the guides.
"""
_PARTS = {
    "Models": ["fit", "review", "load", "Model"],
    "Studies": ["run", "Results", "episodes", "Episodes", "DrawnEpisode", "UserError"],
    "Writing a method": ["Method", "Support", "Queries", "Predictions", "Context", "built_in"],
}
# An alias of a type does not know its module.
_ALIASES = {name: f"carbonbench.{home}" for name, home in carbonbench._HOMES.items()}
_ALIASES["Matrix"] = "carbonbench.core.embedding"
# What is shown is promised to last, and the rest of a family is not for plug-ins.
_ONLY = {
    "Family": {
        *("features", "targets", "decode"),
        *("demonstrations", "groups", "prompt", "predict", "vote"),
    }
}
# Those that calls return, and that no program needs to import.
_RECORDS = (Answer, Recommendation, ModelManifest)


def page() -> str:
    placed = [name for names in _PARTS.values() for name in names]
    rest = [name for name in carbonbench._HOMES if name not in placed]
    parts = [_OPENING]
    for title, names in (_PARTS | {"More for plug-ins": rest}).items():
        parts += [f"## {title}\n", *(text for name in names for text in _section(name))]
    parts.append("## Records that are returned\n")
    parts += [f"### `{cls.__name__}`\n\n{records(cls)}" for cls in _RECORDS]
    return "\n".join(parts)


def _section(name: str) -> Iterator[str]:
    thing = getattr(carbonbench, name)
    is_alias = not (inspect.isfunction(thing) or is_ours(thing))
    module = _ALIASES[name] if is_alias else thing.__module__
    node = definition(module, name)
    yield f"### `{name}`\n"
    if is_alias:
        yield code(as_written(module, node))
        return
    if isinstance(node, ast.FunctionDef):
        yield code(wrapped(_unquoted(signature(node))))
    if about := ast.get_docstring(node):
        yield about + "\n"
    if isinstance(node, ast.ClassDef):
        yield from _class(thing)


def _class(cls: type) -> Iterator[str]:
    """What it has from an internal base counts as its own. A member needs a docstring to show."""
    bases = [base for base in cls.__mro__[1:] if is_ours(base)]
    public = [base for base in bases if base.__name__ in carbonbench.__all__]
    own = [cls, *(base for base in bases if not any(issubclass(p, base) for p in public))]
    if public:
        yield f"It extends [`{public[0].__name__}`](#{public[0].__name__.lower()}).\n"
    attributes = [as_written(*field) for base in own for field in fields(base)]
    if attributes and cls.__name__ not in _ONLY:
        yield code("\n".join(attributes))
    members: dict[str, str] = {}
    for base in own[::-1]:
        for name, shown, about in _members(definition(base.__module__, base.__name__)):
            if (about or "abstract" in shown) and name in _ONLY.get(cls.__name__, [name]):
                text = re.sub(r"\n(?=.)", "\n  ", about)
                members[name] = f"- `{_unquoted(shown)}`{': ' * bool(text)}{text}\n"
    if members:
        yield "".join(members.values())


def _members(cls: ast.ClassDef) -> Iterator[tuple[str, str, str]]:
    """Each one's name, how it is called, and its docstring."""
    for node in (own for own in cls.body if isinstance(own, ast.FunctionDef)):
        marks = " ".join(map(ast.unparse, node.decorator_list))
        about = ast.get_docstring(node) or ""
        if node.name == "__init__":
            yield from _set_in(node)
        elif node.name.startswith("_"):
            continue
        elif "property" in marks:
            yield node.name, node.name, about
        else:
            kind = [word for word in ("abstract", "classmethod") if word in marks]
            yield node.name, " ".join([*kind, signature(node)]), about


def _set_in(constructor: ast.FunctionDef) -> Iterator[tuple[str, str, str]]:
    """The attributes that have a string under them."""
    pair: Any
    for pair in zip(constructor.body, constructor.body[1:], strict=False):
        match pair:
            case (
                ast.Assign([ast.Attribute(attr=name)]) | ast.AnnAssign(ast.Attribute(attr=name)),
                ast.Expr(ast.Constant(str(about))),
            ):
                yield name, name, about


def _unquoted(call: str) -> str:
    """An annotation is a string where its name is imported only for type checkers."""
    return re.sub(r'(: |-> )"([^"]+)"', r"\1\2", call)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

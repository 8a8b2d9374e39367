"""Hashes of Python source that ignore comments, docstrings, layout and Python's version."""

import ast
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from carbonbench.core.cache import Memo
from carbonbench.core.files import PACKAGE
from carbonbench.core.hashing import digest, file_sha256


@cache
def code_hash(source: bytes) -> str:
    return digest(syntax(ast.parse(source)))


@cache
def shared_code_hash(name: str) -> str | None:
    """Of a file of this package, such as `backbones/base.py`. None if it is gone."""
    path = PACKAGE / name
    if not path.exists():
        return None
    # Every worker asks for dozens, and parsing them would be a quarter of a plain one's start.
    memo = Memo("code hash", file_sha256(path), file_sha256(Path(__file__)))
    if not (found := memo.recall()):
        memo.keep(found := code_hash(path.read_bytes()))
    return found


def loaded_shared_code(*prefixes: str) -> dict[str, str | None]:
    """The hash of each file under these prefixes that this process has imported."""
    # By their specs, since a module that was run with -m is called __main__.
    specs = (getattr(module, "__spec__", None) for module in list(sys.modules.values()))
    files = sorted(
        _name_of(spec.origin)
        for spec in specs
        if isinstance(spec, ModuleSpec) and spec.name.startswith("carbonbench.") and spec.origin
    )
    return {name: shared_code_hash(name) for name in files if name.startswith(prefixes)}


@cache
def package_hash(*folders: str) -> str:
    """Of every byte in these packages, for results that are cheap to make again."""
    files = [path for folder in folders for path in sorted((PACKAGE / folder).rglob("*"))]
    return digest([file_sha256(f) for f in files if f.is_file() and "__pycache__" not in f.parts])


@cache
def _name_of(file: str) -> str:
    return Path(file).resolve().relative_to(PACKAGE).as_posix()


def syntax(node: Any) -> Any:
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Some versions of Python 3.12 put empty strings between an f-string's parts.
        return ["f", [part for part in syntax(node.values) if part != "''"]]
    if isinstance(node, ast.AST):
        # Empty fields are left out, because each Python adds some.
        fields = {name: syntax(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    if isinstance(node, list):
        return [syntax(item) for item in node if not is_docstring(item)]
    return node


def is_docstring(node: Any) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)

"""A class that was defined in a notebook or a script, as the source of a module of its own.

The module holds the class and what it names, however indirectly, and nothing else of the cells.
"""

import ast
import dis
import inspect
import io
import linecache
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from carbonbench.core.errors import UserError

MAIN = "__main__"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_TYPED_KEY = re.compile(
    rf"""\b(\w*(?:{_SECRET.pattern}))["']?\s*[=:]\s*["'](?=\S*\d)[\w.+/=-]{{16,}}["']""",
    re.IGNORECASE,
)
_LONGEST_CONSTANT = 100_000  # characters


class _Written(NamedTuple):
    node: ast.stmt
    text: str


class CellSource:
    def __init__(self, cls: type) -> None:
        main = vars(sys.modules[MAIN])
        self._name, self._variables = cls.__name__, main | {cls.__name__: cls}
        script = "".join(linecache.getlines(main.get("__file__") or ""))
        self._cells = [*reversed(main.get("_ih", ())), script]  # IPython's history, newest first
        self._imports, self._seen = set[str](), set[str]()
        self._constants: list[str] = []
        self._statements: list[str] = []
        # What those statements must make again, by name. Running a cell twice may not.
        self.made: dict[str, Any] = {}
        nodes = (n for cell in self._cells for own in _top_level(cell) for n in ast.walk(own))
        self._typed = {node.value for node in nodes if isinstance(node, ast.Constant)}
        self._add(self._name, "")
        if found := _TYPED_KEY.search(self.text):
            raise UserError(
                f"{self._name} uses `{found[1]}`, which looks like a secret and would be written "
                "into the results folder.",
                "Read it from `os.environ`. If it is no secret, give it another name.",
            )

    @property
    def text(self) -> str:
        blocks = ["\n".join(sorted(self._imports)), "\n".join(self._constants), *self._statements]
        if any("from __future__ import annotations" in cell for cell in self._cells):
            blocks[0] = f"from __future__ import annotations\n\n{blocks[0]}"
        return "\n\n\n".join(dict.fromkeys(filter(None, blocks))) + "\n"

    def _add(self, name: str, used_in: str) -> None:
        if name not in self._variables or name.startswith("__"):
            return  # a built-in, or what every module has
        if isinstance(value := self._variables[name], ModuleType):
            self._imports.update(_module_imports(name, value, used_in))
        elif name not in self._seen:
            self._seen.add(name)
            if imported := next(self._imported(name, value), None):
                self._imports.add(imported)
            elif (constant := self._constant(value)) and len(constant) < _LONGEST_CONSTANT:
                self._constants.append(f"{name} = {constant}")
            else:
                self._add_statement(name, value)

    def _add_statement(self, name: str, value: Any) -> None:
        if not (statement := next(self._making(name, value), None)):
            subject = "it" if name == self._name else f"`{name}`, which it uses,"
            raise UserError(
                f"{self._name} must run in other processes, but no cell defines {subject} in a "
                "statement of its own.",
                "Define it at the top level of a cell, outside any function and any %% magic.",
            )
        code = compile(statement.text, "", "exec", dont_inherit=True)
        names = dict.fromkeys(_globals(code))
        # A class's methods may name its subclasses, which must come after it.
        is_class = isinstance(statement.node, ast.ClassDef)
        for used in (used for used, at_once in names if at_once or not is_class):
            self._add(used, statement.text)
        self._statements.append(statement.text)
        self.made[name] = value
        for used, _ in names:
            self._add(used, statement.text)

    def _imported(self, name: str, value: Any) -> Iterator[str]:
        for node in (node for cell in self._cells for node in _top_level(cell)):
            if isinstance(node, ast.ImportFrom) and (module := sys.modules.get(node.module or "")):
                for alias in node.names:
                    own = name if alias.name == "*" else alias.name
                    if (alias.asname or own) == name and getattr(module, own, node) is value:
                        yield f"from {node.module} import {own}" + f" as {name}" * (own != name)

    def _constant(self, value: Any) -> str | None:
        """Plain data is written as it is now, but for text that no cell shows.

        A results folder is passed on, and such text may be a key or a user's rows.
        """
        kind = type(value)
        if kind is str and len(value) > 7:
            for variable in (v for v, text in os.environ.items() if text == value):
                if _SECRET.search(variable):
                    self._imports.add("import os")
                    return f"os.environ[{variable!r}]"
        if kind in (str, bytes) and value not in self._typed:
            return None
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range):
            return repr(value)
        if kind not in (dict, list, tuple, set, frozenset) or len(value) > _LONGEST_CONSTANT:
            return None
        items = [*value, *value.values()] if kind is dict else value
        if len(parts := list(filter(None, map(self._constant, items)))) < len(items):
            return None
        if kind is dict:
            parts = list(map("{}: {}".format, parts[: len(value)], parts[len(value) :]))
        inside = ", ".join(sorted(parts) if kind in (set, frozenset) else parts)
        forms: dict[type, str] = {dict: "{%s}", list: "[%s]", tuple: "(%s,)", set: "{%s}"}
        return forms.get(kind, "frozenset({%s})") % inside if parts else repr(value)

    def _making(self, name: str, value: Any) -> Iterator[_Written]:
        """The likeliest first. A function knows its cell, even once the name is another's."""
        members = vars(value).values() if inspect.isclass(value) else [value]
        for function in filter(None, map(own_function, members)):
            code = function.__code__
            for node in _top_level(cell := "".join(linecache.getlines(code.co_filename))):
                if _binds(node, name) and code.co_firstlineno in _lines(node):
                    yield _statement(node, cell)
        for cell in self._cells:
            yield from (_statement(n, cell) for n in _top_level(cell)[::-1] if _binds(n, name))


def own_function(value: Any, module: str = MAIN) -> FunctionType | None:
    """Under its decorators, if it was defined in that module."""
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    if inspect.isclass(value) or not (inspect.isroutine(value) and hasattr(value, "__dict__")):
        return None
    found = inspect.unwrap(value)
    return found if isinstance(found, FunctionType) and found.__module__ == module else None


def definitions_at(code: CodeType) -> list[str]:
    """A function's source, in a form that neither its place nor its layout changes."""
    statements = _top_level("".join(linecache.getlines(code.co_filename)))
    nodes = (node for statement in statements for node in ast.walk(statement))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda))
    return sorted({ast.dump(f) for f in functions if _lines(f).start == code.co_firstlineno})


@lru_cache(maxsize=4096)
def _top_level(cell: str) -> list[ast.stmt]:
    """With those under `if`, `for`, `try` and `with`."""

    def within(node: ast.AST) -> Iterator[ast.stmt]:
        for child in ast.iter_child_nodes(node):
            yield from [child] if isinstance(child, ast.stmt) else []
            yield from [] if isinstance(child, (*_DEFINITIONS, ast.expr)) else within(child)

    with suppress(SyntaxError, ValueError):  # The history holds the cells that failed too.
        return list(within(ast.parse(cell)))
    return []


def _binds(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = (own for own in ast.walk(node) if isinstance(own, ast.Name))
        stored = (own for own in names if isinstance(own.ctx, ast.Store))
        # A comprehension's variable stands to the right, and is not the cell's.
        start = (node.value.lineno, node.value.col_offset) if node.value else (0, 0)
        return any(own.id == name and (own.lineno, own.col_offset) < start for own in stored)
    return isinstance(node, _DEFINITIONS) and node.name == name


def _lines(node: ast.stmt | ast.expr) -> range:
    first = min(own.lineno for own in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _statement(node: ast.stmt, cell: str) -> _Written:
    """As it was written, with its comments, unless it is indented."""
    if node.col_offset or not isinstance(node, _DEFINITIONS):
        written = not node.col_offset and ast.get_source_segment(cell, node)
        return _Written(node, written or ast.unparse(node))
    lines, own = io.StringIO(cell).readlines(), _lines(node)
    return _Written(node, "".join(lines[own.start - 1 : own.stop - 1]).rstrip())


def _globals(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The names that it reads, each with whether that is outside any function."""
    own = set[str]()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            own.add(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield step.argval, False
        elif step.opname == "LOAD_NAME" and step.argval not in own:
            yield step.argval, True
        elif isinstance(step.argval, CodeType):
            yield from _globals(step.argval)


def _module_imports(name: str, module: ModuleType, used_in: str) -> Iterator[str]:
    """With the modules within it that are used, as `import sklearn.svm` gives `sklearn.svm`."""
    if name != module.__name__:
        yield f"import {module.__name__} as {name}"
        return
    yield f"import {name}"
    for dotted in re.findall(rf"\b{name}((?:\.\w+)+)", used_in):
        inner, found = name, module
        for part in dotted.split(".")[1:]:
            found, inner = getattr(found, part, None), f"{inner}.{part}"  # type: ignore[assignment]
            if not (isinstance(found, ModuleType) and inner in sys.modules):
                break
            yield f"import {inner}"

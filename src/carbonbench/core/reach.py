"""The part of a user's modules that one class can reach. It is all that enters that class's key.

The unit is a top-level statement. One is reached if it binds a name that a reached one uses, or if
running it may do more than bind names. Where reading the code cannot tell, more is reached: a
needless rerun costs time, but a stale result is wrong. Operators, indexing, iterating and reading
an attribute are taken to change nothing.
"""

import ast
import builtins
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from carbonbench.core.hashing import digest
from carbonbench.core.plugin_sources import LocalModule, imported_from, modules_run_by, with_parents
from carbonbench.core.source_hash import is_docstring, syntax

# Importing one of these, or subclassing one of their classes, changes no other class.
_PLAIN_LIBRARIES = sys.stdlib_module_names - {"__future__"} | {
    *("carbonbench", "numpy", "pandas", "peft", "pydantic", "scipy", "sklearn", "torch"),
    *("transformers", "typing_extensions"),
}
# Calling one of these only makes a value.
_PURE = re.compile(
    r"(abc|collections|contextlib|dataclasses|enum|math|pathlib|pydantic|typing(_extensions)?)\.\w+"
    r"|functools\.(cache|cached_property|lru_cache|partial|wraps)|logging\.getLogger|re\.compile"
    r"|numpy\.(arange|array|exp|eye|float\d+|full|int\d+|\w+space|log\d*|ones|sqrt|zeros)"
    r"|textwrap\.dedent|torch\.(inference_mode|no_grad|tensor)"
    r"|carbonbench(\.[a-z_]+)*\.\w+"
)
_PURE_BUILT_INS = {
    *("classmethod", "property", "staticmethod", "len", "range"),
    *("dict", "float", "frozenset", "int", "list", "set", "str", "tuple"),
}
# These run whenever a class is subclassed.
_HOOKS = {"__init_subclass__", "__pydantic_init_subclass__", "metaclass"}
# With one of these, code can reach what it does not name. A pickle names its classes in a file.
_REFLECTIVE_NAMES = re.compile(r"(eval|exec|globals|__import__)(\..*)?|(locals|vars)\.\(\)")
_REFLECTIVE_ATTRIBUTES = {"__globals__", "__subclasses__", "f_globals"}
_REFLECTIVE_LIBRARIES = re.compile(
    r"(builtins|gc\.get\w+|importlib|inspect|pkgutil|runpy|sys\.modules"
    r"|(cloudpickle|dill|joblib|pickle|torch)\.(loads?|Unpickler))(\..*)?|sys"
)
_READS_DOCSTRINGS = {"__doc__", "getdoc", "json_schema", "model_json_schema"}
_NEVER_TRUE = re.compile(r"__name__ == '__main__'|(typing\.)?TYPE_CHECKING")
_MOST_PARTS = 12  # of a name, which grows without end where a package re-exports its own module

Dotted = tuple[str, ...]


class _Name(NamedTuple):
    """What a module's attribute leads to. Without `parts`, it is the module itself."""

    module: str
    parts: Dotted = ()

    def __str__(self) -> str:
        return ".".join([self.module, *self.parts])


class Reach(NamedTuple):
    hash: str
    # What it uses of other modules. A call with one string is in it: `carbonbench.built_in.(icl)`.
    outside: set[str]
    moves_path: bool  # a function uses `sys.path`, so its imports may be found only once it runs


def reach(modules: Mapping[str, LocalModule], main: str, name: str) -> Reach:
    """Of `name` in the module `main`."""
    program = _Program(modules)
    found = _closure([*with_parents(main), _Name(main, (name,))], program.needed_by)
    reached = [node for node in found if isinstance(node, _Statement)]
    if any(map(_is_reflective, reached)) or any(
        map(_REFLECTIVE_LIBRARIES.fullmatch, program.outside(found))
    ):
        found = _closure([*modules, *map(_Name, modules)], program.needed_by)
    # The main module goes unnamed, since its file may be renamed.
    hashed: list[Any] = [
        ["" if statement.module == main else statement.module, syntax(statement.node)]
        for statement in program.in_order([*with_parents(main), *sorted(modules)], set())
        if statement in found
    ]
    if any(statement.words & _READS_DOCSTRINGS for statement in reached):
        hashed += [module.source.hex() for module in modules.values()]
    functions = (node for each in reached for node in each.nodes if isinstance(node, _FUNCTIONS))
    moves_path = any(used[:2] == ("sys", "path") for node in functions for used in _names(node))
    return Reach(digest([name, hashed]), program.outside(found), moves_path)


@dataclass(frozen=True, eq=False)
class _Statement:
    module: str
    package: str
    node: ast.AST

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(_walk(self.node))

    @cached_property
    def at_import(self) -> list[ast.AST]:
        """Its nodes that run when the module is imported."""
        return list(_walk(self.node, outside=_FUNCTIONS))

    @cached_property
    def binds(self) -> set[str]:
        """Of its module's names. `*` is any."""
        bound = {n for node in self.nodes if isinstance(node, ast.Global) for n in node.names}
        for node in _walk(self.node, outside=(*_FUNCTIONS, ast.ClassDef)):
            if isinstance(node, ast.alias):
                bound.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                bound.add(node.id)
            else:  # a definition, or what `except` or `case` captures
                bound.update(filter(None, (getattr(node, key, None) for key in ("name", "rest"))))
        return bound

    @cached_property
    def names(self) -> set[Dotted]:
        """Local variables too, which at worst reach a namesake."""
        return set(_names(self.node))

    @cached_property
    def uses(self) -> set[Dotted]:
        """With names in strings, such as "list[Colour]", and what a class's body imports."""
        constants = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        quoted = [name for text in constants if isinstance(text, str) for name in _quoted(text)]
        bodies = (n for node in self.nodes if isinstance(node, ast.ClassDef) for n in node.body)
        attributes = {(name,) for node in bodies for name in _imported_attributes(node)}
        endings = {parts[at:] for parts in quoted for at in range(len(parts))}
        return self.names | endings | attributes

    @cached_property
    def inherits(self) -> set[Dotted]:
        """The names that decide what subclassing it does."""
        classes = [node for node in self.at_import if isinstance(node, ast.ClassDef)]
        heads = (head for node in classes for head in (*node.bases, *node.decorator_list))
        return {name for head in heads for name in _names(head)} if classes else self.names

    @cached_property
    def words(self) -> set[str]:
        """Its attributes, keywords, variables and definitions."""
        keys = ("attr", "arg", "id", "name")
        return {getattr(node, key, "") for node in self.nodes for key in keys}

    @cached_property
    def imports(self) -> list[tuple[str, _Name]]:
        """Each name that it imports, within functions too, and what that stands for."""
        found = []
        for node in self.nodes:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom):
                    target = _Name(imported_from(node, self.package), (alias.name,))
                    found.append((alias.asname or alias.name, target))
                else:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    found.append((alias.asname or module, _Name(module)))
        return found

    def imported_as(self, used: Dotted) -> Iterator[_Name]:
        for bound, (module, parts) in self.imports:
            if bound == "*":
                yield from (_Name(module, used), _Name(module, ("__all__",)))
            elif bound == used[0]:
                yield _Name(module, (*parts, *used[1:])[:_MOST_PARTS])

    def meanings(self, used: Iterable[Dotted]) -> Iterator[_Name]:
        for name in used:
            yield from (_Name(self.module, name), *self.imported_as(name))


_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_Node = _Statement | _Name | str  # a string is the importing of that module


class _Program:
    def __init__(self, modules: Mapping[str, LocalModule]) -> None:
        self._local = {parent for name in modules for parent in with_parents(name)}
        self._statements: dict[str, list[_Statement]] = {name: [] for name in self._local}
        for name, (source, package) in modules.items():
            nodes = _split(ast.parse(source).body)
            self._statements[name] = [_Statement(name, package, node) for node in nodes]

    def needed_by(self, node: _Node) -> Iterable[_Node]:
        if isinstance(node, _Name):
            return self._behind(node)
        if isinstance(node, _Statement):
            return [*node.meanings(node.uses), *modules_run_by(node.nodes, node.package)]
        statements = self._statements.get(node, [])
        imported = (name for s in statements for name in modules_run_by(s.at_import, s.package))
        return [*filter(self._acts, statements), *imported]

    def outside(self, nodes: Iterable[_Node]) -> set[str]:
        return {str(n) for n in nodes if isinstance(n, _Name) and n.module not in self._local}

    def in_order(self, modules: Iterable[str], seen: set[str]) -> Iterator[_Statement]:
        """As they run, since one module may change what another then reads."""
        for module in modules:
            if module in self._local and module not in seen:
                seen.add(module)
                for each in self._statements[module]:
                    yield from self.in_order(modules_run_by(each.at_import, each.package), seen)
                    yield each

    def _behind(self, name: _Name) -> Iterator[_Node]:
        """The statements that bind it, and the names that those import as it."""
        module, parts = name
        statements = self._statements.get(module, [])
        if not parts or parts[0] in ("__dict__", "__getattribute__"):
            # A module that is passed around may be asked for anything.
            yield from statements
            yield from (target for statement in statements for _, target in statement.imports)
            yield from (_Name(other) for other in self._local if other.startswith(f"{module}."))
        elif parts[0] == "*":
            yield _Name(module)
        else:
            for statement in statements:
                if statement.binds & {parts[0], "*"}:
                    yield statement
                    yield from statement.imported_as(parts)
            if (inner := f"{module}.{parts[0]}") in self._local:
                yield _Name(inner, parts[1:])

    def _acts(self, statement: _Statement) -> bool:
        """Whether running it may do more than bind its names."""
        for node in statement.at_import:
            match node:
                case ast.AugAssign() | ast.With() | ast.Expr(ast.Call()):
                    return True
                case ast.Attribute(ctx=ctx) | ast.Subscript(ctx=ctx) if type(ctx) is not ast.Load:
                    return True
                case ast.Call(function) if not self._is_pure(function, statement):
                    return True
                case ast.ClassDef() if self._has_hooks(statement):
                    return True
                case ast.Import() | ast.ImportFrom() if self._is_for_effect(node, statement):
                    return True
            for decorator in getattr(node, "decorator_list", ()):
                # What `partial(register)` makes is called in turn.
                made = isinstance(decorator, ast.Call) and "partial" not in _dotted(decorator.func)
                if not (made or self._is_pure(decorator, statement)):
                    return True
        return "__getattr__" in statement.binds

    def _is_pure(self, function: ast.expr, statement: _Statement) -> bool:
        match function:
            case ast.Attribute(ast.Constant()) | ast.Attribute(attr="setter"):
                return True
        if not (name := _dotted(function)):
            return False
        found = _closure(
            statement.meanings([name]), lambda n: self._behind(n) if isinstance(n, _Name) else ()
        )
        if any(isinstance(node, _Statement) and not _only_imports(node) for node in found):
            return False
        outside = self.outside(found)
        if (hasattr(builtins, name[0]) or not outside) and ".".join(name) not in _PURE_BUILT_INS:
            return False
        return all(map(_PURE.fullmatch, outside))

    def _has_hooks(self, statement: _Statement) -> bool:
        """Whether a base may notice its subclasses, as one with a registry does."""

        def above(node: Any) -> Iterable[_Node]:
            return self._behind(node) if isinstance(node, _Name) else node.meanings(node.inherits)

        found = _closure([statement], above)
        hooks = (node.words & _HOOKS for node in found if isinstance(node, _Statement))
        return any(hooks) or not all(map(_is_plain, self.outside(found)))

    def _is_for_effect(self, node: ast.AST, statement: _Statement) -> bool:
        """A library that is imported and never used may be there to patch another."""
        modules = modules_run_by([node], statement.package)
        if all(_is_plain(name) or name.partition(".")[0] in self._local for name in modules):
            return False
        used = {name[0] for other in self._statements[statement.module] for name in other.uses}
        return not _Statement("", "", node).binds <= used


def _closure(start: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    found, pending = set[_Node](), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += following(node)
    return found


def _split(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """With one import a name, and without what is only for a script or a type checker."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.If) and _NEVER_TRUE.fullmatch(ast.unparse(node.test)):
            yield from _split(node.orelse)
        elif not is_docstring(node):
            yield node


def _walk(node: ast.AST, outside: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Without docstrings, or the bodies of these kinds of node."""
    yield node
    for field, value in ast.iter_fields(node):
        if not (field == "body" and isinstance(node, outside)):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and not is_docstring(child):
                    yield from _walk(child, outside)


def _names(node: ast.AST) -> Iterator[Dotted]:
    """The longest dotted names in it. A call with one string or none is one more part."""
    match node:
        case ast.Call(function, [], []) if name := _dotted(function):
            yield (*name, "()")
        case ast.Call(function, [ast.Constant(str(text))], []) if name := _dotted(function):
            yield (*name, f"({text})")
        case _ if name := _dotted(node):
            yield name
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names(child)


def _quoted(text: str) -> Iterator[Dotted]:
    """Prose holds no names, but for the `@name` of a query in pandas."""
    pattern = r"(?<=@)[\w.]+" if re.search(r"\w\s+\w", text) else r"[\w.]+"
    return (tuple(name.split(".")) for name in re.findall(pattern, text))


def _imported_attributes(in_class: ast.stmt) -> set[str]:
    aliases = (node for node in _walk(in_class, _FUNCTIONS) if isinstance(node, ast.alias))
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _dotted(node: ast.AST) -> Dotted:
    """Empty unless it is of the form a.b.c."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := _dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _is_plain(name: str) -> bool:
    return name.partition(".")[0] in _PLAIN_LIBRARIES


def _only_imports(statement: _Statement) -> bool:
    return isinstance(statement.node, ast.Import | ast.ImportFrom)


def _is_reflective(statement: _Statement) -> bool:
    names = map(".".join, statement.names)
    return bool(statement.words & _REFLECTIVE_ATTRIBUTES) or any(
        map(_REFLECTIVE_NAMES.fullmatch, names)
    )

"""What the generated references quote from the source: signatures, docstrings and fields."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any

_WIDTH = 100


@cache
def parsed(module: str) -> tuple[ast.Module, list[str]]:
    source = inspect.getsource(sys.modules[module])
    return ast.parse(source), source.splitlines()


def definition(module: str, name: str) -> Any:
    """The class, function or alias of that name."""
    return next(node for node in parsed(module)[0].body if name_of(node) == name)


def name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
        case ast.ClassDef(name) | ast.FunctionDef(name):
            return name
    return None


def as_written(module: str, node: ast.stmt) -> str:
    """With the comments above it and beside it."""
    lines, start = parsed(module)[1], node.lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return textwrap.dedent("\n".join(lines[start : node.end_lineno]))


def signature(function: ast.FunctionDef) -> str:
    parameters = ast.unparse(function.args).removeprefix("self").removeprefix("cls").lstrip(", ")
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"{function.name}({parameters}){returns}".replace("'", '"')


def wrapped(call: str) -> str:
    """Lines break only between parameters."""
    glued = call.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.fill(glued, _WIDTH, subsequent_indent="    ", break_long_words=False)
    return lines.replace("\0", " ")


def code(text: str) -> str:
    """Not as `python`, which marks the manual's programs."""
    return f"```py\n{text}\n```\n"


def fields(cls: type) -> Iterator[tuple[str, ast.AnnAssign]]:
    """Its public ones, each with its module."""
    for node in definition(cls.__module__, cls.__name__).body:
        is_field = isinstance(node, ast.AnnAssign) and not (name_of(node) or "_").startswith("_")
        if is_field and "exclude=True" not in ast.unparse(node):
            yield cls.__module__, node


def is_ours(thing: object) -> bool:
    return inspect.isclass(thing) and thing.__module__.startswith("carbonbench.")


def records(top: type) -> str:
    """The fields of a record, and then those of each record within it."""
    waiting, blocks = [top], []
    for cls in waiting:
        own = [field for base in cls.__mro__[::-1] if is_ours(base) for field in fields(base)]
        about = ast.get_docstring(definition(cls.__module__, cls.__name__))
        lines = [*[f'"""{about}"""'] * bool(about), *(as_written(*field) for field in own)]
        blocks.append(f"class {cls.__name__}:\n" + textwrap.indent("\n".join(lines), "    "))
        for module, node in own:
            for name in (n.id for n in ast.walk(node.annotation) if isinstance(n, ast.Name)):
                part: Any = getattr(sys.modules[module], name, None)
                if is_ours(part) and part not in waiting:
                    waiting.append(part)
    return code("\n\n".join(blocks))

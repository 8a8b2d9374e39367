"""A plug-in's key moves with all that can change its results, and with little else."""

import sys
from pathlib import Path

import pytest

from carbonbench import (
    LinearMethod,
    Method,
    Selector,
    ShiftScore,
    TuningMethod,
    UserError,
    built_in,
)
from carbonbench.core.plugins import forgetting_modules, load_plugin
from carbonbench.methods.registry import BUILT_IN, inspect_method, load_method
from carbonbench.retrieval.shift_scores import LeaveOneOut, load_score

MINE = """
import os
from carbonbench import Method
{before}

class Mine({base}):
    def adapt(self, support, seed):
        return {value}

    def evaluate(self, queries, state, seed):
        return state
{after}
"""
REGISTRY = """
SEEN = []
class Registered:
    def __init_subclass__(cls):
        SEEN.append(cls.size)
"""


def case(value, before="", after="", base="Method", **modules):
    """The files of a plug-in whose `adapt` returns `value`. A `__` in a module's name is a `/`."""
    files = {f"{name.replace('__', '/')}.py": text for name, text in modules.items()}
    return {"mine.py": MINE.format(value=value, before=before, after=after, base=base), **files}


# In each, what stands at `§` decides what `adapt` returns.
REACHED = {
    "its body": case("§"),
    "a constant": case("A", "B = §\nA = B"),
    "a function's callee": case("f()", "def g(): return §\ndef f(): return g()"),
    "a default": case("f()", "A = §\ndef f(x=A): return x"),
    "a base": case("self.a", "class Base(Method): a = §", base="Base"),
    "an import in a class": case("Other.K", "class Other:\n    from steps import K", steps="K = §"),
    "a partial decorator": case(
        "T['a']()",
        "from functools import partial\nT = {}\ndef note(name, f): T[name] = f",
        "@partial(note, 'a')\ndef f(): return §",
    ),
    "a query's variable": case(
        "len(pd.DataFrame({'x': [1, 2]}).query('x > @K and x'.removesuffix(' and x')))",
        "import pandas as pd\nK = §",
    ),
    "a schema's docstring": case(
        "Reply.model_json_schema()", "import pydantic\nclass Reply(pydantic.BaseModel): 'Say §.'"
    ),
    "an installed base": case(
        "self.a",
        "import sys\nsys.path.insert(0, 'site-packages')\nsys.modules.pop('paper', None)\n"
        "from paper import Base",
        base="Base",
        **{"site-packages__paper": "import carbonbench\nclass Base(carbonbench.Method): a = §"},
    ),
    "a later definition": case("f()", "def f(): return 0", "def f(): return §"),
    "a branch": case("A", "if os.sep:\n    A = §"),
    "the branch beside a script's": case("A", "if __name__ == '__main__': pass\nelse: A = §"),
    "a handler": case("A", "try: import absent\nexcept ImportError: A = §"),
    "a loop": case("a", "for a in [§]: pass"),
    "a capture": case("a", "match [§]:\n    case [*a]: pass"),
    "a walrus": case("a", "B = (a := §)"),
    "a deletion": case("max([1, 2])", "max = min\nif § > 1: del max"),
    "an item": case("T['a']", "T = {}", "T['a'] = §"),
    "an alias's item": case("T['a']", "T = {}\nU = T", "U['a'] = §"),
    "an addition": case("T", "T = []\nU = T\nU += [§]"),
    "a method of a constant": case("T", "T = []\nIGNORED = T.append(§)"),
    "a patch": case("self.a", after="Mine.a = §"),
    "a patch from another class": case("self.a", after="class Other:\n    Mine.a = §"),
    "a call at the top": case("A", "def f():\n    global A\n    A = §\nf()"),
    "a call in a default": case("T", "T = []\ndef f(x=T.append(§)): pass"),
    "a call in a decorator": case(
        "T", "import functools\nT = []\n@functools.lru_cache(T.append(§))\ndef f(): pass"
    ),
    "a namesake of a pure function": case("T", "T = []\ndef list(x): T.append(x)\nA = list(§)"),
    "a function given to a built-in": case("T", "T = []\nA = list(map(T.append, [§]))"),
    "a library's state": case("os.environ['A']", "os.environ['A'] = '§'"),
    "a global generator": case(
        "A", "import random\nrandom.seed(0)\nB = random.sample(range(9), §)\nA = random.random()"
    ),
    "a decorator's registry": case(
        "T[0].a", "T = []\ndef note(c): T.append(c)", "@note\nclass Other: a = §"
    ),
    "a base's registry": case("SEEN", REGISTRY, "class Other(Registered): size = §"),
    "a far base's registry": case(
        "helper.SEEN",
        "import helper\nAlias = helper.Near",
        "class Other(Alias): size = §",
        helper=f"{REGISTRY}class Near(Registered): size = 0",
    ),
    "a library's registry": case(
        "library.SEEN", "import library", "class Other(library.Registered): size = §"
    ),
    "a metaclass": case(
        "T",
        "T = []\nclass Meta(type):\n    def __init__(c, *_): T.append(c.a)\n"
        "class Base(metaclass=Meta): a = 0",
        "class Other(Base): a = §",
    ),
    "subclasses": case("Base.__subclasses__()[0].a", "class Base: pass\nclass Other(Base): a = §"),
    "globals": case("globals()['ab'.upper()]", "AB = §"),
    "vars at the top": case("A", "AB = §\nA = vars()['ab'.upper()]"),
    "eval": case("eval('ab'.upper())", "AB = §"),
    "a function's globals": case("f.__globals__['ab'.upper()]", "AB = §\ndef f(): pass"),
    "sys.modules": case("getattr(sys.modules[__name__], 'ab'.upper())", "import sys\nAB = §"),
    "importlib": case("find(__name__).AB", "from importlib import import_module as find\nAB = §"),
    "a pickle": case("pickle.loads(b'cmine\\nAB\\n.')", "import pickle\nAB = §"),
    "a docstring that is read": case("f.__doc__", "def f():\n    '§'"),
    "a quoted annotation": case(
        "Model.model_json_schema()",
        "import enum, pydantic\nclass Colour(enum.Enum): red = §\n"
        "class Model(pydantic.BaseModel):\n    a: 'list[Colour]'",
    ),
    "a name for a library to find": case("pydoc.locate('mine.AB')", "import pydoc\nAB = §"),
    "a built-in beside a star": case("self.a", "from typing import *", "A = setattr(Mine, 'a', §)"),
    "a name from a module": case("A", "from helper import B as A", helper="B = §"),
    "a module's attribute": case("h.A", "import helper as h", helper="A = §"),
    "a module that is passed": case("getattr(helper, 'a'.upper())", "import helper", helper="A=§"),
    "a module's dict": case("helper.__dict__['a'.upper()]", "import helper", helper="A = §"),
    "a module's __getattr__": case("helper.A", "import helper", helper="__getattr__ = lambda _: §"),
    "a star": case("A", "from helper import *", helper="from other import *", other="A = §"),
    "a star's list": case(
        "A", "A = 0\nfrom helper import *", helper="A = B = 1\n__all__ = [' AB'[§]]"
    ),
    "a re-export": case("A", "from helper import A", helper="from other import A", other="A = §"),
    "a lazy import": case("f()", "def f():\n    import helper\n    return helper.A", helper="A=§"),
    "a lazy global import": case(
        "f() or helper.A", "def f():\n    global helper\n    import helper", helper="A = §"
    ),
    "a lazy import's effect": case(
        "f() or os.environ['A']",
        "def f(): import helper",
        helper="import os\nos.environ['A'] = '§'",
    ),
    "an unused import's effect": case(
        "one.T", "import one, two", one="T = []", two="import three", three="import one\none.T = §"
    ),
    "the order of imports": case(
        "os.environ['A']",
        "import m§, m1, m2",
        m1="import os\nos.environ['A'] = '1'",
        m2="import os\nos.environ['A'] = '2'",
    ),
    "a library that patches": case("os.environ['A']", "import patch§"),
    "a namespace package": case("a.b.c.A", "import a.b.c", a__b__c="A = §"),
    "a package's own module": case("a.f()", "import a", a__f="def f(): return §")
    | {"a/__init__.py": "from .f import f"},
    "a package's effect": case("os.environ['A']", "import a.b", a__b="")
    | {"a/__init__.py": "import os\nos.environ['A'] = '§'"},
    "a circle": case(
        "one.A", "import one", one="B = §\nfrom two import A", two="from one import B as A"
    ),
}
LIBRARIES = {
    "site-packages/library.py": REGISTRY,
    **{f"site-packages/patch{n}.py": f"import os\nos.environ['A'] = '{n}'" for n in (1, 2)},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("A", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(LIBRARIES)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")


def write(files, mark=""):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("§", mark))


def key_and_result(files, mark=""):
    write(files, mark)
    for name in ("library", "patch1", "patch2"):
        sys.modules.pop(name, None)
    with forgetting_modules():
        method = load_method("mine.py:Mine")
        return method.code, repr(method.cls().adapt(None, 0))


@pytest.mark.parametrize("files", REACHED.values(), ids=REACHED)
def test_what_changes_its_result_changes_its_key(files):
    (key, result), (new_key, new_result) = (key_and_result(files, mark) for mark in "12")
    assert result != new_result, "This case proves nothing."
    assert key != new_key
    assert key_and_result(files, "1") == (key, result)


ORDINARY = case(
    "f(self.a) + helper.used() + len(vars(self))",
    "import json, random\nimport helper\nfrom helper import Base\n§\n"
    "random.seed(0)\nLIMIT = 1\ndef f(x): return x + LIMIT",
    "§",
    base="Base",
    helper="import random\nfrom carbonbench import Method\nrandom.seed(0)\n§\n"
    "def used(): return 1\ndef unused(): return 2\nclass Base(Method): a = 1",
)
UNREACHED = {
    "a comment": "# so",
    "a class": "class Other(Method):\n    def adapt(self, support, seed): print(seed)",
    "a function and a constant": "SIZE = 2 ** 8\nWORDS = 'a b'.split()\ndef g(x=SIZE): return x",
    "a use of an idle import": "def g(): return json.dumps(1)",
    "a lazy import": "def g(): import other",
    "a library's import": "import library\ndef g(): return library.SEEN",
    "a script's part": "if __name__ == '__main__':\n    print(globals())",
    "a type checker's part": "import typing\nif typing.TYPE_CHECKING:\n    import other",
    "reflection that it never runs": "def g(): return eval('1'), globals()",
    "a variant of a built-in": """
from carbonbench import Rates, built_in
class Other(built_in("lora")):
    rates = Rates(text_encoder=1e-2)
    @classmethod
    def is_transductive(cls, knobs): return True
""",
    "a class with knobs": """
from typing import Annotated
import numpy as np
from pydantic import Field, field_validator
from carbonbench import LinearMethod
GRID = np.linspace(0, 1, 5)
class Other(LinearMethod):
    class Knobs(LinearMethod.Knobs, frozen=True):
        k: Annotated[int, Field(ge=1)] = 1
        @field_validator("k")
        @classmethod
        def check(cls, k): return k
""",
    "a record": """
import dataclasses, functools
@dataclasses.dataclass(frozen=True)
class Row:
    seen: list = dataclasses.field(default_factory=list)
    @functools.cached_property
    def size(self): return 1
""",
    "a class with worked-out constants": """
import numpy as np, textwrap
class Other:
    bit, rates, prompt = np.log(2), np.geomspace(1, 10, 3), textwrap.dedent(" a b")
""",
    "a network": """
import torch
class Net(torch.nn.Module):
    @torch.no_grad()
    def forward(self, x): return x
""",
}


def test_a_module_that_is_found_only_while_it_runs_is_refused():
    late = "import sys\ndef f():\n    sys.path.insert(0, 'lib')\n    import late\n    return late.A"
    with pytest.raises(UserError, match=r"finds late only while it runs.*top of the file"):
        key_and_result(case("f()", late, lib__late="A = §"), "1")


@pytest.mark.parametrize("added", UNREACHED.values(), ids=UNREACHED)
def test_what_it_cannot_reach_leaves_its_key(added):
    write({"other.py": "print('loaded')"})
    assert key_and_result(ORDINARY, added) == key_and_result(ORDINARY)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "def f(x): return", "def f(x):\n    'A docstring.'\n    return"),
        ("mine.py", "import json, random", "import ast, random"),
        ("mine.py", "from helper import Base", "from helper import unused, Base"),
        ("mine.py", "return state\n", "return state\nclass Child(Mine): a = 2"),
        ("mine.py", "return state\n", "return state\nclass Sibling(Base): a = 2"),
        ("mine.py", "return state\n", "return state\n__all__ = ['Mine', 'f']"),
        ("helper.py", "return 2", "return 3"),
    ],
)
def test_an_edit_beside_it_leaves_its_key(name, old, new):
    assert old in ORDINARY[name]
    edited = ORDINARY | {name: ORDINARY[name].replace(old, new)}
    assert key_and_result(edited) == key_and_result(ORDINARY)


def test_a_method_a_selector_and_a_score_in_one_file_are_keyed_apart():
    source = """
import carbonbench as cb
class Mine(cb.built_in("trivial")): a = 'method'
class Picks(cb.Selector):
    def gains(self): return 'selector'
class Scores(cb.ShiftScore):
    def score(self, seen): return 'score'
"""

    def keys(source):
        write({"mine.py": source})
        with forgetting_modules():
            method, score = load_method("mine.py:Mine"), load_score("mine.py:Scores")
            selector = load_plugin("mine.py:Picks", "selector", Selector)
        assert method.recorded() == {f"{method.code}/mine.py": source}
        return {"method": method.code, "selector": selector.code, "score": score.code}

    before = keys(source)
    for part in before:
        after = keys(source.replace(f"'{part}'", "1"))
        assert [name for name in before if after[name] != before[name]] == [part]


def outdated_by(cls, references, monkeypatch):
    before = {name: inspect_method(reference).code for name, reference in references.items()}
    monkeypatch.setattr(cls, "version", cls.version + 1)
    return {name for name in before if inspect_method(references[name]).code != before[name]}


def test_a_version_outdates_its_class_and_the_subclasses(monkeypatch):
    assert len({inspect_method(reference).code for reference in BUILT_IN.values()}) == len(BUILT_IN)
    assert outdated_by(built_in("ridge"), BUILT_IN, monkeypatch) == {"ridge", "replay"}
    linear = {"ridge", "replay", "linear_probe", "simpleshot", "reset"}
    assert outdated_by(LinearMethod, BUILT_IN, monkeypatch) == linear
    assert outdated_by(Method, BUILT_IN, monkeypatch) == set(BUILT_IN)


USERS = """
import carbonbench as cb
from carbonbench import built_in as find
class Plain(cb.Method):
    version = 7
    adapt = evaluate = None
class OnBase(cb.TuningMethod): pass
class OnLora(cb.built_in("lora")): pass
class OnHybrid(find("hybrid")): pass
class OnIcl(find("icl")): pass
class HoldsLora(Plain):
    def setup(self): self.inner = find("lora")()
class HoldsOnBase(Plain):
    def setup(self): self.inner = OnBase()
class HoldsAny(Plain):
    def setup(self): self.inner = find(self.knobs.inner)()
class Intrudes(Plain):
    def setup(self):
        from carbonbench.methods.ridge import solve
        self.solve = solve
"""


def test_a_version_outdates_the_plugins_that_extend_or_hold_its_class(monkeypatch):
    write({"mine.py": USERS})
    names = [line[6:].partition("(")[0] for line in USERS.splitlines() if line.startswith("class")]
    plugins = {name: f"mine.py:{name}" for name in names}
    unknown = {"HoldsAny", "Intrudes"}
    on_lora = {"OnLora", "OnHybrid", "HoldsLora", *unknown}
    assert outdated_by(built_in("lora"), plugins, monkeypatch) == on_lora
    assert outdated_by(TuningMethod, plugins, monkeypatch) == {"OnBase", "HoldsOnBase", *on_lora}
    assert outdated_by(built_in("maml"), plugins, monkeypatch) == unknown
    assert outdated_by(Method, plugins, monkeypatch) == set(plugins)


@pytest.mark.parametrize(
    ("cls", "outdated"), [(LeaveOneOut, {"loo"}), (ShiftScore, {"loo", "geometry", "mine.py:S"})]
)
def test_a_score_has_a_version_too(cls, outdated, monkeypatch):
    write({"mine.py": "import carbonbench\nclass S(carbonbench.ShiftScore): score = None"})
    with forgetting_modules():
        before = {name: load_score(name).code for name in ("loo", "geometry", "mine.py:S")}
        monkeypatch.setattr(cls, "version", 2)
        assert {name for name in before if load_score(name).code != before[name]} == outdated


def test_a_built_in_that_has_moved_is_found_under_its_key():
    moved = inspect_method("carbonbench.methods.elsewhere:FeatureScore")
    assert moved.cls is built_in("feature_score")
    assert moved.code == inspect_method(BUILT_IN["feature_score"]).code

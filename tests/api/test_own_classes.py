"""A class from a notebook's cells becomes a file that does the same, or is refused."""

import linecache
import sys
from pathlib import Path
from types import ModuleType

import pytest

import carbonbench as cb
from carbonbench.api.own_classes import in_any_process
from carbonbench.core.plugins import forgetting_modules
from carbonbench.methods.registry import inspect_method, load_method

START = "import carbonbench as cb\nimport numpy as np\nfrom carbonbench import Method"
MINE = """
class Mine({base}):
    {body}
    def adapt(self, support, seed):
        return {returned}  # as written

    def evaluate(self, queries, state, seed):
        return []
"""


@pytest.fixture
def cells(project, monkeypatch):
    """Runs cells as IPython does, and returns the last class `Mine`. A kernel is too slow here."""
    main = ModuleType("__main__")
    main._ih = []
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(*sources):
        for source in sources:
            main._ih.append(source)
            name = f"<cell {id(main)} {len(main._ih)}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
            exec(compile(source, name, "exec"), vars(main))
        return getattr(main, "Mine", None)

    with forgetting_modules():
        run(START)
        yield run


def mine(returned="0", body="", base="Method"):
    return MINE.format(returned=returned, body=body, base=base)


def entered(cls):
    return load_method(in_any_process(cls)).cls


@pytest.mark.parametrize(
    ("before", "returned"),
    [
        (["T = 1", "T += 1", "def f(x):\n    return g(x) * T", "g = lambda x: x + 1"], "f(2)"),
        (["WORDS = {'a', 'b'}", "WORDS.add('c')", "D = {1: (2,), 'n': float('inf')}"], "WORDS, D"),
        (["for k in range(3):\n    pass"], "k"),
        (["from math import *", "from os.path import join as j"], "floor(pi), j('a', 'b')"),
        (["import xml.dom.minidom"], "xml.dom.minidom.__name__"),
        (["import re\nP = re.compile('a+')", "W = np.arange(3) / 2"], "P.findall('aab'), W.sum()"),
        (["from functools import cache\n@cache\ndef f(x):\n    return x + 1"], "f(1)"),
        (
            ["def twice(f):\n    return lambda: 2 * f()", "@twice\ndef one():\n    return 1"],
            "one()",
        ),
        (["def f():\n    return 4", "KINDS = {'f': f}", "g = f"], "KINDS['f'](), g()"),
        (["if True:\n    def f():\n        return '''a\n        b'''"], "f()"),
        (["def f():\n    return 1", "def f():\n    return 2"], "f()"),
        (
            [
                "from dataclasses import dataclass, field\nfrom enum import Enum\n"
                "from typing import NamedTuple",
                "class E(Enum):\n    A = 1\nclass P(NamedTuple):\n    x: int = 2",
                "@dataclass\nclass C:\n    e: E = E.A\n    p: list = field(default_factory=list)\n"
                "    @property\n    def n(self):\n        return self.e.value + P().x",
                "c = C()",
            ],
            "c.n",
        ),
    ],
)
def test_what_it_names_comes_along(cells, before, returned):
    cls = cells(*before, "unrelated = object()", mine(returned))
    assert entered(cls)().adapt(None, 0) == cls().adapt(None, 0)
    text = Path(in_any_process(cls).rpartition(":")[0]).read_text()
    assert "# as written" in text and "unrelated" not in text


def test_only_what_it_reaches_changes_its_key(cells):
    def key(*sources):
        return inspect_method(in_any_process(cells(*sources))).code

    helper = "def f():\n    return T"
    first = key("T = 1", helper, mine("f()"))
    assert key("import json\nx = 2\ndef other(): pass", helper) == first
    assert len({first, key("T = 2"), key("def f():\n    return -T"), key(mine("f() + 1"))}) == 4


def test_knobs_bases_and_earlier_versions(cells):
    knobs = "class Knobs(BaseModel):\n        k: PositiveInt = K"
    old = cells("from pydantic import BaseModel, PositiveInt", "K = 3", mine("1", knobs))
    assert entered(old).Knobs().k == 3
    new = cells(mine("2"))
    assert [entered(cls)().adapt(None, 0) for cls in (old, new)] == [1, 2]
    cls = cells("Base = cb.built_in('ridge')", "class Mine(Base):\n    main_knob = None")
    assert entered(cls).__bases__ == (cb.built_in("ridge"),)


def test_a_neighbour_comes_along_and_a_key_does_not(cells, project, monkeypatch):
    project.write("lib/lab/__init__.py", "")
    project.write("lib/lab/tools.py", "def f():\n    return 5")
    project.write("lib/lab/more.py", START + "\nfrom .tools import f" + mine("f()"))
    monkeypatch.setenv("LAB_API_KEY", "not-for-colleagues")
    cls = cells(
        "import os, sys\nsys.path.append('lib')\nfrom lab.tools import f\nimport lab.more",
        "key = os.environ['LAB_API_KEY']",
        mine("f(), key"),
    )
    file = Path(in_any_process(cls).rpartition(":")[0])
    assert (file.parent / "lab/tools.py").exists() and "colleagues" not in file.read_text()
    assert entered(cls)().adapt(None, 0) == (5, "not-for-colleagues")
    assert in_any_process(sys.modules["lab.more"].Mine) == "lib/lab.more:Mine"


def test_text_that_no_cell_shows_is_not_written(cells, project, monkeypatch):
    project.write("login.json", '{"word": "for-me-alone"}')
    monkeypatch.setenv("LAB_LOGIN", "for-me-alone")
    cls = cells(
        "import json, os, pathlib\nLOGIN = json.loads(pathlib.Path('login.json').read_text())",
        "HEADERS = {'Authorization': 'Bearer ' + os.environ['LAB_LOGIN']}",
        mine("LOGIN['word'], HEADERS['Authorization']"),
    )
    assert "for-me" not in Path(in_any_process(cls).rpartition(":")[0]).read_text()
    assert entered(cls)().adapt(None, 0) == ("for-me-alone", "Bearer for-me-alone")


BASE = "class Base(Method):\n    def f(self):\n        return 1 {} 1"


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["W = np.zeros(2)", "W[0] = 1", mine("W")], "uses `W`.*same ndarray again"),
        (["W = np.random.default_rng().random(2)", mine("W")], "uses `W`"),
        ([mine(body="t = 1"), "Mine.t = 2"], "`Mine` is not what its cell"),
        (["T = 1", mine(body="t = T"), "T = 2"], "`Mine` is not what its cell"),
        ([BASE.format("+"), mine(base="Base"), BASE.format("-")], "`Mine` is not what its cell"),
        (["T = 1", "def f(t=T): pass", "T = 2", mine("f()")], "`f` is not what its cell"),
        (["for w in [np.ones(2)]: pass", mine("w")], "no cell defines `w`"),
        (["API_KEY = 'sk-0123456789abcdef'", mine("API_KEY")], "`API_KEY`, which looks like a"),
        (["W = np.ones(2)", "W = W * 2", mine("W")], "cannot be made again.*NameError"),
    ],
)
def test_what_would_differ_is_refused(cells, sources, message):
    with pytest.raises(cb.UserError, match=f"methods.m: .*{message}"):
        cb.run({"methods": {"m": cells(*sources)}})

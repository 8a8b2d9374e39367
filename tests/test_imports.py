"""What import-linter's contracts, which are about packages, leave open."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from carbonbench.core.files import PACKAGE


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("carbonbench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_two_classes_share_a_name():
    texts = (file.read_text("utf-8") for file in PACKAGE.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []

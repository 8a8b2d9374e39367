"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from project import CHECKOUT
from ruamel.yaml import YAML

from carbonbench.data.settings import Dataset
from carbonbench.metering.settings import Carbon, Hardware, Prices
from carbonbench.study.settings import MethodEntry, Protocol, Repeats, Study
from carbonbench.study.task import Task

PAGES = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("[cr]*/README.md")]


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)[1]


def test_the_plugin_example(project):
    project.in_process = True
    project.write("my_methods.py", block("docs/plugins.md", "python"))
    project.study |= YAML(typ="safe").load(block("docs/plugins.md", "yaml"))
    utility = project.run_jobs().groupby("config").utility.mean()
    assert list(utility.index) == ["k=1", "k=3"] and utility.min() > 0.7


def test_every_config_key_is_documented():
    page = (CHECKOUT / "config" / "README.md").read_text()
    models = (Study, Task, Dataset, MethodEntry, Protocol, Hardware, Carbon, Prices, Repeats)
    keys = {key for model in models for key in model.model_fields}
    assert keys - set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page)))) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

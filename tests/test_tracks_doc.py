"""Each track's example in the manual runs: a section's Python as the plug-in of its study."""

import re

import pytest
from project import CHECKOUT
from ruamel.yaml import YAML

SECTIONS = re.split(r"^## ", (CHECKOUT / "docs" / "tracks.md").read_text(), flags=re.MULTILINE)[1:]


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_the_example(section, project):
    code, study = (
        re.search(f"```{kind}\n(.*?)```", section, re.S)[1] for kind in ("python", "yaml")
    )
    project.write("my_methods.py", code)
    project.write("stop_words.txt", "the a my")
    project.study |= YAML(typ="safe").load(study)
    project.in_process = True
    log = project.run_jobs()
    assert set(log.status) == {"ok"}, set(log.error)
    assert log.utility.mean() > 0.6

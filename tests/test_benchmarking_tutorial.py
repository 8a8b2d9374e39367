"""docs/benchmarking.md, on a small table and n-grams. test_following_the_manual.py has the real."""

import re
from pathlib import Path

import pytest
from manual import blocks_in
from project import CHECKOUT, tickets

from carbonbench.core.plugins import forgetting_modules
from carbonbench.report import stages
from carbonbench.study import suitability

SMALLER = {"banking77": "tickets.csv", r'(ways"?): 5': r"\1: 3", r'(episodes"?): \d+': r"\1: 8"}


@forgetting_modules()
def test_the_loop_the_study_and_the_rerun_agree(project, monkeypatch):
    page = (CHECKOUT / "docs/benchmarking.md").read_text("utf-8")
    for pattern, smaller in SMALLER.items():
        page = re.sub(pattern, smaller, page)
    monkeypatch.setitem(suitability.DEFAULT_BACKBONES, "text_encoder", "tfidf")
    monkeypatch.syspath_prepend(project.folder)
    project.write_table(tickets(24))
    project.in_process, names, printed = True, {}, []
    for block in blocks_in(page):
        if named := re.match(r"# (\S+)\n", block.text):
            project.write(named[1], block.text)
        elif block.language == "python":
            exec(block.text, names)
        for _, command, *words in block.commands if block.language == "sh" else ():
            if command != "run":
                printed.append(project.cli(command, *words))
                continue
            project.cli("plan", *words)  # Its jobs follow, without Snakemake.
            monkeypatch.setattr(project, "save", lambda file=words[0]: Path(file))
            project.study["name"] = project.plan().study.name
            project.run_jobs()
            stages.statistics(project.results)

    assert project.results.name == "paper-rerun" and "same in each" in printed[-1]
    logged = project.log().query("method == 'refined' and split == 'dev'").utility
    looped = [own.utility(own.run(names["Refined"])) for own in names["dev"]]
    assert looped == pytest.approx(list(logged)) and logged.mean() > 0.6
    assert "refined" in Path("results/paper/tables/results.tex").read_text()

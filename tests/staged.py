"""Stages whose answers a test knows, for a cascade."""

import pandas as pd

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.reading.log import log_of
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.results.folder import ResultsFolder

PLUGINS = '''
from carbonbench import Method, Predictions


class Reads(Method):
    """A ticket ends in its number and its label's initial. It reads those of every `nth` one."""

    model_free = True

    def adapt(self, support, seed):
        self.log("adapt")
        return [name[0] for name in support.classes]

    def evaluate(self, queries, initials, seed):
        rows = []
        for text in queries.inputs:
            self.log(text)
            number = int("0" + "".join(filter(str.isdigit, text)))
            right = initials.index(text[-1]) if text[-1] in initials else 0
            is_read = number % self.knobs.nth == 0
            best, lead = (right, 5 + number / 100) if is_read else (right - 1, 1)
            rows.append([lead * (at == best % len(initials)) for at in range(len(initials))])
        return Predictions([row.index(max(row)) for row in rows], rows)

    def log(self, line):
        with open(f"asked-{self.knobs.nth}.txt", "a") as file:
            print(line, file=file)
'''


def with_stages(project, last=None, nth=2, **knobs):
    """On hold-outs, an early stage that is sure of half of the tickets, and wrong on the rest."""
    project.write("stages.py", PLUGINS)
    project.in_process = True
    project.task.clear()
    project.task.update(dataset={"path": "tickets.csv", "group": "none"}, split={"dev": 0})
    project.task.update(shots="all", queries="natural", episodes=2)
    project.study["methods"] = {
        "early": {"method": "stages.py:Reads", "nth": nth},
        "last": last or {"method": "stages.py:Reads", "nth": 1},
        "cascade": {"stages": ["early", "last"], "tolerance": 0.1, **knobs},
    }
    return project.study["methods"]


def table_of(project, name):
    results = ResultsFolder(project.results)
    study = AnalysedLog(log_of(results), results.manifest, project.results)
    return pd.DataFrame(TABLES[name].rows(study))


def is_even(text):
    return int(text[-2]) % 2 == 0

"""Tasks as a study gives them: grids, keys and mistakes."""

from pathlib import Path

import pytest

from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.settings import Sampling
from carbonbench.study.plan import Plan
from carbonbench.study.planner import make_plan
from carbonbench.study.task_data import TaskData

STUDY = """\
tasks:
  plain: {dataset: tickets.csv, ways: 3, shots: 2, queries: 2}
  tickets:
    dataset: tickets.csv
    ways: 3
    queries: 2
    shots: 2
    %s
methods:
  all: {method: trivial}
  whole: {method: trivial, tasks: [tickets]}
"""


def plan(project, *lines, more=""):
    project.write("study.yaml", STUDY % "\n    ".join(lines) + more)
    return make_plan(Path("study.yaml"), Store())


def test_a_grid_is_one_paired_task_a_value_and_methods_name_all_or_one(project):
    one = '  one: {method: trivial, tasks: "tickets:shift.typos=0.2"}'
    planned = plan(project, "shift: {labels: abstract}", "grid: {shift.typos: [0, 0.2]}", more=one)
    grid = ["tickets:shift.typos=0", "tickets:shift.typos=0.2"]
    ran = {m: [r.task for r in planned.runs if r.method == m] for m in planned.study.methods}
    assert ran == {"all": ["plain", *grid], "whole": grid, "one": grid[1:]}
    assert [task.severity for task in planned.tasks.values()] == [None, 0, 0.2]
    assert len({task.pairing for task in planned.tasks.values()}) == 1
    assert len({task.draws["test"].key for task in planned.tasks.values()}) == 3
    planned.freeze()
    assert Plan.frozen(planned.folder).specs.keys() == planned.specs.keys()


def test_severity_0_shares_the_clean_tasks_results(project):
    tasks = plan(project, "shift: {typos: 0, labels: true, rotate: 0}").tasks
    assert tasks["plain"].draws == tasks["tickets"].draws


def test_a_grid_sweeps_any_key_and_into_keys_written_in_short(project):
    planned = plan(project, "grid: {split.dev: [0, 0.25], dataset.label: label}")
    assert [task.split.dev for task in planned.study.tasks.values()] == [0.3, 0, 0.25]
    assert len(planned.pools) == 3
    turned = plan(project, "shift: {rotate: {rank: 4}}", "grid: {shift.rotate.angle: [0, 30]}")
    assert [task.rotation and task.rotation.rank for task in turned.tasks.values()] == [
        None,
        None,
        4,
    ]
    project.task |= {"grid": {"dataset": [project.task.pop("dataset")]}}
    assert list(project.plan().tasks) == ["tickets:dataset=tickets.csv"]


def test_a_diagnostic_split_gets_episodes_of_its_own(project):
    planned = plan(project, "split: {dev: 0, diagnostic: 0.4}", "episodes: 7")
    runs = [(run.split, run.episodes) for run in planned.runs if run.method == "whole"]
    assert runs == [("test", 7), ("diagnostic", 7)]


def test_a_lone_entity_type_cannot_be_permuted(project):
    project.write("names.conll", "".join(f"Ann{n} B-name\nsang O\n\n" for n in range(9)))
    project.task |= {"dataset": "names.conll", "ways": "all", "shift": {"labels": "permuted"}}
    with pytest.raises(UserError, match="lone class"):
        project.plan()


def test_rows_set_aside_for_a_shift_that_is_not_made(project):
    rows = (f"w{n} x,c{n % 3},O B-k{n % 3},g{n // 2},{n}\n" for n in range(90))
    project.write("t.csv", "text,label,tags,g,t\n" + "".join(rows))
    dataset = {"path": "t.csv", "label": "label", "group": "g", "time": "t"}
    project.task |= {"dataset": dataset, "split": {"later": 0.5}, "queries": "all"}
    assert project.plan().tasks["tickets"].description == "3-way 2-shot, all queries"
    dataset["label"] = "tags"
    with pytest.raises(UserError, match="a sentence has several"):
        project.plan()


def test_a_source_in_the_same_file_shares_its_groups_however_they_are_written(project):
    project.write("t.csv", "text,label,domain,g\na,x,north,Ann\nb,x,south,ANN\nc,x,south,Bo")
    target = Dataset(path="t.csv", group="g", domains="north")
    source = Dataset(path="./t.csv", group="g", domains="south")
    data = TaskData.load(target, source, None, "cross_domain")
    assert [item.input for item in data.pools(Splitter(Split(), "cross_domain"))["dev"]] == ["c"]


MISTAKES = {
    "grid: {shift.typo: [0, 1]}": r":8: tasks.tickets.grid.shift.typo: .*Did you mean 'typos'",
    "grid: {shift.typos: [0, 2]}": r":8: tasks.tickets.grid.shift.typos: .*2 is not allowed",
    "grid: {shots: [1, 2]}": r":8: .*'shots' is both fixed and in the grid",
    "grid: {unlabelled: [0, 9]}": r":3: tasks.tickets: The class 'billing' .* needs 13",
    "grid: {shift.typos: []}": r":8: .*at least 1 item",
    "grid: [1]": r":8: tasks.tickets.grid: .*not a map",
    "shift: {blur: 1}": r"'blur' does not apply to text. Use style, typos",
    "shift: {labels: permutated}": r":8: .*Did you mean 'permuted'",
    "shift: {labels: described}": r"no description of 'billing'.*dataset.descriptions",
    "shift: {time: 1}": r"split: \{later: 0.5\}",
    "shift: {rotate: {angle: 9, rank: 3}}": r":8: .*multiple of 2",
    "episodes: '9'": r":8: .*'9' is text. Write a whole number, without quotes",
    "stratify: yes": r":8: .*'yes' is text. Write true or false",
    "episodes:\u00a09": r"not valid YAML.*no-break spaces",
    "split: officail": r":8: .*Write `official`",
    "split: {dev: 0.5, memory: 0.5}": r"nothing for test",
    "split: {dev_domains: [a]}": r"Set regime: cross_domain",
    "source: tickets.csv": r"Set regime: cross_domain",
    "regime: cross_domain\n    source: tickets.csv": r"Every example of the source shares",
    "regime: cross_label\n    dev_episodes: 1": r"1 class in the dev split, but ways is 3",
    "diagnostic_episodes: 3": r"Set split.diagnostic above 0",
    "variable: {shots: [1, 3]}": r"`shots` is both fixed and variable",
    "variable: {ways: [3, 2]}": r":8: .*range is empty",
    "variable: {imbalance: true}": r"no range to draw from",
    "family: taging": r":8: .*Did you mean 'tagging'",
    "family: decision\n    utility: accuracy": r"Unknown utility 'accuracy' for decision.*reward",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake(project, line):
    with pytest.raises(UserError, match=MISTAKES[line]):
        plan(project, line)


def test_a_shape_is_described_in_plain_words():
    assert Sampling(queries=1).describe("classification") == "5-way 5-shot, 1 query a class"
    assert Sampling(queries="all").describe("classification") == "5-way 5-shot, all queries"

"""A fixed support with a fixed test set."""

import numpy as np
import pytest
from project import tickets

import carbonbench
from carbonbench import UserError
from carbonbench.stats.new_rows import Design, growth_to_decide
from carbonbench.study.task import Task

ROWS = tickets(6)
SHOWN, ASKED = ROWS[::3], [row for row in ROWS if row not in ROWS[::3]]
FILES = {"path": "shown.csv", "test": "asked.csv"}


def write(project, name, rows, more=""):
    lines = [f"text,label{more and ',split'}", *(f"{text},{label}{more}" for text, label in rows)]
    project.write(name, "\n".join(lines))


@pytest.fixture(autouse=True)
def files(project):
    write(project, "shown.csv", SHOWN, ",test")  # The study's word for the file comes first.
    write(project, "asked.csv", ASKED)
    write(project, "parts/train.csv", SHOWN)
    write(project, "parts/test.csv", ASKED)


def texts(rows):
    return sorted(text for text, _ in rows)


@pytest.mark.parametrize(
    "task", [{"dataset": FILES}, {"dataset": "parts", "split": "official", "shots": "all"}]
)
def test_one_line_gives_one_episode_of_exactly_those_rows(task):
    [episode] = carbonbench.episodes(task)
    assert sorted(episode.support.inputs) == texts(SHOWN)
    assert sorted(episode.queries.inputs) == texts(ASKED)
    written = Task.model_validate(task)
    assert Task.model_validate(written.model_dump(mode="json")).model_dump() == written.model_dump()


def test_with_shots_the_support_is_drawn_and_the_test_set_stays_whole():
    drawn = list(carbonbench.episodes({"dataset": FILES, "shots": 1, "episodes": 3}))
    assert [sorted(episode.queries.inputs) for episode in drawn] == [texts(ASKED)] * 3
    assert all(sorted(episode.support.labels) == [0, 1, 2, 3] for episode in drawn)
    assert len({frozenset(episode.support.inputs) for episode in drawn}) > 1


def test_a_test_row_is_never_in_the_support_and_a_change_to_the_file_is_seen(project):
    project.study["tasks"] = {"tickets": {"dataset": FILES}}
    before = project.plan().tasks["tickets"]
    write(project, "asked.csv", [*ASKED, SHOWN[0]])
    after = project.plan().tasks["tickets"]
    assert after.pool.key != before.pool.key and "later official part" in " ".join(after.warnings)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"dataset": FILES, "split": {"dev": 0.3}}, "Shares would mix"),
        ({"dataset": FILES | {"path": "parts"}}, "parts of its own: test, train"),
        ({"dataset": FILES | {"path": "digits"}}, "`test` does not apply"),
        ({"dataset": FILES | {"test": "gone.csv"}}, "'gone.csv' does not exist"),
        ({"dataset": FILES | {"test": "hidden.csv"}}, "hidden.csv: No row has a label"),
    ],
)
def test_what_cannot_be_a_fixed_set_is_named(project, task, message):
    write(project, "hidden.csv", [("a text", "-1")])
    with pytest.raises(UserError, match=message):
        carbonbench.episodes(task)


@pytest.mark.parametrize(("same_rows", "remedy"), [(True, "rows"), (False, "episodes")])
def test_only_more_rows_decide_on_a_fixed_test_set(same_rows, remedy):
    rows, zeros = np.arange(100), np.zeros(100, int)
    design = Design(rows, zeros, zeros, np.full(100, 0.01), same_rows=same_rows)
    gap = design.gap(1.0 * (rows < 10), 1.0 * (rows >= 95))
    assert growth_to_decide(gap, gap.value, 0.05).of == remedy

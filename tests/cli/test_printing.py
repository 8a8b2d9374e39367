"""What the commands print of a large plan, while they work, and when a method fails."""

from carbonbench.api.progress import Progress
from carbonbench.cli.plan import print_runs
from carbonbench.study.forecast import Forecast


def test_the_clock_runs_on_after_the_last_episode():
    progress = Progress("Checking the study")
    progress.handle("started", shards={"a": ["m", 0, 2]}, trainings={}, cached=0)
    progress.handle("episode", shard="a", done=2)
    [task] = progress.bar.tasks
    assert task.description == "2/2 episodes" and not task.finished


def test_a_plugins_traceback_starts_in_the_plugin(project):
    project.in_process = True
    project.after_adapting("support.label")
    output = project.cli("check", "study.yaml", status=1)
    [frame] = [line for line in output.splitlines() if 'File "' in line]
    assert "mine.py" in frame and "no attribute 'label'" in output


def test_a_large_plan_shows_every_method_and_what_its_estimate_covers(capsys):
    runs = [
        Forecast(task, "test", "old", f"k={k}", 0, 1, 2, "more episodes", 3, 0.5, "its own shards")
        for task in "ab"
        for k in range(30)
    ]
    print_runs(
        [*runs, Forecast("a", "test", "mine", "default", 0, 0, 5, "new method", *[None] * 3)]
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:3] == [
        "2 tasks old 30 configs 60 120 more episodes 3 min 30 J",
        "a mine default 0 5 new method unknown unknown",
    ]
    assert lines[-2].startswith("From past shards, for 120 of them: 3 min of jobs")
    assert lines[-1].startswith("No estimate for 5 shards")

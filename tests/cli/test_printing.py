"""What the commands print while they work, and when a method fails."""

from carbonbench.cli.progress import RunProgress


def test_the_clock_runs_on_after_the_last_episode():
    progress = RunProgress()
    progress.handle({"kind": "started", "shards": {"a": ["m", 0, 2]}, "trainings": {}, "cached": 0})
    progress.handle({"kind": "episode", "shard": "a", "done": 2})
    [task] = progress.bar.tasks
    assert task.description == "2/2 episodes" and not task.finished


def test_a_plugins_traceback_starts_in_the_plugin(project):
    project.in_process = True
    project.after_adapting("support.label")
    output = project.cli("check", "study.yaml", status=1)
    [frame] = [line for line in output.splitlines() if 'File "' in line]
    assert "mine.py" in frame and "no attribute 'label'" in output

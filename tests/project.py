"""A user's working folder, and the ways to run a study in it."""

import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import chdir, nullcontext
from pathlib import Path

import in_process
import pandas as pd
import psutil

from carbonbench.cli import app
from carbonbench.core.store import Store
from carbonbench.harness.jobs import calibration_job, train_job
from carbonbench.harness.launching import preparation
from carbonbench.harness.launching.steps import run_steps
from carbonbench.harness.merging.merge import merge
from carbonbench.study.inventory import Inventory
from carbonbench.study.planner import make_plan

CHECKOUT = Path(__file__).parents[1]
PLUGINS = CHECKOUT / "examples" / "plugins"
FAKE_NVML = str(CHECKOUT / "tests" / "fakes" / "nvml")
TOPICS = {
    "billing": "invoice charge refund payment receipt overcharged fee",
    "login": "password locked signin account username reset code",
    "shipping": "parcel courier delivery tracking late address box",
    "returns": "broken exchange damaged replace warranty faulty label",
}
PLUGIN = '''
import os
import random
import time

from carbonbench import Method


class Guess(Method):
    """Right about as often as `skill` says."""

    model_free = True

    def adapt(self, support, seed):
        with open("calls.txt", "a") as calls:
            print(vars(self.knobs).get("skill"), seed, file=calls)
        time.sleep(getattr(self.knobs, "pause", 0))
        return support

    def evaluate(self, queries, support, seed):
        def nearest(text):
            overlap = [len(set(text.split()) & set(s.split())) for s in support.inputs]
            return support.labels[overlap.index(max(overlap))]

        skill = getattr(self.knobs, "skill", 1)
        return [nearest(text) if random.random() < skill else 0 for text in queries.inputs]
'''


def example_plugin(name):
    return (PLUGINS / f"{name}.py").read_text()


def tickets(per_class=12):
    rng = random.Random(0)
    return [
        (f"{' '.join(rng.sample(words.split(), 3))} case{index}{label[0]}", label)
        for label, words in TOPICS.items()
        for index in range(per_class)
    ]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def still_running(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write_table(tickets())
        self.write("mine.py", PLUGIN)
        self.task = {"dataset": "tickets.csv", "ways": 3, "shots": 2, "queries": 2, "episodes": 4}
        self.study = {
            "tasks": {"tickets": self.task},
            "methods": {"guess": {"method": "mine.py:Guess", "grid": {"skill": [1]}}},
            "protocol": {"shard_size": 4},
            "analysis": {"costs": {"joules": {"budgets": [1], "range": [0.001, 10]}}},
        }
        self.environment = {}
        # Far quicker, for a test that is not about processes, their imports or `environment`.
        self.in_process = False

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def after_adapting(self, statement):
        self.edit("mine.py", "return support\n", f"{statement}\n        return support\n")

    def hold_episodes(self):
        """The plug-in waits in `adapt` for as long as the returned file exists."""
        self.after_adapting("while os.path.exists('hold'): time.sleep(0.02)")
        return self.write("hold", "")

    def write_table(self, rows):
        self.write("tickets.csv", "text,label\n" + "".join(f"{t},{label}\n" for t, label in rows))

    def save(self):
        self.write("study.tmp", json.dumps(self.study, indent=2)).replace(
            self.folder / "study.yaml"
        )
        return Path("study.yaml")

    def plan(self):
        with chdir(self.folder):
            return make_plan(self.save(), Store())

    def run_jobs(self, redo=None):
        """The workflow up to the merge, without Snakemake. Returns the log."""
        plan, store = self.plan(), Store()
        with chdir(self.folder), in_process.workers() if self.in_process else nullcontext():
            inventory = preparation.clear_the_way(Inventory.take(plan, store), store, redo)
            preparation.give_up_set_aside(store)
            while self._run_round(inventory, store) and plan.races:
                inventory = preparation.so_far(plan, store)
            merge(inventory.plan, store)
        return self.log()

    @staticmethod
    def _run_round(inventory, store):
        plan, jobs = inventory.plan, preparation.jobs_to_run(inventory)
        preparation.record_derived(plan, store)
        preparation.freeze(plan, store)
        if plan.calibration:
            calibration_job.store_calibration(store, plan.calibration.key)
        for job in (job for job in jobs if job.pool):
            run_steps(store, job)
        for address in inventory.pending_trainings:
            train_job.store_training(store, plan.trainings[address].key)
        for job in (job for job in jobs if not job.pool):
            run_steps(store, job)
        return jobs

    def start(self, *command, **options):
        self.save()
        environment = {**os.environ, **self.environment}
        # The test's folders come first, but must not hide the package that is being tested.
        if "PYTHONPATH" in self.environment.keys() & os.environ.keys():
            environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=environment,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options},
        )

    def execute(self, *command, status=0):
        process = self.start(*command)
        output, _ = process.communicate(timeout=1800)
        assert process.returncode == status, output
        return output

    def call(self, main, *arguments, status=0):
        with chdir(self.folder):
            self.save()
            found, output = in_process.command(main, arguments)
        assert found == status, output
        return output

    def cli(self, *arguments, status=0):
        if self.in_process:
            return self.call(app.main, *arguments, status=status)
        return self.execute(sys.executable, "-m", "carbonbench.cli", *arguments, status=status)

    def start_run(self, *arguments, **options):
        command = (sys.executable, "-m", "carbonbench.cli", "run", "study.yaml")
        return self.start(*command, *arguments, **options)

    def snakemake_command(self, *arguments):
        snakemake = [sys.executable, "-m", "snakemake", *arguments, "-s", CHECKOUT / "Snakefile"]
        return [*snakemake, "--cores", "2", "--configfile", "study.yaml"]

    def snakemake(self, *arguments, status=0):
        """The number of jobs of each rule that bare Snakemake ran, or would run."""
        command = self.snakemake_command(*arguments)
        if self.in_process:
            from snakemake.cli import main

            output = self.call(main, *command[3:], status=status)
        else:
            output = self.execute(*command, status=status)
        table = output.partition("Job stats:")[2].partition("\ntotal")[0]
        counts = re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
        return {rule: int(count) for rule, count in counts if rule != "all"}

    @property
    def results(self):
        return self.folder / "results" / self.study.get("name", "study")

    def log(self):
        return pd.read_parquet(self.results / "episodes.parquet")

    def predictions(self):
        return self.log()[["task", "method", "config", "episode", "status", "output_hash"]]

    def manifest(self):
        return json.loads((self.results / "manifest.json").read_text())

    def shards(self):
        paths = (self.folder / "results" / "store" / "shards").rglob("[!.]*.json.gz")
        return {path.relative_to(self.folder): path.read_bytes() for path in sorted(paths)}

    def calls(self):
        """One line for each time that the plug-in adapted, warm-ups included."""
        path = self.folder / "calls.txt"
        return path.read_text().splitlines() if path.exists() else []

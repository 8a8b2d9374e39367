"""Exports fitted on 400 of Banking77's training rows, and held to the same classes' test rows.

It sets each model's mean confidence beside its accuracy. The folders are left in the directory
that is given, if one is.
"""

import csv
import json
import random
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from in_process import ENCODER

import carbonbench
from carbonbench.core.store import Store
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.deploy.exporting import export
from carbonbench.harness.launching.preparation import freeze
from carbonbench.methods.common.probabilities import probabilities
from carbonbench.study.planner import make_plan

CLASSES, ROWS = 10, 400
METHODS = {
    "tfidf": {"method": "simpleshot", "backbone": "tfidf"},
    "simpleshot": {"backbone": ENCODER},
    "linear_probe": {"backbone": ENCODER},
    "lora": {"backbone": ENCODER, "steps": 4},
    "icl": {"backbone": "HuggingFaceTB/SmolLM2-135M", "demos": 20},
}


def write_study() -> list[tuple[str, str]]:
    """Returns the test rows."""
    data, rng = load(Dataset(path="banking77")), random.Random(0)
    classes = rng.sample(data.classes(), CLASSES)
    train, test = (
        [(e.input, e.label) for e in sorted(data.examples) if e.label in classes and e.part == part]
        for part in ("train", "test")
    )
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rng.sample(train, ROWS)])
    task = {"dataset": "rows.csv", "shots": 2, "queries": 2}
    Path("study.yaml").write_text(json.dumps({"tasks": {"banking": task}, "methods": METHODS}))
    return test


def compare() -> None:
    texts, labels = zip(*write_study(), strict=True)
    freeze(plan := make_plan(Path("study.yaml"), Store()), Store())
    for name in METHODS:
        began = time.process_time()
        held_out = export(plan.folder, name, Path(name)).held_out
        seconds, model = time.process_time() - began, carbonbench.load(name)
        scores = model.scores(texts)
        accuracy = np.mean(np.array(model.classes)[scores.argmax(axis=1)] == labels)
        plain, calibrated = (
            probabilities(scores, temperature).max(axis=1).mean()
            for temperature in (1, model.manifest.temperatures)
        )
        size = sum(path.stat().st_size for path in Path(name).rglob("*")) / 1e6
        print(
            f"{name}: held out {held_out.accuracy:.3f} ({held_out.rows} rows), test {accuracy:.3f} "
            f"({len(texts)}), confidence {calibrated:.3f}, by a plain softmax {plain:.3f}; "
            f"{seconds:.0f} CPU-seconds to export, {size:.2f} MB",
            flush=True,
        )


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(sys.argv[1] if sys.argv[1:] else folder):
        compare()

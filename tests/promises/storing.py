"""Keeps what this version stores (`make stored`) or its manual (`make manual`), for later tests.

The archive in stored/ is a user's working folder, made from synthetic rows and random tiny models:

    study.yaml, tickets.csv, sets.csv, mine.py, encoder/
    results/store/, results/study/     less the figures and the page, which nothing reads back
    exports/NAME/                      one for each kind of state that a method has
    expected.json                      what the commands printed, and the exports' scores
"""

import gzip
import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import in_process
import pandas as pd
from exports import exported, planned
from project import CHECKOUT, Project, tickets
from tiny_models import tiny_encoder, tiny_lm

import carbonbench
from carbonbench.cli import app
from carbonbench.core.store import Store
from carbonbench.deploy.exporting import export
from carbonbench.report import stages

STORED = Path(__file__).parent / "stored"
ARCHIVES = sorted(STORED.glob("*.tar.xz"), key=lambda p: [*map(int, p.name.split(".")[:-2])])
MANUALS = Path(__file__).parent / "manuals"
FOLDER = "results/study"
ORPHAN = "shards/cpu/of/no/study/0-1"
INPUTS = ["refund my invoice", "the courier is late", "reset password", "sunny in paris"]
COMMANDS = {
    "show": f"show {FOLDER} --task tickets --method ridge --episode 1 --json",
    "recommend": f"recommend {FOLDER} --task tickets --cost tokens --predictions 1000 --json",
    "compare": f"compare {FOLDER} {FOLDER} --json",
    "plan": "plan study.yaml --json",
    "data inspect": "data inspect tickets.csv --json",
}
PLUGIN = """
from collections import Counter
from typing import NamedTuple

import numpy as np

from carbonbench import Method, Predictions


class Known(NamedTuple):
    words: list[set[str]]


class Overlap(Method):
    model_free = True

    def prepare(self, dev):
        return Counter(word for text in dev.examples().inputs for word in text.split())

    def adapt(self, support, seed):
        known = Known([set() for _ in support.classes])
        for text, label in zip(support.inputs, support.labels):
            known.words[label].update(text.split())
        return known

    def evaluate(self, queries, known, seed):
        def likeness(text, words):
            return sum(1 + self.artefact.get(word, 0) for word in words & set(text.split()))

        scores = np.array([[likeness(q, words) for words in known.words] for q in queries.inputs])
        return Predictions(scores.argmax(axis=1), scores.astype(float))
"""
_SHAPE = {"dataset": "tickets.csv", "ways": 2, "shots": 2, "queries": 2, "episodes": 4}
_SETS = {"dataset": "sets.csv", "family": "multi_label"}
_ON_TICKETS = {"tasks": ["tickets"]}
STUDY = {
    "tasks": {
        "tickets": _SHAPE | {"split": {"dev": 0.3, "memory": 0.2}, "dev_episodes": 4},
        "blocks": _SHAPE | {"continual": {"block": 2}},
        "raced": _SHAPE | {"episodes": {"max": 12, "tolerance": 0.1}},
        "clients": _SHAPE | {"federated": {"clients": 2}},
        "open": _SHAPE | {"out_of_scope": 0.3},
        "sets": _SHAPE | _SETS,
    },
    "memories": {"main": {"kind": "labelled"}},
    "methods": {
        "overlap": {"method": "mine.py:Overlap", **_ON_TICKETS},
        "ridge": {"backbone": "tfidf", "grid": {"retrieved": [0, 2]}, **_ON_TICKETS},
        "reset": {"backbone": "tfidf", "tasks": ["blocks"]},
        "simpleshot": {"backbone": "tfidf", "tasks": ["clients"]},
        "kernel_ridge": {"backbone": "tfidf", "tasks": ["open", "sets"]},
        "cascade": {"stages": ["kernel_ridge", "means"], "tolerance": 0.3, **_ON_TICKETS},
        # They share calls and a table of embeddings, and differ in their counts.
        "means": {"method": "simpleshot", "backbone": "encoder", "tasks": ["raced"]},
        "probe": {"method": "ridge", "backbone": "encoder", "tasks": ["raced"], "episodes": 8},
    },
    "gates": {"gate": {"actions": ["ridge"], "lambdas": [0.01], **_ON_TICKETS}},
    "protocol": {"metered": 4, "repeats": {"episodes": 2, "same_seed": 1, "new_seed": 0}},
    # Declared, so that every machine finds the same keys.
    "hardware": {"device": "cpu", "cpu_model": "*", "sensor": "model", "cpu_watts": 5},
    "prices": {"device_hour": 1},
    "analysis": {
        "costs": ["joules", "tokens"],
        "ablations": [{"method": "ridge", "knob": "retrieved"}],
    },
}
_SMALL = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_TUNED, _BRIEFLY = {"steps": 2, "lr": 0.05}, {"meta_train": {"episodes": 2}}
EXPORTS = {
    "plugin": {"method": "mine.py:Overlap"},
    "trivial": {"method": "trivial"},
    "simpleshot": {"method": "simpleshot", "backbone": "tfidf"},
    "linear_probe": {"method": "linear_probe", "backbone": "encoder", "whiten": "support"},
    "ridge": {"method": "ridge", "backbone": "encoder", "retrieved": 2, "keys_from": "queries"},
    "sparse": {"method": "ridge", "backbone": "tfidf", "transductive": True},
    "running_means": {"method": "running_means", "backbone": "encoder"},
    "replay": {"method": "replay", "backbone": "encoder"},
    "protonet": {"method": "protonet", "backbone": "encoder", **_BRIEFLY},
    "maml": {"method": "maml", "backbone": "encoder", **_BRIEFLY},
    "setfit": {"method": "setfit", "backbone": "encoder", **_TUNED},
    "adapter": {"method": "adapter", "backbone": "encoder", **_TUNED},
    "lora": {"method": "lora", "backbone": "lm", **_TUNED},
    "hybrid": {"method": "hybrid", "backbone": "encoder", "retrieved": 2, **_TUNED},
    "icl": {"method": "icl", "backbone": "lm", "demos": 4},
    "calibrated": {"method": "icl", "backbone": "lm", "demos": 4, "calibration": "contextual"},
    "blend": {"method": "blend", "backbone": "encoder"},
}
# Not int8, whose folder is of the same form, and whose scores differ between kinds of CPU.
PORTABLE = {
    "ngrams": {"method": "linear_probe", "backbone": "tfidf", "centre": "support"},
    "onnx": {"method": "blend", "backbone": "encoder", "runtime": "onnx"},
    "static": {"method": "lda", "backbone": "encoder", "runtime": "static"},
}
# A cascade's last stage, after n-grams. The first makes a portable folder.
LAST_STAGES = {"cascade": PORTABLE["onnx"], "staged": EXPORTS["blend"]}


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        packed.extractall(folder)
    return json.loads((folder / "expected.json").read_text())


def command(line, status=0):
    found, output = in_process.command(app.main, line.split())
    assert found == status, output
    return output


def _store_the_study(project):
    project.study = STUDY
    assert set(project.run_jobs().status) == {"ok"}
    stages.statistics(project.results)
    Store().write(ORPHAN, {})
    return {name: json.loads(command(line)) for name, line in COMMANDS.items()}


def _store_the_cascades(project, out):
    for name, last in LAST_STAGES.items():
        project.study["methods"] = {
            "early": PORTABLE["ngrams"],
            "last": last,
            "cascade": {"stages": ["early", "last"], "tolerance": 0.1},
        }
        with mock.patch.dict(project.task, split={"dev": 0}):
            planned(project)
            stored = export(project.results, "cascade", out / name).staging.stages
        assert None not in [stage.share for stage in stored], "a stage was dropped"


def _store_the_exports(project, out):
    tiny_lm(project.folder / "lm", **_SMALL)
    project.task["split"] = {"dev": 0.3, "memory": 0.2}
    project.study |= {"hardware": STUDY["hardware"], "memories": STUDY["memories"]}
    for name, entry in EXPORTS.items():
        exported(
            project, entry, out / name, portable=False, holdout=name in ("simpleshot", "blend")
        )
    for name, entry in PORTABLE.items():
        exported(project, entry, out / name)
    _store_the_cascades(project, out)
    project.task |= _SETS
    exported(project, {"method": "kernel_ridge", "backbone": "tfidf"}, out / "sets")
    exported(project, EXPORTS["adapter"], out / "tuned_sets")
    models = {own.name: carbonbench.load(own, trust_code=True) for own in sorted(out.iterdir())}
    abstaining = {name: model for name, model in models.items() if model.manifest.abstention}
    return {
        "scores": {name: model.scores(INPUTS).tolist() for name, model in models.items()},
        "novelty": {name: model.novelty(INPUTS).tolist() for name, model in abstaining.items()},
    }


def _project(folder):
    project = Project(folder)
    project.in_process = True
    project.write_table(tickets(16))
    rows = (f"{text},{label}{';urgent' * ('case1' in text)}\n" for text, label in tickets(16))
    project.write("sets.csv", "text,labels\n" + "".join(rows))
    project.write("mine.py", PLUGIN)
    tiny_encoder(project.folder / "encoder", **_SMALL)
    return project


def _check_anonymous(folder):
    private = [str(folder.parent), str(CHECKOUT), sys.prefix, f"{Path.home()}/"]
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        elif path.suffix == ".parquet":
            content = pd.read_parquet(path).to_csv().encode()
        for text in (*private, f'"{socket.gethostname()}"', f",{socket.gethostname()},"):
            assert text.encode() not in content, f"{path} holds {text}"


def pages(root):
    return [root / "README.md", root / "config" / "README.md", *sorted(root.glob("docs/*.md"))]


def pack(folder, paths, archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as packed:
        for path in paths:
            packed.add(path, path.relative_to(folder), filter=anonymous)


def main():
    archive = STORED / f"{carbonbench.__version__}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists. Raise the version, or delete it if it was never released.")
    machine = mock.patch.multiple("platform", node=lambda: "a-node", platform=lambda: "a-system")
    with tempfile.TemporaryDirectory() as scratch, machine:
        os.environ["CARBONBENCH_CACHE"] = f"{scratch}/cache"
        kept, other = _project(Path(scratch, "kept")), _project(Path(scratch, "other"))
        with chdir(kept.folder):
            expected = _store_the_study(kept)
        with chdir(other.folder):
            expected["inputs"] = INPUTS
            expected |= _store_the_exports(other, kept.folder / "exports")
        kept.write("expected.json", json.dumps(expected, indent=1))
        shutil.rmtree(kept.folder / "results" / "store" / "locks")
        _check_anonymous(kept.folder)
        pack(kept.folder, sorted(kept.folder.iterdir()), archive)
    print(f"Wrote {archive}: {archive.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    if sys.argv[1:] == ["manual"]:
        pack(CHECKOUT, pages(CHECKOUT), MANUALS / f"{carbonbench.__version__}.tar.xz")
    else:
        main()

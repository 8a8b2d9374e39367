"""Peak memory of a study, an export and its predictions on `tfidf`, beside scikit-learn's pipeline.

Each row splices two Banking77 training texts of one class, and ends in a reference number, which
widens the vocabulary as real tickets do. Both sides then predict the real test texts. Each command
is a process of its own. Exits with 1 if one of ours takes 2 GB, or over twice the pipeline's peak.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

MOST_MB, MOST_RATIO = 2000, 2.0
BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024
METHODS = ("simpleshot", "ridge", "linear_probe")
STUDY = """
name: tickets
tasks:
  tickets:
    dataset: {path: train.csv, input: text, label: label}
    split: {dev: 0}
    shots: {max: 13}
    queries: natural
    holdout: 0.005
    episodes: 3
methods:
  simpleshot: {backbone: tfidf}
  ridge: {backbone: tfidf}
  linear_probe: {backbone: tfidf, C: 100}
"""
READ = """
import csv, sys
import numpy as np
def read(name):
    with open(name, newline="", encoding="utf-8") as file:
        return map(list, zip(*list(csv.reader(file))[1:]))
texts, labels = read("test.csv")
"""
OURS = f"""{READ}
import carbonbench
model = carbonbench.load(sys.argv[1])
assert model.manifest.rows == len(next(read("train.csv")))
print(np.mean(np.array(model.predict(texts)) == labels))
"""
PEER = f"""{READ}
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
heads = dict(ridge=RidgeClassifier(), linear_probe=LogisticRegression(C=100))
ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
pipeline = make_pipeline(ngrams, heads[sys.argv[1]]).fit(*read("train.csv"))
print(pipeline.score(texts, labels))
"""


class Usage(NamedTuple):
    mb: float  # of the largest process
    seconds: float  # of CPU time
    output: str


def write_tables(rows: int) -> None:
    from carbonbench.data.loading import load
    from carbonbench.data.settings import Dataset

    examples, rng = load(Dataset(path="banking77")).examples, random.Random(0)
    train, by_class = [e for e in examples if e.part == "train"], defaultdict(list)
    for example in train:
        by_class[example.label].append(example.input.split())

    def spliced(label: str, reference: int) -> tuple[str, str]:
        first, last = rng.choices(by_class[label], k=2)
        return " ".join(
            [*first[: len(first) // 2], *last[len(last) // 2 :], f"#{reference}"]
        ), label

    references = rng.sample(range(10**6), rows)
    tables = {
        "train.csv": [spliced(rng.choice(train).label, number) for number in references],
        "test.csv": [(e.input, e.label) for e in examples if e.part == "test"],
    }
    for name, table in tables.items():
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *table])


def measure(name: str, *arguments: str) -> Usage:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{name} failed:\n{output}")
    usage = Usage(used.ru_maxrss * BYTES_PER_UNIT / 1e6, used.ru_utime + used.ru_stime, output)
    print(f"{name}: {usage.mb:,.0f} MB, {usage.seconds:,.0f} CPU-s", flush=True)
    return usage


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options, cli = parser.parse_args(), ("-m", "carbonbench.cli")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_tables(options.rows)
        Path("study.yaml").write_text(STUDY)
        missed = measure("the study", *cli, "run", "study.yaml").mb >= MOST_MB
        for method in options.methods:
            choice = ("results/tickets", "--method", method, "--out", method)
            export = measure(f"{method}, export", *cli, "export", *choice)
            ours = measure(f"{method}, load and predict", "-c", OURS, method)
            peak, scores = max(export.mb, ours.mb), f"accuracy {float(ours.output):.4f}"
            missed |= peak >= MOST_MB
            if method != "simpleshot":  # NearestCentroid makes its rows dense
                peer = measure(f"{method}, scikit-learn", "-c", PEER, method)
                scores += (
                    f" against {float(peer.output):.4f}, in {peak / peer.mb:.2f} of its memory"
                )
                missed |= peak > MOST_RATIO * peer.mb
            print(f"{method}: {scores}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())

"""A paper's comparison, beside a plain loop that embeds once. Times are CPU time, on one thread.

Six heads on frozen MiniLM, on four tasks of 600 episodes. Name the cases to run only those.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DATASETS, SHOTS, WAYS, QUERIES, EPISODES = ("banking77", "clinc150"), (1, 5), 5, 15, 600
METHODS = {
    "simpleshot": {"method": "simpleshot"},
    "centred": {"method": "simpleshot", "centre": "support"},
    "transductive": {"method": "simpleshot", "transductive": True},
    "ridge": {"method": "ridge"},
    "ridge_transductive": {"method": "ridge", "transductive": True},
    "linear_probe": {"method": "linear_probe"},
}
GAIN_EPISODES = 4000  # fixed before the run, as an interval needs
_SET_CHILD_SUBREAPER = 36  # of Linux's prctl


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process


def measured(command: list[str], folder: Path) -> Usage:
    """With every process that the command started, even one that outlived its parent."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
    with (folder / "output.txt").open("w") as log:
        child = subprocess.Popen(
            command, cwd=folder, env=os.environ | threads, stdout=log, stderr=log
        )
    ended = {}
    with suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-1, 0)
            ended[pid] = status, usage
    if ended[child.pid][0]:
        sys.exit((folder / "output.txt").read_text())
    usages = [usage for _, usage in ended.values()]
    seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    return Usage(seconds, max(usage.ru_maxrss for usage in usages) / 1024)


def tasks(episodes: int) -> dict[str, dict]:
    shape = {"ways": WAYS, "queries": QUERIES, "episodes": episodes, "small_classes": "skip"}
    return {f"{d}_{k}": {"dataset": d, "shots": k, **shape} for d in DATASETS for k in SHOTS}


def run_study(folder: Path, tasks: dict, methods: dict, metered: int, **more: object) -> Usage:
    """In a new folder, so that nothing is reused."""
    methods = {name: entry | {"backbone": MODEL} for name, entry in methods.items()}
    study = {"tasks": tasks, "methods": methods, "protocol": {"metered": metered, "threads": 1}}
    folder.mkdir()
    (folder / "study.yaml").write_text(json.dumps({**study, "hardware": {"device": "cpu"}, **more}))
    return measured([sys.executable, "-m", "carbonbench.cli", "run", "study.yaml"], folder)


def write_test_rows(file: Path) -> None:
    """The loop is handed the rows that the study draws from, already read and split."""
    from carbonbench.data.loading import load
    from carbonbench.data.settings import Dataset
    from carbonbench.data.split_settings import Split
    from carbonbench.data.splits import Splitter

    pools = {d: Splitter(Split()).pools(load(Dataset(path=d)).examples)["test"] for d in DATASETS}
    file.write_text(json.dumps({d: [(r.input, r.label) for r in pools[d]] for d in DATASETS}))


def plain_loop(rows_file: str) -> None:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def nearest_mean(x: np.ndarray, y: np.ndarray, asked: np.ndarray) -> np.ndarray:
        return (asked @ unit(np.eye(WAYS)[y].T @ x).T).argmax(1)

    def ridge(x: np.ndarray, y: np.ndarray, asked: np.ndarray) -> np.ndarray:
        x, asked = x - x.mean(0), asked - x.mean(0)  # for the intercept
        return (asked @ x.T @ np.linalg.solve(x @ x.T + np.eye(len(x)), np.eye(WAYS)[y])).argmax(1)

    model, generator, means = SentenceTransformer(MODEL, device="cpu"), np.random.default_rng(0), {}
    for dataset, rows in json.loads(Path(rows_file).read_text()).items():
        texts, labels = map(np.array, zip(*rows, strict=True))
        vectors = model.encode(list(texts), batch_size=64, normalize_embeddings=True)
        classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        for shots in SHOTS:
            enough = [own for own in classes if len(own) >= shots + QUERIES]
            y, truth, right = np.arange(WAYS).repeat(shots), np.arange(WAYS).repeat(QUERIES), []
            for _ in range(EPISODES):
                chosen = (enough[c] for c in generator.choice(len(enough), WAYS, replace=False))
                drawn = np.stack([generator.choice(c, shots + QUERIES, False) for c in chosen])
                x, asked = vectors[drawn[:, :shots].ravel()], vectors[drawn[:, shots:].ravel()]
                own, both = x.mean(0), np.concatenate([x, asked]).mean(0)
                answers = [
                    nearest_mean(x, y, asked),
                    nearest_mean(unit(x - own), y, unit(asked - own)),
                    nearest_mean(unit(x - both), y, unit(asked - both)),
                    ridge(x, y, asked),
                    ridge(unit(x - both), y, unit(asked - both)),
                    LogisticRegression().fit(x, y).predict(asked),
                ]
                right.append(np.mean(np.array(answers) == truth, axis=1))
            means[f"{dataset}_{shots}"] = dict(zip(METHODS, np.mean(right, axis=0), strict=True))
    Path("means.json").write_text(json.dumps(means))


def check_agreement(folder: Path, loop_means: dict[str, dict[str, float]]) -> None:
    """The two draw other episodes, so their means differ by chance: about 0.004 at one shot."""
    from carbonbench import Results

    points = Results(folder / "results" / "study").table("points")
    most = max(abs(p.utility - loop_means[p.task][p.method]) for p in points.itertuples())
    print(f"  its {len(points)} accuracies are within {most:.3f} of the loop's")
    assert most < 0.015


def gain_is_decided(folder: Path) -> bool:
    from carbonbench import Results

    pairs = Results(folder / "results" / "study").table("pairs")
    (pair,) = pairs[pairs.metric == "utility"].itertuples()
    print(f"  {pair.method_a} - {pair.method_b}: {pair.gap:.4f} [{pair.lo:.4f}, {pair.hi:.4f}]")
    return not pair.lo <= 0 <= pair.hi


def main(cases: list[str]) -> int:
    missed = []

    def report(case: str, ratio: float, floor: float, against: str) -> None:
        print(f"{case}: {ratio:.2f}x {against} (at most {floor}x)", flush=True)
        missed.extend([case] * (ratio > floor))

    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_test_rows(root / "rows.json")
        loop = measured([sys.executable, str(Path(__file__).resolve()), "--loop"], root)
        means = json.loads((root / "means.json").read_text())
        print(f"The loop: {loop.seconds:.0f} s", flush=True)
        first = run_study(root / "metered", tasks(EPISODES), METHODS, metered=30)
        report("metered: 30", first.seconds / loop.seconds, 3, "the loop")
        check_agreement(root / "metered", means)
        if "unmetered" in cases:
            usage = run_study(root / "unmetered", tasks(EPISODES), METHODS, metered=0)
            report("metered: 0", usage.seconds / loop.seconds, 2, "the loop")
            check_agreement(root / "unmetered", means)
        if "tenfold" in cases:
            usage = run_study(root / "tenfold", tasks(10 * EPISODES), METHODS, metered=30)
            report("ten times the episodes", usage.seconds / first.seconds, 4, "the time")
            report("ten times the episodes", usage.megabytes / first.megabytes, 1.5, "the memory")
        if "gain" in cases:
            task = {"clinc": tasks(GAIN_EPISODES)["clinc150_1"]}
            two = {name: METHODS[name] for name in ("simpleshot", "transductive")}
            analysis = {"compare_to": "transductive"}
            usage = run_study(root / "gain", task, two, metered=30, analysis=analysis)
            report("a gain of one point", usage.seconds / first.seconds, 1, "the first study")
            missed += ["its verdict"] * (not gain_is_decided(root / "gain"))
    print(f"Missed: {', '.join(missed)}" if missed else "Every floor holds.")
    return int(bool(missed))


if __name__ == "__main__":
    if sys.argv[1:] == ["--loop"]:
        plain_loop("rows.json")
    else:
        sys.exit(main(sys.argv[1:] or ["unmetered", "tenfold", "gain"]))

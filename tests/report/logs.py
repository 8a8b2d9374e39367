"""Synthetic logs, and their analysis in memory."""

from pathlib import Path

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.log import Log, completed
from carbonbench.analysis.statistics import findings_of
from carbonbench.results.manifest import TABLES_VERSION, Manifest


def make_log(configs, episodes=100, noise=0.05, seed=0, **columns):
    """`configs` maps "method/config" to (mean utility, joules). Episodes vary in difficulty."""
    rng = np.random.default_rng(seed)
    difficulty = rng.uniform(-1, 1, episodes)
    frames = []
    for name, (utility, joules) in configs.items():
        method, _, config = name.partition("/")
        wobble = noise * (difficulty + rng.uniform(-1, 1, episodes))
        frame = {"method": method, "config": config or "default", "episode": range(episodes)}
        frame |= {"utility": np.clip(utility + wobble - wobble.mean(), 0, 1), "joules": joules}
        frames.append(pd.DataFrame({"task": "t", **frame, **columns}))
    return pd.concat(frames, ignore_index=True)


def cut(frame, metered=None, episodes=None, costs=("joules", "seconds", "tokens")):
    """With costs on the first `metered` episodes only, and each method's first `episodes`."""
    frame = frame[~(frame["episode"] >= frame["method"].map(episodes or {}))]
    if metered is None:
        return frame
    kept = frame["episode"] < metered
    known = [name for name in frame if name.startswith(costs)]
    return frame.assign(metered=kept, **{name: frame[name].where(kept) for name in known})


def manifest_of(manifest=None, **analysis):
    return Manifest.model_validate(
        {
            "name": "study",
            "tables_version": TABLES_VERSION,
            "analysis": analysis,
            **(manifest or {}),
        }
    )


class Analysed:
    """`analysed["scores"]` is that table as a frame."""

    def __init__(self, frame, manifest=None, **analysis):
        manifest = manifest_of(manifest, **analysis)
        log = Log(frame.set_axis(range(1, len(frame) + 1)), Path("log.parquet"))
        self.findings = findings_of(completed(log, manifest.analysis), manifest)
        self.summary = self.findings.summary
        self.remarks = " ".join([*self.summary.cautions, *self.summary.notes])

    def __getitem__(self, table):
        return pd.DataFrame(self.findings.tables[table])

    def rows(self, table, **where):
        rows = self.findings.tables.get(table, [])
        return [row for row in rows if all(row[key] == value for key, value in where.items())]

    def row(self, table, **where):
        (row,) = self.rows(table, **where)
        return row


def results_folder(folder, frame, manifest=None, **analysis):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "episodes.parquet")
    manifest_of(manifest, **analysis).write(folder)
    return folder

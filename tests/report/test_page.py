"""The page as a reader without scripts gets it, and its size."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report.logs import make_log, results_folder
from report.pages import Page, packed_mistakes, write_records, written_page

from carbonbench.analysis.summary import Board, Pane, PlainAnswer, Plot, Series, Summary
from carbonbench.core.episode import Episode, Labelled
from carbonbench.report import stages
from carbonbench.report.page import writing as page

CONFIGS = {"tfidf": (0.6, 0.5), "lora/rank=1": (0.9, 5), "lora/rank=8": (0.9, 8), "icl": (0.9, 50)}
COSTS = {"joules": {"budgets": [0.1, 1, 10, 100], "range": [0.1, 100], "exact": True}}
FACTOR = {"source": "the grid's own", "intensity_g_per_kwh": 400, "pue": 1.2, "co2_g": 4e-13}
TRAINING = {"label": "an index", "episodes": 0, "artefact": None, "error": None, "jobs": 1}
MANIFEST = {
    "hardware": {"cpu": "EPYC", "gpu_driver": "580.1", "precision": "bf16"},
    "protocol": {"batching": "by episode", "warm_up": "one episode", "decoding": "greedy"},
    "energy": {"source": "measured"},
    "carbon": {"whole_study": [FACTOR, FACTOR | {"source": "for comparison", "pue": 1.6}]},
    "totals": {"whole": {"joules": 360, "joules_gross": 400, "seconds": 90}},
    "trainings": {"key": TRAINING | {"costs": {"joules": 81, "seconds": 9}}},
    "failures": {"timeout": 3},
    "tasks": {"t": {"dataset": {"licence": "CC BY", "credit": "Ann"}}},
    "track": {"data": "open", "resources": [{"name": "posts", "source": "<web>", "licence": "X"}]},
    "cautions": ["icl: the main knob is not swept."],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    log = make_log(CONFIGS, tokens=7, flops=2e9)
    analysis = {"costs": COSTS, "ablations": [{"method": "lora", "knob": "rank"}]}
    return written_page(results_folder(tmp_path_factory.mktemp("s"), log, MANIFEST, **analysis))


def test_it_opens_with_the_answer_and_explains_its_score_further_down(study):
    sections = Page(study).text
    assert list(sections)[1:] == [
        *("answer", "frontier", "ablations", "notes", "leaderboard", "figures", "tables"),
        "disclosures",
    ]
    answer = sections["answer"]
    assert "lora (rank=1) has the highest utility: 0.900, for 5 J an episode (energy, mea" in answer
    assert "It is tied" in answer and "auf" not in answer
    assert all(name in answer for name in ("tfidf", "lora (rank=8)", "icl", "rank: 8"))
    assert "Within 0.1 J: No config fits." in sections["frontier"]
    assert "auf_log weighs utility against cost." in sections["leaderboard"]


def test_tables_are_in_words_and_none_restates_another(study):
    text, source = " ".join(Page(study).text.values()), study.read_text()
    for word in (
        "closed track",
        "by betting",
        "stands alone",
        "shard",
        "worth_episodes",
    ):
        assert word not in text
    assert "lora is better" in text and "icl against lora" in text and "<td>a</td>" not in source
    assert 'id="table-scores"' in source and 'id="table-overall"' not in source
    assert 'data-file="tables/overall.csv"' in source


def test_an_older_summary_still_has_a_page(study, tmp_path):
    folder = shutil.copytree(study.parent, tmp_path / "copy")
    stored = json.loads((folder / "summary.json").read_text())
    del stored["overviews"], stored["score_cautions"]
    (folder / "summary.json").write_text(json.dumps(stored))
    assert stored["boards"][0]["headline"] in Page(stages.page(folder)[0]).text["answer"]


def test_every_disclosure(study):
    read = Page(study)
    for fact in (
        *("cpu EPYC", "gpu driver 580.1", "precision bf16"),
        *("batching by episode", "warm up one episode", "decoding greedy", "source measured"),
        "t: lora (rank=8) 8 unknown unknown 7 2e9",  # Joules beside tokens and FLOPs
        *("the grid's own 400 1.2 4e-13", "for comparison 400 1.6", "an index 81 9"),
        *("whole 360 400 90", "operational emissions", "embodied", "timeout 3"),
        *("licence CC BY credit Ann", "posts <web> X"),
    ):
        assert fact in read.text["disclosures"]
    assert "main knob is not swept" in read.text["notes"] and "open track" in read.text[None]
    assert all(address.startswith(("data:", "#")) for address in read.addresses)
    assert {own[1:] for own in read.addresses if own[0] == "#"} <= {"top", *read.text}


def test_a_foreign_log_says_what_it_cannot_disclose(tmp_path):
    read = Page(written_page(results_folder(tmp_path, make_log(CONFIGS, 4), costs=COSTS)))
    assert "does not say whether energy was measured" in read.text["answer"]
    assert "precision The log does not state this." in read.text["disclosures"]
    assert "warm up not stated" in read.text["disclosures"] and "ablations" not in read.text
    assert "With one config, icl and tfidf sweep no knob" in read.text["notes"]


def test_a_study_whose_energy_is_null_says_that_it_has_none(tmp_path):
    log = make_log({"hosted": (0.5, None)}, 2, tokens=9)
    read = Page(written_page(results_folder(tmp_path, log)))
    assert "This study has no figures for energy." in read.text["answer"]


@pytest.mark.parametrize(("changes", "label"), [([], "official"), (["seed"], "custom")])
def test_it_says_whether_a_suites_result_is_official(tmp_path, changes, label):
    manifest = {"suite": {"suite": "suite/v1", "changes": changes}}
    read = Page(written_page(results_folder(tmp_path, make_log({"a": (0.5, 1)}, 2), manifest)))
    assert f"Suite: suite/v1, {label}" in read.text[None]
    assert ("differs from suite/v1 in seed" in read.text["notes"]) == bool(changes)


def test_gates_tracks_and_workloads_stand_in_their_places(tmp_path):
    written_page(results_folder(tmp_path, make_log({"a": (0.5, 1)}, 2)))
    summary, words = Summary.read(tmp_path), {"description": "", "caption": "", "answers": []}
    summary.tracks = [Board(task="t", headline="Sent", header=["Bytes"], rows=[["9"]], **words)]
    summary.gates = [Board(task="g", headline="It wins.", header=[], rows=[], **words)]
    summary.workloads = [PlainAnswer(heading="A million", guarantee="", sentences=["Deploy a."])]
    panes = [Pane(x="x", y="y", series=[Series(label="a", x=[1], y=[1])])]
    summary.plots = [Plot(name="drift", title="By position", panes=panes, section="tracks")]
    summary.write(tmp_path)
    Image.new("RGB", (8, 6)).save(tmp_path / "figures" / "drift.png")
    read = Page(stages.page(tmp_path)[0])
    assert "Sent Bytes 9" in read.text["tracks"] and "figures/drift.png" in read.text["tracks"]
    assert "By position" in read.images and "A million Deploy a." in read.text["frontier"]
    assert "g : It wins." in read.text["answer"] and "It wins." in read.text["gates"]


def test_its_size_does_not_grow_with_the_episodes(tmp_path):
    few, many = (
        written_page(results_folder(tmp_path / str(n), make_log(CONFIGS, n), costs=COSTS))
        for n in (50, 2000)
    )
    assert many.stat().st_size < few.stat().st_size + 2000


def test_figures_and_rows_that_have_no_room_are_named(tmp_path, study, monkeypatch):
    monkeypatch.setattr(page, "LIMIT", limit := study.stat().st_size + 20_000)
    log = pd.concat([make_log(CONFIGS, 4, task=name) for name in "ab"])
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (50, 50, 3), dtype="uint8"))
    path = written_page(results_folder(tmp_path, log, costs=COSTS, interval="t"), noise)
    read = Page(path)
    assert limit - 15_000 < path.stat().st_size < limit + 5_000
    assert read.images and "only in the results folder: figures/" in read.text["figures"]
    assert "The CSV file has them all" in read.text["tables"]


@pytest.mark.slow
def test_fifty_configs_on_ten_tasks_stay_under_10_mb(tmp_path):
    rng, tasks = np.random.default_rng(0), [f"task {index}" for index in range(10)]
    names = [f"method {m}/rank={2**r}, steps=20" for m in range(10) for r in range(5)]
    logs = [
        make_log({n: (rng.uniform(0.3, 0.9), 10 ** rng.uniform(-1, 3)) for n in names}, 20, task=t)
        for t in tasks
    ]
    log = pd.concat(logs).assign(
        **dict.fromkeys(("seconds", "tokens", "flops"), lambda f: f.joules)
    )
    log["joules_adapt"] = log["joules_infer"] = log["joules"] / 2
    queries = [Labelled(str(at), "語" * 500, at) for at in range(6)]
    episode = Episode(0, None, [f"a long class name {at}" for at in range(6)], [], queries)
    runs = log[["task", "method", "config"]].drop_duplicates().to_dict("records")
    answers = [run | {"episode": 0, "labels": [1, 2, 3, 4, 5, 0]} for run in runs]
    write_records(tmp_path, [episode], answers, tasks)
    infos = {name: {"family": "classification", "utility": "accuracy"} for name in tasks}
    stages.statistics(results_folder(tmp_path, log, {"tasks": infos}, interval="t"))
    stages.figures(tmp_path)
    [path] = stages.page(tmp_path)
    assert path.stat().st_size < 10_000_000
    read = Page(path)
    assert [len(own["configs"]) for own in packed_mistakes(path)] == [50] * 10
    absent = re.findall(r"figures/(\w+)-[\w-]+\.png[,.]", read.text["figures"])
    assert set(absent) <= {"frontier"}

"""`carbonbench fit` and `carbonbench.fit`."""

import json
import random
import re
import signal
import sys
from pathlib import Path

import in_process
import numpy as np
import pandas as pd
import pytest
from project import Project, tickets, wait_for
from tiny_media import tiny_image_encoder
from tiny_models import tiny_encoder
from tiny_static import tiny_static

import carbonbench
from carbonbench.api import candidates, fitting, searching
from carbonbench.api.child import as_json
from carbonbench.api.fit_request import FitRequest
from carbonbench.api.given_data import given_dataset
from carbonbench.api.progress import Progress
from carbonbench.core.errors import UserError
from carbonbench.data.examples import Data, Example
from carbonbench.data.loading import load
from carbonbench.data.own.row_names import row_names
from carbonbench.report import stages
from carbonbench.runtime import predict as runtime

NGRAMS = ("--backbone", "tfidf")


class WorkflowHere(Project):
    """The study's jobs in this process, up to its tables."""

    in_process, results = True, None

    def __init__(self, study, *_):
        self.folder, self.save, self.log = Path.cwd(), lambda: study, lambda: None

    def run(self):
        self.run_jobs()
        self.results = self.plan().folder
        stages.statistics(self.results)


@pytest.fixture
def fit(project, monkeypatch):
    monkeypatch.setattr(fitting, "Workflow", WorkflowHere)
    page = stages.page  # It is written again where a model has its own estimate.
    monkeypatch.setattr(stages, "page", lambda at, own: (stages.figures(at), page(at, own)))
    monkeypatch.setattr("carbonbench.api.starter._SMALL_TABLE", 0)
    project.in_process = True

    def fit(*options, data="tickets.csv", status=0):
        with in_process.workers():
            printed = project.cli("fit", data, "--out", "model", *options, status=status)
        is_json = "--json" in options and not status
        return json.loads(printed[printed.index("{\n") :]) if is_json else printed

    return fit


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_model_the_study_and_the_answer_agree(fit, project):
    project.write_table([*tickets(), ("invoice refund fee again", "login")])
    found = fit(*NGRAMS, "--metric", "macro_f1", "--keep", "0.9", "--json")
    model, results = carbonbench.load("model"), carbonbench.Results(found["results"])
    advice, stated = results.recommend(), model.manifest.expected
    assert (found["method"], found["config"]) == (advice.method, advice.config)
    assert found["estimate"] == advice.choice.utility.model_dump()
    assert (found["metric"], found["estimate"]["value"]) == (stated.utility, stated.value)
    assert stated.utility == "macro_f1" and model.manifest.abstention.keep == 0.9
    assert found["portable"] and 0 < found["latency_p50"] <= found["latency_p95"]
    assert found["weakest_classes"][0]["name"] == "login" and "'login'" in found["lines"][3]
    assert (
        found["more_labels"]["sentence"] in found["lines"] and found["more_labels"]["gain"] < 0.03
    )
    assert model.predict(["my parcel is late"]) == ["shipping"]
    assert Path("model.study/study.yaml").exists() and not Path("results").exists()

    earlier = files_of("model")
    project.edit("model.study/study.yaml", "seed: 0", "seed: 1")
    refusal = fit(*NGRAMS, "--metric", "macro_f1", "--budget", "latency_p95=1e-9", status=2)
    assert "The nearest is ngrams (tfidf), which needs" in refusal and files_of("model") == earlier
    assert "seed: 1" in Path("model.study/study-edited-1.yaml").read_text()


def test_an_encoder_is_chosen_by_its_predictions_since_adapting_is_not_metered(fit, project):
    found = fit("--backbone", tiny_static(project.folder / "static"), "--json")
    results = carbonbench.Results(found["results"])
    for advice in (results.recommend(), results.recommend(predictions=1000, target=0)):
        bill = advice.choice.costs["cpu_seconds"]
        assert advice.adaptations == 0 and bill.per_adaptation is None
        assert bill.value == pytest.approx(advice.predictions * bill.per_prediction)
    with pytest.raises(UserError, match="cost of adapting is unknown"):
        results.recommend(predictions=1000, adaptations=1)


@pytest.mark.parametrize("taken", ["model/notes.txt", "model.study/study.yaml", "model.study"])
def test_a_users_files_are_left_alone(fit, project, taken):
    project.write(taken, "mine")
    assert "Nothing was changed" in fit(*NGRAMS, status=2)
    assert Path(taken).read_text() == "mine" and len(list(Path().glob("model*"))) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--classes", "login"), "Every row has the class 'login'"),
        (("--metric", "f1"), "no metric 'f1'"),
        (("--budget", "latency=1"), "Did you mean 'latency_p"),
        (("--keep", "95"), "keep"),
        (("--unlabelled", "absent.csv"), "no such file"),
        (("--family", "generation"), "makes classifiers"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(fit, options, said):
    assert said in fit(*NGRAMS, *options, status=2) and not list(Path().glob("model*"))


def test_a_model_cannot_lie_within_its_data(fit):
    assert "within the data" in fit(data=".", status=2)


def test_one_row_a_class_gives_a_model_and_no_estimate(fit, project):
    project.write_table(tickets(1))
    project.write("more.csv", "\n".join(["text", *(text for text, _ in tickets(5))]))
    found = fit(*NGRAMS, "--unlabelled", "more.csv", "--json")
    assert (found["method"], found["estimate"], found["results"]) == ("self_trained", None, None)
    assert found["lines"][1].startswith("There is no estimate")
    assert carbonbench.load("model").predict([tickets(1)[2][0]]) == ["shipping"]
    assert "On tfidf it needs latency_p95=" in fit(*NGRAMS, "--budget", "latency_p95=0", status=2)


def test_features_that_differ_only_in_size(fit, project):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(np.repeat([[2], [6]], 20, 0), 0.3, (40, 2)), columns=["x", "y"])
    rows.assign(plan="basic", label=["small"] * 20 + ["large"] * 20).to_csv("s.csv", index=False)
    assert "'tfidf' is no encoder of features" in fit(*NGRAMS, data="s.csv", status=2)
    found = fit("--json", data="./s.csv")
    [warning] = found["warnings"]
    assert warning.startswith(
        "s.csv: the numeric columns are the features, and these are not: plan"
    )
    assert found["estimate"]["value"] > 0.9
    assert carbonbench.load("model").predict([[2, 2], [6, 6]]) == ["small", "large"]


def test_a_score_without_the_rows_out_of_scope_says_so(fit, project):
    project.write_table([*tickets(6), ("zebra quartz", "oos"), ("jumpy fjord", "none of these")])
    found = fit(*NGRAMS, "--json")
    assert "oos" not in carbonbench.load("model").classes
    assert "That is for rows in scope" in found["lines"][1]
    page = Path(found["results"], "report.html").read_text()
    assert re.findall(r"Expected accuracy[^<]*", page) == [found["lines"][1]]
    studied = carbonbench.Results(found["results"]).recommend().expectation
    assert "That counts the rows labelled 'none of these' or 'oos' as a class." in studied


def test_several_labels(fit):
    rng = random.Random(0)
    pairs = [rng.sample(tickets(), rng.choice([1, 2])) for _ in range(80)]
    rows = [(" ".join(t for t, _ in own), sorted({name for _, name in own})) for own in pairs]
    pd.DataFrame(rows, columns=["text", "labels"]).to_json(
        "sets.jsonl", orient="records", lines=True
    )
    found = fit(*NGRAMS, "--json", data="sets.jsonl")
    assert found["metric"] == "micro_f1" and found["estimate"]["value"] > 0.8
    both = "invoice charge refund parcel courier delivery"
    assert carbonbench.load("model").predict([both]) == [["billing", "shipping"]]


def test_more_labels_are_worth_much_where_half_lose_much(fit, project):
    """A word tells its class, so a row is right only if another with its word was learned."""
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghjklmnpqrstvwxz", k=9)) for _ in range(60)]
    rows = [(f"{word} {rng.random():.3f}", "abcdef"[at % 6]) for at, word in enumerate(words * 2)]
    project.write_table(rows)
    found = fit(*NGRAMS, "--group", "none", "--json")
    assert 0.05 < found["more_labels"]["gain"] <= 1 - found["estimate"]["value"]


def test_the_encoder_follows_the_language():
    def chosen(text):
        return candidates.default_encoder(Data([Example(f"{text} {n}", "a") for n in range(9)]))

    assert chosen("where is the card that I ordered").backbone.endswith("/all-MiniLM-L6-v2")
    assert chosen("wo ist meine bestellte Karte geblieben").backbone == candidates.MULTILINGUAL


def test_a_frame_is_read_as_its_file_would_be(tmp_path):
    frame = pd.DataFrame({"text": ["a b", 7, "c d"], 0: ["x", "y", "x"]}, index=[5, 5, 1])
    data = load(given_dataset(frame, tmp_path, label="0", group=None))
    assert [(own.input, own.label) for own in data.examples] == [
        ("a b", "x"),
        ("7", "y"),
        ("c d", "x"),
    ]
    dataset = given_dataset(frame.set_axis(pd.Index([*"pqr"], name="id")), tmp_path, label="0")
    assert row_names(load(dataset), dataset) == ("id", [*"pqr"])
    with pytest.raises(UserError, match="neither a table nor a path"):
        given_dataset(3, tmp_path)


def test_a_frames_labels_come_back_in_their_own_type(fit, monkeypatch):
    def here(request, _):
        with in_process.workers():
            request = FitRequest.of(json.loads(as_json(request)))
            return fitting.fit_table(request, lambda: Progress("", False)).model_dump()

    monkeypatch.setattr("carbonbench.api.fit._in_a_child", here)
    frame = pd.DataFrame(tickets(1), columns=["text", "code"]).assign(code=[10, 2, 1, 30])
    model = carbonbench.fit(frame.set_index("code"), label="code", backbone="tfidf", out="model")
    assert model.predict(frame.text) == [10, 2, 1, 30] and model.score(frame.text, frame.code) == 1
    assert model.classes_.tolist() == [1, 2, 10, 30]
    assert model.predict_proba(frame.text).argmax(axis=1).tolist() == [2, 1, 0, 3]
    assert runtime.load("model").predict(frame.text) == [10, 2, 1, 30]

    two = frame[:2].assign(code=pd.Categorical([True, False]))
    more = [text for text, _ in tickets(3)]
    model = carbonbench.fit(two, label="code", backbone="tfidf", unlabelled=more)
    yes, no = model.predict(two.text)
    assert yes is True and no is False and model.manifest.method == "self_trained"

    with pytest.raises(UserError, match="The table, row 2: The label") as refusal:
        carbonbench.fit(
            frame.assign(text=[None, "b", "c", "d"], code=[1, None, 2, 3]), label="code"
        )
    assert ".parquet" not in str(refusal.value)


@pytest.mark.slow
def test_a_larger_encoder_is_tried_only_where_misses_are_near(fit, project, monkeypatch):
    small, large = (
        str(tiny_encoder(Path(name).absolute(), seed=len(name))) for name in ["a", "bb"]
    )
    monkeypatch.setattr(fitting, "default_encoders", lambda _: [candidates.Embedder(small)])
    monkeypatch.setitem(searching.LARGER, small, large)
    assert "larger encoder" not in fit()
    rng = random.Random(0)
    project.write_table([(text, rng.choice("xyz")) for text, _ in tickets()])
    assert "larger encoder" in fit() and large in Path("model.study/study.yaml").read_text()


@pytest.mark.slow
def test_images_that_a_table_names_from_the_working_directory(fit, project):
    from PIL import Image

    rows = [(f"{colour}{n}.png", colour) for colour in ("red", "blue") for n in range(6)]
    for at, (file, colour) in enumerate(rows):
        Image.new("RGB", (32 + at, 32), colour).save(file)
    project.write("lists/photos.csv", "\n".join(["image,label", *map(",".join, rows)]))
    encoder = tiny_image_encoder(Path("encoder"))
    assert fit("--backbone", encoder, "--json", data="lists/photos.csv")["portable"]
    assert carbonbench.load("model").predict(["red0.png", "blue0.png"]) == ["red", "blue"]


@pytest.mark.slow
def test_python_leaves_nothing_behind_until_it_is_saved(project):
    before, frame = set(Path().iterdir()), pd.DataFrame(tickets(), columns=["body", "intent"])
    with pytest.raises(UserError, match=r"The table: .*'intnet'"):
        carbonbench.fit(frame, label="intnet")
    model = carbonbench.fit(frame, label="intent", backbone="tfidf", progress=False)
    assert set(Path().iterdir()) == before and (model.results.folder / "report.html").exists()
    model.save("model")
    assert carbonbench.load("model").score(frame.body, frame.intent) == 1


@pytest.mark.slow
def test_an_earlier_model_outlasts_a_kill_and_the_study_runs_by_hand(project):
    command = (sys.executable, "-m", "carbonbench.cli", "fit", "tickets.csv", "--out", "model")
    project.execute(*command, *NGRAMS)
    earlier, shards = files_of("model"), Path("model.study/results/store/shards")
    known = set(shards.glob("*/*"))
    project.write_table(tickets(13))
    process = project.start(*command, *NGRAMS)
    wait_for(lambda: process.poll() is not None or set(shards.glob("*/*")) - known)
    process.send_signal(signal.SIGKILL)
    printed, _ = process.communicate()
    assert process.returncode == -signal.SIGKILL, printed
    assert files_of("model") == earlier
    project.folder, project.save = project.folder / "model.study", lambda: None
    assert "Deploy ngrams" in project.cli("run", "study.yaml")

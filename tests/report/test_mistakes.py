"""Confusions and worst examples, from records whose mistakes are known."""

import base64
import gzip
import io
import json

import pytest
from PIL import Image
from report.logs import make_log, manifest_of, results_folder
from report.pages import Page, packed_mistakes, write_records, written_page

from carbonbench.analysis.tables.mistakes import mistake_tables
from carbonbench.analysis.views.advice import overviews_of
from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.inputs import Media
from carbonbench.core.media_files import MediaFiles
from carbonbench.report import stages
from carbonbench.report.page.mistakes import fitted_mistakes
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import MEDIA

TAGS = ["B-city", "I-city", "O", "B-person"]


def task(family="classification", utility="accuracy"):
    return {"tasks": {"t": {"family": family, "utility": utility}}}


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_classes_are_counted_by_their_true_names_across_episodes(tmp_path):
    def episode(index, names):
        queries = [Labelled(text, text, names.index(text[:3])) for text in ("cat1", "cat2", "dog1")]
        return Episode(index, None, ["A", "B"], [], queries, true_classes=names)

    episodes = [episode(0, ["cat", "dog"]), episode(1, ["dog", "cat"]), episode(2, ["cat", "dog"])]
    answers = [
        {"labels": [1, 1, 0], "scores": [[0, 1], [0, 2], [9, 0]]},
        {"labels": [0, 1, 0], "scores": [[3, 0], [0, 1], [1, 0]]},
        {"status": "error"},
        {"labels": [1, 1, 0], "episode": 0, "repeat": 1},
        {"labels": [1, 1, 0], "episode": 0, "split": "dev"},
    ]
    write_records(tmp_path, episodes, answers)
    tables = mistake_tables(tmp_path, manifest_of(task(utility="brier")))
    assert columns(tables["confusions"], "truth", "prediction", "count", "of", "share") == [
        ("cat", "dog", 3, 4, 0.75),
        ("dog", "cat", 1, 2, 0.5),
    ]
    # The one that is wrong most often, and then the surer mistake.
    assert columns(tables["worst_examples"], "input", "asked", "mean_loss", "episode") == [
        ("cat1", 2, 1, 1),
        ("dog1", 2, 0.5, 0),
        ("cat2", 2, 0.5, 0),
    ]
    private = mistake_tables(tmp_path, manifest_of(task(), worst_examples=0))
    assert private == tables | {"worst_examples": []}


@pytest.mark.parametrize(
    ("family", "utility", "given", "label", "answer", "worst", "confusions"),
    [
        ("classification", "macro_f1", (0.5, 2.0), 0, None, ("0.5, 2", "city", "no answer", 1), 1),
        ("decision", "reward", "x", [0.25, 0.75], 0, ("x", "person", "city", 0.5), 1),
        ("regression", "one_minus_mse", "x", 1.0, 3.0, ("x", "1", "3", 0.25), 0),
        (
            "generation",
            "token_f1",
            "x",
            ["red fox"],
            "red hen",
            ("x", "red fox", "red hen", 0.5),
            0,
        ),
        (
            *("vector_regression", "one_minus_mse", (1.0,), [0.0, 0.0], [0.0, 4.0]),
            *(("1", "0, 0", "0, 4", 0.5), 0),
        ),
        (
            *("tagging", "span_f1", "New York and Ann", TAGS, [*TAGS[:3], "O"]),
            ("New York and Ann", "New York = city; Ann = person", "New York = city", 1 / 3),
            1,
        ),
    ],
)
def test_every_family(tmp_path, family, utility, given, label, answer, worst, confusions):
    episode = Episode(0, None, ["city", "person"], [], [Labelled("q", given, label)], range=(0, 4))
    write_records(tmp_path, [episode], [{"labels": [answer]}])
    tables = mistake_tables(tmp_path, manifest_of(task(family, utility)))
    [found] = columns(tables["worst_examples"], "input", "truth", "prediction", "mean_loss")
    assert found == pytest.approx(worst) and len(tables["confusions"]) == confusions


def test_the_page_shows_images_names_clips_and_keeps_texts_as_text(tmp_path):
    Image.new("RGB", (900, 600), "red").save(picture := io.BytesIO(), "PNG")
    media, text = MediaFiles(tmp_path / MEDIA), "</td><script>" + "long " * 999
    files = {"i": media.write(picture.getvalue()), "a": media.write(b"OggS")}
    inputs = [Media("image", "i", text), Media("audio", "a")]
    queries = [Labelled(str(at), given, 0) for at, given in enumerate(inputs)]
    episode = Episode(0, None, ["007", "<b>"], [], queries, files=files)
    write_records(tmp_path, [episode], [{"labels": [1, 1]}])
    path = written_page(results_folder(tmp_path, make_log({"m": (0.5, 1)}, 2), task()))
    assert f"{text[:999].rstrip()}… 007 <b>" in Page(path).text["mistakes"]
    image, clip = packed_mistakes(path)[0]["examples"]
    assert image[3].startswith("data:image/webp") and clip[2:] == [f"{MEDIA}/{files['a']}", ""]


@pytest.fixture
def many(tmp_path):
    """The second config is the better one."""
    queries = [Labelled(str(at), f"secret {at**9}", 0) for at in range(400)]
    answers = [{"method": "poor", "labels": [1] * 400}, {"labels": [1] * 100 + [0] * 300}]
    episode = Episode(0, None, ["a", "b"], [], queries)
    write_records(tmp_path, [episode], [answer | {"episode": 0} for answer in answers])
    return tmp_path, make_log({"poor": (0.1, 1), "m": (0.75, 1)}, 2)


def test_where_room_is_short_the_first_config_is_the_last_to_lose_rows(many):
    results = ResultsFolder(results_folder(*many, task()))
    stages.statistics(results.path)

    def kept(room):
        [found] = fitted_mistakes(results, overviews_of(results.path), room)
        configs = json.loads(gzip.decompress(base64.b64decode(found.packed)))["configs"]
        assert len(found.packed) <= room
        assert [(own["name"], own["wrong"]) for own in configs] == [("m", 100), ("poor", 400)]
        return [len(own["rows"]) for own in configs]

    assert kept(1e6) == [100, 400]
    (first, other), (least, _) = kept(5000), kept(1500)
    assert 0 < least < first == 100 and other < 400


def test_a_study_can_keep_its_examples_off_the_page(many):
    path = written_page(results_folder(*many, task(), worst_examples=0))
    assert "secret" not in f"{packed_mistakes(path)} {Page(path).text}"
    assert packed_mistakes(path)[0]["configs"][0]["classes"] == [[0, 100, 400]]


def test_nor_does_it_then_quote_an_answer(tmp_path):
    episode = Episode(0, None, [], [], [Labelled("q", "secret", ["secret answer"])])
    write_records(tmp_path, [episode], [{"labels": ["secret reply"]}])
    log, manifest = make_log({"m": (0.5, 1)}, 2), task("generation", "token_f1")
    path = written_page(results_folder(tmp_path, log, manifest, worst_examples=0))
    [shown] = packed_mistakes(path)
    assert shown["configs"][0]["wrong"] == 1 and "secret" not in f"{shown} {Page(path).text}"


def test_a_log_without_records_has_none(tmp_path):
    page = Page(written_page(results_folder(tmp_path, make_log({"m": (0.5, 1)}, 2), task())))
    assert "mistakes" not in page.text and not list(tmp_path.glob("tables/conf*"))

"""Confusions and worst examples, from records whose mistakes are known."""

import io

import pytest
from PIL import Image
from report.logs import make_log, manifest_of, results_folder
from report.pages import Page, write_records, written_page

from carbonbench.analysis.tables.mistakes import mistake_tables
from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.inputs import Media
from carbonbench.core.media_files import MediaFiles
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
    page = Page(written_page(results_folder(tmp_path, make_log({"m": (0.5, 1)}, 2), task())))
    shown = page.text["mistakes"]
    assert "007 <b> 2 2" in shown and "quotes examples from the data" in shown
    assert f"{text[:199].rstrip()}… 007 <b>" in shown and f"records/media/{files['a']}" in shown
    assert f"records/media/{files['i']}" in page.images


def test_a_log_without_records_has_none(tmp_path):
    page = Page(written_page(results_folder(tmp_path, make_log({"m": (0.5, 1)}, 2), task())))
    assert "mistakes" not in page.text and not list(tmp_path.glob("tables/conf*"))

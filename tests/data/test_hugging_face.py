"""Data sets of the `datasets` library: saved folders, tables in memory, and a loopback hub."""

import io
import socket
import sys
import zipfile
from functools import cache
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from datasets import ClassLabel, DatasetDict, Features, List, Value
from loopback_hub import LoopbackHub
from PIL import Image

from carbonbench.core import media
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.data.examples import content_hash
from carbonbench.data.loading import fingerprint, load
from carbonbench.data.own.hugging_face import as_arrow, is_dataset
from carbonbench.data.own.new_rows import inputs_of
from carbonbench.data.own.picked_rows import source_rows
from carbonbench.data.settings import Dataset
from carbonbench.deploy.inputs import read_inputs
from carbonbench.runtime.predict import InputForm
from carbonbench.study.planner import make_plan

# Read from plain text, the first would be no label and the second two.
NAMES = ["nan", "cards;fees", "cards", "fees"]
FIRST, SECOND = "1" * 40, "2" * 40
NEWS = "hf://datasets/owner/news"


def table(word, labels, column="label"):
    features = Features({"text": Value("string"), column: ClassLabel(names=NAMES)})
    texts = [f"{word} {at}" for at in range(len(labels))]
    return datasets.Dataset.from_dict({"text": texts, column: labels}, features)


def splits():
    return DatasetDict(
        test=table("asked", [3, 0]),
        train=table("shown", [0, 1, -1, 2]),
        validation_matched=table("tuned", [2]),
        unsupervised=table("spare", [-1, -1]),
        extra=table("more", [3]),
    )


ROWS = {
    ("shown 0", "nan", "train"),
    ("shown 1", "cards;fees", "train"),
    ("shown 3", "cards", "train"),
    ("tuned 0", "cards", "validation"),
    ("asked 0", "fees", "test"),
    ("asked 1", "nan", "test"),
    ("more 0", "fees", ""),
}


def read(path, **keys):
    return load(Dataset(path=str(path), group="none", **keys))


def rows(path, **keys):
    return {(e.input, e.label, e.part) for e in read(path, **keys).examples}


def parquet(data):
    data.to_parquet(file := io.BytesIO())
    return file.getvalue()


def media_file(kind, number):
    file = io.BytesIO()
    if kind == "image":
        Image.new("RGB", (4, 4), (number, 0, 0)).save(file, "PNG")
    else:
        soundfile.write(file, np.full(80, number / 10), 8000, format="WAV")
    return file.getvalue()


def test_a_saved_dict_gives_names_and_parts_and_leaves_out_unlabelled_rows():
    splits().save_to_disk("saved")
    data = read("saved")
    assert rows("saved") == ROWS
    assert (data.family, data.unlabelled.total()) == ("classification", 3)
    assert "left out as unlabelled: 3 rows" in data.warnings[-1]
    assert rows("saved/test") == {("asked 0", "fees", ""), ("asked 1", "nan", "")}
    assert source_rows(data, Dataset(path="saved"), [2]).rows == [["shown 3", "cards"]]
    assert len(inputs_of(Dataset(path="saved"), "text", None)) == 10


def test_a_dict_in_memory_reads_as_the_saved_one():
    assert is_dataset(splits()) and is_dataset(splits()["test"]) and not is_dataset({})
    pq.write_table(as_arrow(splits()), "rows.parquet")
    assert rows("rows.parquet") == ROWS
    chosen = table("row", [0, 1, 2]).select([2, 0]).with_format("numpy", ["text"])
    assert as_arrow(chosen).to_pydict() == {"text": ["row 2", "row 0"], "label": ["cards", "nan"]}


def test_the_only_class_column_is_the_label_whatever_its_name_and_its_shards():
    table("row", [0, 1, 2, 3], "queue").save_to_disk("saved.csv", num_shards=3)
    assert [example.label for example in read("saved.csv").examples] == NAMES
    before = fingerprint(Dataset(path="saved.csv"))
    table("row", [3, 1, 2, 0], "queue").save_to_disk("saved.csv", num_shards=3)
    assert fingerprint(Dataset(path="saved.csv")) != before


def test_lists_of_classes_get_their_names():
    tags = List(ClassLabel(names=["O", "B-city"]))
    features = Features({"tokens": List(Value("string")), "ner_tags": tags})
    columns = {"tokens": [["to", "Rome"], ["Oslo"]], "ner_tags": [[0, 1], [1]]}
    datasets.Dataset.from_dict(columns, features).save_to_disk("saved")
    assert [example.target for example in read("saved").examples] == [("O", "B-city"), ("B-city",)]


@pytest.mark.parametrize("kind", ["image", "audio"])
def test_media_are_known_by_their_feature_and_read_from_their_files(kind):
    files = [Path(f"{number}.bin") for number in range(2)]
    for number, file in enumerate(files):
        file.write_bytes(media_file(kind, number))
    columns = {"file": ["gone.wav"] * 2, "x": list(map(str, files)), "label": ["a", "b"]}
    data = datasets.Dataset.from_dict(columns).cast_column("x", getattr(datasets, kind.title())())
    data.save_to_disk("saved")
    pq.write_table(as_arrow(data), "rows.parquet")
    for found in map(read, ["saved", "rows.parquet"]):
        assert found.modality == kind
        assert [found.read(e.input) for e in found.examples] == [f.read_bytes() for f in files]
    given, listed = (read_inputs(own, InputForm(kind, columns=["x"])) for own in (data, files))
    assert list(map(media.content_of, given)) == list(map(media.content_of, listed))


def test_a_damaged_folder_and_a_missing_extra_are_named(monkeypatch):
    splits().save_to_disk("saved")
    next(Path("saved/train").glob("*.arrow")).write_bytes(b"cut")
    with pytest.raises(UserError, match=r"saved/train: `datasets` cannot read this"):
        read("saved")
    Path("saved/extra/state.json").unlink()
    with pytest.raises(UserError, match="The split 'extra' is missing"):
        read("saved")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match=r"pip install '\.\[datasets\]'"):
        read("saved/test")


@cache
def news():
    files = {f"data/{name}-00000-of-00001.parquet": parquet(own) for name, own in splits().items()}
    listed = "".join(f"  - {{split: {name}, path: 'data/{name}-*'}}\n" for name in splits())
    card = f"---\nconfigs:\n- config_name: default\n  data_files:\n{listed}---\n"
    return files | {"README.md": card.encode()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Nothing else can be reached. `elsewhere` stands for the counter's host, and for any other."""
    server, elsewhere = LoopbackHub({}, {"owner/news": [news()]}), LoopbackHub({})
    server.elsewhere, url, constants = elsewhere, server.url, huggingface_hub.constants
    for owner, name, value in [
        (huggingface_hub.hf_api.api, "endpoint", url),
        (constants, "ENDPOINT", url),
        (
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            url + "/{repo_id}/resolve/{revision}/{filename}",
        ),
        (constants, "HF_HUB_CACHE", str(tmp_path / "hub")),
        (constants, "HF_HUB_OFFLINE", False),
        (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
        (datasets.config, "HF_ENDPOINT", url),
        (
            datasets.config,
            "HUB_DATASETS_URL",
            url + "/datasets/{repo_id}/resolve/{revision}/{path}",
        ),
        (datasets.config, "HF_HUB_OFFLINE", False),
        (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True),
        (datasets.config, "S3_DATASETS_BUCKET_PREFIX", elsewhere.url),
    ]:
        monkeypatch.setattr(owner, name, value)
    look_up, strays = socket.getaddrinfo, []

    def only_ours(host, port, *more, **named):
        if host != "127.0.0.1" or port not in (server.server_port, elsewhere.server_port):
            strays.append(host)
            raise socket.gaierror(host)
        return look_up(host, port, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    yield server
    server.stop()
    elsewhere.stop()
    assert not strays and not elsewhere.requests


def test_a_hub_set_is_fetched_once_and_then_needs_no_network_or_library(hub, monkeypatch):
    assert rows(f"{NEWS}@{FIRST}") == ROWS
    assert datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, "the caller's own setting is put back"
    assert rows(f"{NEWS}/test") == {row for row in ROWS if row[2] == "test"}
    hub.requests.clear()
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert len(inputs_of(Dataset(path=f"{NEWS}@{FIRST}"), "text", None)) == 10
    assert not hub.requests


def csv(word):
    return "".join(["text,label\n", *(f"{word} {n},{'ab'[n % 2]}\n" for n in range(20))]).encode()


def test_a_study_keeps_the_commit_that_its_store_first_met(hub):
    hub.datasets["owner/news"] = [{"train.csv": csv("old")}]

    def planned(path, store):
        task = {"dataset": {"path": path, "group": "none"}, "ways": 2, "shots": 1, "queries": 1}
        study = {"name": "s", "tasks": {"t": task}, "methods": {"trivial": {}}}
        plan = make_plan(study, Store(Path(store)))
        return plan.study.tasks["t"].dataset.path, plan.tasks["t"].dataset

    path, facts = planned(NEWS, "first")
    assert (path, facts.name, facts.revision) == (f"{NEWS}@{FIRST}", "owner/news", FIRST)
    hub.datasets["owner/news"].append({"train.csv": csv("new")})
    assert planned(NEWS, "first") == planned(f"{NEWS}@v1", "second") == (path, facts)
    later, changed = planned(NEWS, "second")
    assert later == f"{NEWS}@{SECOND}" and changed.content_hash != facts.content_hash


def test_configs_are_chosen_in_the_address_and_classes_stay_text(hub):
    card = (
        "---\nconfigs:\n- {config_name: en, data_dir: en}\n- {config_name: de, data_dir: de}\n---"
    )
    hub.datasets["owner/news"] = [
        {
            "README.md": card.encode(),
            "en/train.csv": b"text,label\none,None\ntwo,NA\n",
            "de/train.csv": b"text,label\neins,007\nzwei,1.10\ndrei,1.1\n",
        }
    ]
    assert read(f"{NEWS}/en").classes() == ["NA", "None"]
    assert read(f"{NEWS}/de/train").classes() == ["007", "1.1", "1.10"]
    assert rows(f"{NEWS}@v1/en/train.csv") == {("one", "None", ""), ("two", "NA", "")}
    with pytest.raises(UserError, match=f"several configs: en, de. Name one, as in {NEWS}@1+/en"):
        read(NEWS)
    with pytest.raises(UserError, match=r"no config 'eng'\. Did you mean 'en'"):
        read(f"{NEWS}/eng")


@pytest.mark.parametrize(("kind", "zipped"), [("image", False), ("audio", False), ("image", True)])
def test_class_folders_on_the_hub_read_as_they_do_here(hub, kind, zipped):
    ending = {"image": "png", "audio": "wav"}[kind]
    files = {f"{'ab'[n % 2]}/{n}.{ending}": media_file(kind, n) for n in range(4)}
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.extractall("here")
        listing = ["file_name,label", *(f"{name},{name[0]}" for name in files)]
        archive.writestr("metadata.csv", "\n".join(listing))
    hub.datasets["owner/news"] = [{"data.zip": Path("data.zip").read_bytes()} if zipped else files]
    there = [example._replace(part="") for example in read(NEWS).examples]
    assert content_hash(there) == content_hash(read("here").examples)


def test_a_hub_table_cannot_bring_in_a_file_of_this_machine(hub):
    Path("mine.png").write_bytes(media_file("image", 1))
    columns = {"image": [str(Path("mine.png").absolute())] * 2, "label": ["a", "b"]}
    listing = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    hub.datasets["owner/news"] = [{"train.parquet": parquet(listing)}]
    with pytest.raises(UserError, match="lacks the file's bytes"):
        read(NEWS)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hf://datasets/news", "no address of a data set"),
        ("hf://datasets/owner/nwes", "no such data set"),
        (f"hf://datasets/owner/nwes@{FIRST}", "no such data set"),
        (f"{NEWS}@typo", "no such revision"),
        (f"{NEWS}@{SECOND}", "no such revision"),
        (f"{NEWS}/tset", r"no config or split 'tset'\. Did you mean 'test'"),
        (f"{NEWS}/gone.csv", "no such file"),
        ("hf://datasets/owner/gated", "is gated"),
        ("hf://datasets/owner/script", "runs no code from the hub"),
        ("hf://datasets/owner/linked", "lists files outside the repository"),
        ("hf://datasets/owner/huge", "unpacks to 5,000 MB"),
        ("hf://datasets/owner/empty", "`datasets` cannot read this"),
    ],
)
def test_what_the_hub_cannot_give_is_named(hub, path, message):
    linked = f"configs: [{{config_name: default, data_files: '{hub.elsewhere.url}/train.csv'}}]"
    huge = "dataset_info: {splits: [{name: train, num_bytes: 5000000000, num_examples: 9}]}"
    hub.datasets |= {
        "owner/gated": hub.datasets["owner/news"],
        "owner/script": [{"script.py": b"open('ran', 'w')", "train.csv": csv("row")}],
        "owner/linked": [{"README.md": f"---\n{linked}\n---\n".encode()}],
        "owner/huge": [{"README.md": f"---\n{huge}\n---\n".encode(), "train.csv": csv("row")}],
        "owner/empty": [{"LICENSE": b"x"}],
    }
    with pytest.raises(UserError, match=message):
        read(path)
    assert not Path("ran").exists()


def test_without_a_network_no_other_revision_stands_in(hub, monkeypatch):
    hub.datasets["owner/news"] = [{"train.csv": csv("old")}, {"train.csv": csv("new")}]
    fetched = rows(NEWS)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert rows(NEWS) == fetched
    with pytest.raises(UserError, match="not in the cache, and could not be downloaded"):
        read(f"{NEWS}@{FIRST}")

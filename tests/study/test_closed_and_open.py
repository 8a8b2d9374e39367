"""What each track allows, what it discloses, and that the two are never ranked together."""

import json

import pandas as pd
import pytest
from project import Project
from tiny_models import tiny_encoder

from carbonbench.analysis.summary import Summary
from carbonbench.api.analyze import analyze
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.results.layout import LOG
from carbonbench.results.manifest import Manifest

POSTS = {"name": "forum posts", "source": "data/posts.txt", "licence": "CC0"}


def declaring(project, hook, returned):
    declared = f"    @classmethod\n    def {hook}(cls, knobs):\n        return {returned}\n"
    project.edit("mine.py", "    model_free = True\n", f"    model_free = True\n\n{declared}")


def open_track(*resources):
    return {"data": "open", "resources": list(resources)}


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ("open", "An open study lists what it uses"),
        ({"resources": [POSTS]}, "A closed study has no resources"),
        (open_track({"name": "posts", "source": "here"}), "licence"),
        (open_track(POSTS | {"source": " "}), "source"),
        (open_track({"name": "a", "source": "b", "license": "c"}), "Did you mean 'licence'"),
        (open_track(POSTS, POSTS), "2 resources are called 'forum posts'"),
    ],
)
def test_a_track_that_is_not_whole_is_refused(track, message, project):
    project.study["track"] = track
    with pytest.raises(UserError, match=message):
        project.plan()


@pytest.mark.parametrize(
    ("hook", "returned"),
    [("resources", "{'./data/posts.txt': 'text'}"), ("outside_resources", "['forum posts']")],
)
def test_what_a_plugin_declares_must_be_listed_in_an_open_study(hook, returned, project):
    declaring(project, hook, returned)
    with pytest.raises(UserError, match=r"study.yaml:\d+: methods.guess: .* is closed: it allows"):
        project.plan()
    project.study["track"] = open_track({"name": "other", "source": "x", "licence": "MIT"})
    with pytest.raises(UserError, match="which the study does not list"):
        project.plan()
    project.study["track"]["resources"].append(POSTS)
    assert project.plan().resource_users == {"other": [], "forum posts": ["guess"]}


@pytest.mark.parametrize(("returned", "message"), [("'posts'", "gave 'posts'"), ("1 / 0", "Zero")])
def test_a_broken_declaration_is_the_users_mistake(returned, message, project):
    declaring(project, "outside_resources", returned)
    with pytest.raises(UserError, match=message):
        project.plan()


def test_a_saved_adapter_and_a_second_encoder_are_outside_resources(project):
    encoder = str(tiny_encoder(project.folder / "encoder"))
    project.write("adapter/adapter_model.safetensors", "")
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8}
    project.write("adapter/adapter_config.json", json.dumps(settings))
    project.study["memories"] = {"main": {"kind": "labelled", "backbone": encoder}}
    ridge = {"backbone": encoder, "retrieved": 2}
    project.study["methods"] = {"ridge": ridge}
    assert project.plan().study.track.data == "closed"
    ridge["backbone"] = "tfidf"
    with pytest.raises(UserError, match="a second pretrained model"):
        project.plan()
    project.study["track"] = open_track({"name": "retriever", "source": encoder, "licence": "MIT"})
    lora = {"backbone": encoder, "start": "pretrained", "saved": "adapter/"}
    project.study["methods"]["lora"] = lora
    with pytest.raises(UserError, match="'lora' uses 'adapter/', which the study does not list"):
        project.plan()
    project.study["track"]["resources"].append({"name": "adapter", "source": "x", "licence": "y"})
    assert project.plan().resource_users == {"retriever": ["ridge"], "adapter": ["lora"]}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """One study's results on each track."""
    project = Project(tmp_path_factory.mktemp("tracks"))
    project.in_process = True
    for name, track in (("closed", "closed"), ("open", open_track(POSTS))):
        project.study |= {"name": name, "track": track}
        project.run_jobs()
        stages.statistics(project.results)
    assert len(project.shards()) == 1, "the track reran a model"
    return project.results.parent


def test_the_track_is_logged_disclosed_and_verified(both):
    assert Manifest.read(both / "open").track.model_dump(mode="json") == open_track(
        POSTS | {"used_by": []}
    )
    assert (
        "forum posts (from data/posts.txt, licence CC0)" in Summary.read(both / "open").cautions[0]
    )
    notes = " ".join(Summary.read(both / "closed").notes)
    assert "No outside resources" in notes and "taken on its word: guess" in notes
    assert verify(both / "open").passed


@pytest.mark.parametrize("other", ["closed", None])
def test_a_log_of_both_tracks_is_not_ranked(other, both, tmp_path):
    log = pd.read_parquet(both / "open" / LOG)
    pd.concat([log, log.assign(method="plain", track=other)]).to_csv(tmp_path / "log.csv")
    with pytest.raises(UserError, match=r"never ranked together.* lines 6, 7, 8, 9 .*compare"):
        analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)


def test_an_open_log_stays_open_without_its_manifest(both, tmp_path):
    log, out, config = tmp_path / "log.csv", tmp_path / "out", tmp_path / "config.yaml"
    pd.read_parquet(both / "open" / LOG).to_csv(log)
    analyze(log, out, tables_only=True)
    assert "resources that the log does not list" in Summary.read(out).cautions[0]
    config.write_text(json.dumps({"track": open_track(POSTS)}))
    analyze(log, out, config, tables_only=True)
    assert Manifest.read(out).track.resources[0].licence == "CC0"
    config.write_text("track: closed")
    for source in (log, both / "open"):
        with pytest.raises(UserError, match="of the open track, but its study is declared closed"):
            analyze(source, out, config, tables_only=True)

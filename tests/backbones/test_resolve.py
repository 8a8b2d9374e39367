import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import asdict
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.backbones.files import model_files
from carbonbench.backbones.registry import fetch, is_fetched, load, resolve
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.metering.ledger import Ledger


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def folder(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "my model"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v}))


def test_a_folder_is_known_by_its_content_alone(folder, store, tmp_path):
    spec = resolve(str(folder), store)
    assert BackboneSpec(**json.loads(json.dumps(asdict(spec)))) == spec
    assert is_fetched(spec)

    moved = folder.rename(tmp_path / "elsewhere")
    (moved / "README.md").write_text("Notes.")
    assert resolve(str(moved), store).identity == spec.identity
    tiny_encoder(moved, seed=1)
    assert resolve(str(moved), store).identity != spec.identity


def test_only_changed_files_are_hashed_again(folder, store, monkeypatch):
    resolve(str(folder), store)
    hashed = []
    monkeypatch.setattr(model_files, "file_sha256", lambda path: hashed.append(path.name))
    edit_config(folder, hidden_act="relu")
    resolve(str(folder), store)
    assert hashed == ["config.json"]


def test_kinds_offer_their_capabilities(folder, store, tmp_path):
    names = ["tfidf", str(folder), str(tiny_lm(tmp_path / "lm", "gpt2"))]
    specs = [resolve(name, store) for name in names]
    assert [(set(spec.capabilities), spec.uses_torch) for spec in specs] == [
        ({"embed", "embed_tokens"}, False),
        ({"embed", "embed_tokens", "contrast", "trainable", "learnable", "rotate"}, True),
        ({"score", "generate", "trainable", "rotate"}, True),
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").unlink(), "has no weights"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "is missing or damaged"),
        (lambda f: edit_config(f, model_type="vit"), "has no preprocessor_config.json"),
        (lambda f: edit_config(f, model_type="swin", vocab_size=None), "no recipe for its"),
        (lambda f: edit_config(f, model_type="mine", auto_map={"a": "b"}), "is never run"),
        (
            lambda f: (f / "modules.json").write_text('[{"type": "models.LSTM", "path": ""}]'),
            "modules are LSTM",
        ),
        (
            lambda f: (f / "model.safetensors.index.json").write_text(
                '{"weight_map": {"w": "model-2-of-2.safetensors"}}'
            ),
            "lacks model-2-of-2",
        ),
    ],
)
def test_an_unusable_folder_is_refused(spoil, message, folder, store):
    spoil(folder)
    with pytest.raises(UserError, match=message) as caught:
        resolve(str(folder), store)
    assert caught.value.fix
    assert caught.value.place is None


class FakeHub(BaseHTTPRequestHandler):
    """Serves one model, `owner/model`, with the statuses and headers of the real Hub."""

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        if "owner/gated/resolve" in path:
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif "owner/model" not in path and "owner/gated" not in path:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif path.endswith("/revision/typo"):
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in server.files]
            commit = "1" * 40 if path.endswith("/revision/v1") else server.commit
            info = {"id": "owner/model", "sha": commit, "siblings": siblings}
            self.reply(200, {}, json.dumps(info).encode())
        else:
            commit, _, name = path.partition("/resolve/")[2].partition("/")
            body = server.files[name]
            self.reply(200, {"X-Repo-Commit": commit, "ETag": sha256(body).hexdigest()}, body)

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(built, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeHub)
    server.requests, server.commit = [], "a" * 40
    server.files = {path.name: path.read_bytes() for path in built.iterdir()}
    server.files |= dict.fromkeys(["pytorch_model.bin", "onnx/model.onnx", "README.md"], b"x")
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}"
    constants = huggingface_hub.constants
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    server.stop = lambda: (server.shutdown(), server.server_close())
    yield server
    server.stop()


def test_a_hub_model_is_pinned_once_and_fetched_without_its_extras(hub, store, tmp_path):
    spec = resolve("owner/model", store)
    assert spec.identity["commit"] == "a" * 40
    assert not is_fetched(spec)
    with pytest.raises(UserError, match="not on this machine"):
        load(spec, Runtime(), Ledger())
    fetch(spec)
    assert is_fetched(spec)
    assert not any(path.endswith((".bin", ".onnx", ".md")) for path in hub.requests)

    hub.commit, hub.requests = "b" * 40, []
    assert resolve("owner/model", store) == spec
    assert load(spec, Runtime(), Ledger()).embed(["my card"]).shape == (1, 32)
    assert hub.requests == []
    assert resolve("owner/model", Store(tmp_path / "new")).identity["commit"] == "b" * 40
    assert resolve("owner/model@v1", store).identity["commit"] == "1" * 40


def test_another_revision_has_other_shards(hub, project):
    def shards(backbone, **revisions):
        project.study |= {"methods": {"simpleshot": {"backbone": backbone}}, "revisions": revisions}
        return set(project.plan().shards)

    pinned = shards("owner/model@v1")
    assert pinned == shards("owner/model", **{"owner/model": "v1"})
    assert pinned.isdisjoint(shards("owner/model"))


def test_a_joined_backbone_fetches_both_parts_however_it_is_spaced(hub, store):
    spec = resolve("conv4 + owner/model", store)
    assert resolve("conv4+owner/model", store).identity == spec.identity
    assert (spec.modalities, is_fetched(spec)) == (["image_text"], False)
    fetch(spec)
    assert is_fetched(spec)


def test_a_joined_backbone_follows_its_folders_content(folder, store):
    folder = folder.rename(folder.with_name("a+b"))
    before = resolve(f"conv4 + {folder}", store).identity["content"]
    tiny_encoder(folder, seed=1)
    assert resolve(f"conv4 + {folder}", store).identity["content"] != before


def test_a_damaged_download_is_noticed_and_fetched_again(hub, store, tmp_path):
    spec = resolve("owner/model", store)
    fetch(spec)
    [weights] = (tmp_path / "cache").rglob("model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-8] + b"damaged!")
    assert not is_fetched(spec)
    fetch(spec)
    assert weights.read_bytes() == hub.files["model.safetensors"]


@pytest.mark.parametrize("how", ["offline mode", "no server"])
def test_without_a_network_the_cache_serves(how, hub, store, tmp_path, monkeypatch):
    spec = resolve("owner/model", store)
    fetch(spec)
    if how == "no server":
        hub.stop()
    else:
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert resolve("owner/model", Store(tmp_path / "new")) == spec
    with pytest.raises(UserError, match="not in the cache, and could not be downloaded"):
        resolve("owner/other", store)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/nothing", "offers no such model"),
        ("owner/gated", "is gated"),
        ("owner/model@typo", "no such revision"),
        ("TF-IDF", "Did you mean 'tfidf'"),
        ("tfdif", "Did you mean 'tfidf'"),
        ("Conv-4", "Did you mean 'conv4'"),
        ("identiy", "Did you mean 'identity'"),
        ("conv4 +", "nor two backbones"),
        ("conv4 + conv4 + owner/model", "nor two backbones"),
        ("owner/model + conv4", "'owner/model' is not an image encoder"),
        ("conv4 + tfidf", "'tfidf' is not a pretrained text encoder"),
        ("./missing", "is not a folder"),
        ("a/b/c", "neither a folder nor a model"),
        ("", "neither a folder nor a model"),
    ],
)
def test_a_wrong_name_is_explained(name, message, hub, store):
    with pytest.raises(UserError, match=message):
        resolve(name, store)


def imported_after(code, *arguments):
    heavy = "print(*{'torch', 'transformers', 'peft', 'sklearn', 'faiss'} & set(sys.modules))"
    quickly = "import atexit, gc, sys; gc.disable(); atexit.register(gc.freeze)"
    command = [sys.executable, "-c", f"{quickly}\n{code}\n{heavy}", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return set(subprocess.check_output(command, env=environment, text=True).split())


def test_resolving_and_importing_methods_load_no_model_library(folder, tmp_path):
    code = (
        "import pathlib, model_bench as b; from carbonbench.methods import icl, lora, simpleshot\n"
        "b.registry.fetch(b.registry.resolve(sys.argv[1], b.Store(pathlib.Path(sys.argv[2]))))"
    )
    assert imported_after(code, folder, tmp_path) == set()


def test_a_job_imports_only_what_it_uses(folder, tmp_path):
    code = (
        "from model_bench import *; from carbonbench.methods import icl, simpleshot\n"
        "run(prepare(simpleshot.SimpleShot, load('tfidf')))\n"
        "load('identity').embed([(1, 2)])\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)\n"
        "run(prepare(simpleshot.SimpleShot, load(sys.argv[1])))\n"
        "run(prepare(icl.Icl, load(sys.argv[2])))"
    )
    imported = imported_after(code, folder, tiny_lm(tmp_path / "lm"))
    assert imported == {"sklearn", "torch", "transformers"}

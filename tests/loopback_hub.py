"""A Hugging Face Hub on this machine, with the real one's statuses, headers and Xet store."""

import json
import re
import threading
from functools import cache
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import NamedTemporaryFile
from urllib.parse import parse_qs, unquote

import hf_xet

CHUNK_BYTES = 65536
XORB_CHUNKS = 512  # a xorb is a run of chunks, and holds at most 64 MiB
_DATASET = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?")


class LoopbackHub(ThreadingHTTPServer):
    """`models` gives each repository's files, as bytes by name.

    `datasets` gives a list of such for each repository: its commits 111..., 222... and on. The
    last is `main`, and the first has the tag `v1`.
    """

    def __init__(self, models, datasets=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.requests, self.commit = models, [], "a" * 40
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.datasets = dict(datasets)
        self.by_xet_hash, self.xorbs, self.blocks_xet = {}, {}, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        name = next((name for name in hub.models if f"/{name}/" in f"{path}/"), None)
        if found := _DATASET.fullmatch(path):
            self.dataset(*map(unquote, found.groups("")))
        elif path == "/xet-token":
            token = {"X-Xet-Cas-Url": hub.url, "X-Xet-Access-Token": "token"}
            body = {"casUrl": hub.url, "accessToken": "token", "exp": 2**33}
            self.reply(200, token | {"X-Xet-Token-Expiration": 2**33}, body)
        elif "/reconstructions/" in path and hub.blocks_xet:
            self.reply(403, {})
        elif path.startswith("/v1/reconstructions/"):
            self.reconstruction(hub.by_xet_hash[path.rpartition("/")[2]])
        elif path.startswith("/xorbs/"):
            self.reply(206, {}, hub.xorbs[path.rpartition("/")[2]])
        elif "owner/gated/resolve" in path:
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif name is None:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif path.endswith("/revision/typo"):
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in hub.models[name]]
            commit = "1" * 40 if path.endswith("/revision/v1") else hub.commit
            self.reply(200, {}, {"id": name, "sha": commit, "siblings": siblings})
        else:
            commit, _, file = path.partition("/resolve/")[2].partition("/")
            body = hub.models[name][file]
            headers = {"X-Repo-Commit": commit, "ETag": sha256(body).hexdigest()}
            if file.endswith(".safetensors"):
                hub.by_xet_hash[_xet_hash(body)] = body
                headers["X-Xet-Hash"] = _xet_hash(body)
                headers["X-Xet-Refresh-Route"] = f"{hub.url}/xet-token"
            self.reply(200, headers, body)

    do_HEAD = do_POST = do_GET

    def dataset(self, name, action, revision, within):
        if not (history := self.server.datasets.get(name)):
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        commits = {str(number) * 40: files for number, files in enumerate(history, 1)}
        commit = {"main": max(commits), "v1": min(commits)}.get(revision or "main", revision)
        if (files := commits.get(commit)) is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        missing = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        if action in ("", "revision"):
            siblings = [{"rfilename": file} for file in files]
            return self.reply(200, {}, {"id": name, "sha": commit, "siblings": siblings})
        if action == "resolve" and name.endswith("/gated"):
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if action == "resolve" and within in files:
            headers = {"X-Repo-Commit": commit, "ETag": sha256(files[within]).hexdigest()}
            first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
            body = files[within][int(first) : int(last) + 1 if last else None]
            return self.reply(206 if "Range" in self.headers else 200, headers, body)
        folders = {file[: slash.start()] for file in files for slash in re.finditer("/", file)}
        entries = {path: {"type": "directory", "size": 0} for path in folders}
        entries |= {path: {"type": "file", "size": len(body)} for path, body in files.items()}
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        elif action == "tree" and within in {"", *folders}:
            below = ".+" if "recursive=true" in self.path.lower() else "[^/]+"
            asked = filter(
                re.compile(re.escape(within and f"{within}/") + below).fullmatch, entries
            )
        else:
            return self.reply(404, missing)
        listing = [{"path": p, "oid": commit, **entries[p]} for p in sorted({*asked} & {*entries})]
        return self.reply(200, {}, json.dumps(listing).encode())

    def reconstruction(self, body):
        """Which xorbs hold the asked range of a file, and where to fetch them."""
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        if not (part := body[int(first) : int(last or len(body)) + 1]):
            return self.reply(416, {})
        chunks = [part[at : at + CHUNK_BYTES] for at in range(0, len(part), CHUNK_BYTES)]
        terms, places = [], {}
        for at in range(0, len(chunks), XORB_CHUNKS):
            run = chunks[at : at + XORB_CHUNKS]
            # Each chunk follows its version, its stored size, its compression and its size.
            xorb = b"".join((b"\0" + len(c).to_bytes(3, "little")) * 2 + c for c in run)
            name, span = sha256(xorb).hexdigest(), {"start": 0, "end": len(run)}
            self.server.xorbs[name] = xorb
            terms.append({"hash": name, "unpacked_length": sum(map(len, run)), "range": span})
            url, whole = f"{self.server.url}/xorbs/{name}", {"start": 0, "end": len(xorb) - 1}
            places[name] = [{"range": span, "url": url, "url_range": whole}]
        self.reply(200, {}, {"offset_into_first_range": 0, "terms": terms, "fetch_info": places})

    def reply(self, status, headers, body=b""):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@cache
def _xet_hash(body):
    with NamedTemporaryFile() as file:
        file.write(body)
        file.flush()
        return hf_xet.hash_files([file.name])[0].hash

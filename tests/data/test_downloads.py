"""Downloads go to a server of the test's own, on loopback."""

import hashlib
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner
from user_files import read, write

from carbonbench.cli.data import app
from carbonbench.core.errors import UserError
from carbonbench.data.examples import Example, content_hash
from carbonbench.data.public.catalogue import catalogue
from carbonbench.data.public.downloads import cached_path
from carbonbench.data.public.entry import Wheel
from carbonbench.data.public.reading import files_of

TABLE = b'text,category\n"where  is\nit",a\nhello,b\n'
LARGE = bytes(range(256)) * 2000
FILES = {"train.csv": TABLE, "a folder/large #1": LARGE}
EXAMPLES = [Example("hello", "b", part="train"), Example("where is it", "a", part="train")]
WHEEL = "toy_data-1.0-py3-none-any.whl"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def wheel_bytes():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("toy/rows.tsv", "text\tlabel\nhello\tb\nwhere is it\ta\n")
        info = "toy_data-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: toy-data\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return buffer.getvalue()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves a small stand-in for Banking77, which takes its place in the catalogue."""
    site = SimpleNamespace(requests=[], starts=[], ranges=True, hang_up_after=None)
    wheel = wheel_bytes()
    for name, content in {**FILES, f"simple/toy-data/{WHEEL}": wheel}.items():
        write(f"www/{name}", content)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            site.requests.append(self.path)
            if "large" not in self.path:
                return super().do_GET()
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * site.ranges
            site.starts.append(start)
            self.send_response(416 if start >= len(LARGE) else 206 if start else 200)
            self.send_header("Content-Length", len(LARGE[start:]))
            self.end_headers()
            self.wfile.write(LARGE[start:][: site.hang_up_after])

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "www"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    for name in ("CARBONBENCH_DATA_MIRROR", "PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_INDEX_URL", f"{url}simple")
    pinned = Wheel(
        requirement="toy-data==1.0",
        sha256=sha256(wheel),
        content_hash=content_hash(EXAMPLES),
        parts={"toy/rows.tsv": "train"},
    )
    files = {name: sha256(content) for name, content in FILES.items()}
    entry = catalogue()["banking77"].model_copy(
        update={"url": url, "files": files, "wheel": pinned}
    )
    monkeypatch.setitem(catalogue(), "banking77", entry)
    yield site
    server.shutdown()
    server.server_close()


def fetch(name="train.csv", on_bytes=lambda _: None):
    return files_of("banking77").fetch([name], on_bytes)[name].read_bytes()


def test_a_mirror_that_fetch_filled_comes_first_unless_it_is_damaged(site, monkeypatch):
    result = CliRunner().invoke(app, ["fetch", "banking77", "--mirror", "m"])
    assert "CC BY 4.0" in result.stdout
    assert {name: Path("m/banking77", name).read_bytes() for name in FILES} == FILES
    monkeypatch.setenv("CARBONBENCH_DATA_MIRROR", "m")
    monkeypatch.setenv("CARBONBENCH_CACHE", "empty")
    site.requests.clear()
    assert (sorted(read("banking77").examples), site.requests) == (EXAMPLES, [])
    write("m/banking77/train.csv", TABLE.replace(b"hello", b"hallo"))
    assert sorted(read("banking77").examples) == EXAMPLES
    assert site.requests[-1].endswith(WHEEL)


def test_a_wheel_with_another_hash_gives_way_to_the_makers(site):
    write(f"www/simple/toy-data/{WHEEL}", wheel_bytes() + b"!")
    assert sorted(read("banking77").examples) == EXAMPLES
    assert site.requests[-1] == "/train.csv"


def test_the_cache_is_shared_reused_and_repaired(site):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fetch, ["train.csv"] * 3)) == [TABLE] * 3
    assert site.requests == ["/train.csv"]
    cached_path(sha256(TABLE)).write_bytes(TABLE[:-4])
    assert (fetch(), site.requests) == (TABLE, ["/train.csv"] * 2)


def test_a_broken_download_goes_on_where_it_stopped(site):
    site.hang_up_after, progress = 1 << 16, []
    with pytest.raises(UserError, match="what has arrived is kept"):
        fetch("a folder/large #1")
    site.hang_up_after = None
    assert fetch("a folder/large #1", progress.append) == LARGE
    assert site.starts == [0, 1 << 16, 2 << 16, 3 << 16]
    assert sum(progress) == len(LARGE) and len(progress) > 3


@pytest.mark.parametrize(
    ("left", "ranges", "starts"),
    [(LARGE[:9], False, [0]), (b"wrong", True, [5, 0]), (LARGE, True, [len(LARGE)])],
    ids=["a server without ranges", "a damaged start", "killed at the very end"],
)
def test_whatever_was_left_the_file_ends_up_whole(site, left, ranges, starts):
    site.ranges = ranges
    write(cached_path(sha256(LARGE)).with_suffix(".part"), left)
    assert (fetch("a folder/large #1"), site.starts) == (LARGE, starts)


def test_with_no_good_source_the_message_says_how_to_make_a_mirror(site):
    write("www/train.csv", TABLE + b"!")
    with pytest.raises(UserError, match=r"does not have the pinned SHA-256"):
        fetch()
    Path("www/train.csv").unlink()
    with pytest.raises(UserError, match=r"HTTP 404.*--mirror FOLDER.*CARBONBENCH_DATA_MIRROR"):
        fetch()

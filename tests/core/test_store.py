import gzip

import pytest

from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing
from carbonbench.core.store import DamagedEntry, Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.write("shards/a", {"values": list(range(200))}, {"episodes": 2})
    return store


def test_an_entry_comes_back_with_its_summary(store):
    assert store.read("shards/a") == {"values": list(range(200))}
    assert store.inspect("shards/a").summary == {"episodes": 2}
    assert store.recall("shards/absent") is None


def test_no_truncation_or_flipped_byte_gives_other_content(store):
    path, body = store.path("shards/a"), store.read("shards/a")
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        assert store.recall("shards/a") is None
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        assert store.recall("shards/a") in (None, body)


def test_a_whole_file_at_another_address_is_damage(store):
    store.path("shards/b").write_bytes(store.path("shards/a").read_bytes())
    with pytest.raises(DamagedEntry):
        store.read("shards/b")


def test_a_newer_entry_is_refused_and_not_taken_for_damage(store):
    store.path("shards/a").write_bytes(gzip.compress(b'{"format": 99}\n{}'))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        store.inspect("shards/a")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file.txt", "old")]

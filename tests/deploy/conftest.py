import gc

import pytest


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """An export frees its backbone before it loads another. With torch, that is most of a test."""
    monkeypatch.setattr(gc, "collect", lambda: 0)

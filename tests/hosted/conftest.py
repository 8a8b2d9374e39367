import pytest
from chat_service import KEY, PRICES, ChatService

from carbonbench.backbones.hosted import retries


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.001)
    yield (service := ChatService())
    service.close()


@pytest.fixture
def study(project, service):
    """Two episodes of six queries, with `icl` on the service."""
    project.task["episodes"] = 2
    project.study |= {
        "methods": {"icl": {"backbone": service.backbone}},
        "prices": {"hosted": {"mock": dict(PRICES)}},
        "hardware": {"calibration_s": 0.5},
    }
    return project

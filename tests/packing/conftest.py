import pytest

from fixtures.hub import serving


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub, which is the only one that the test's commands know."""
    with serving() as server:
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield server

import socket

import pytest

from fixtures import servers
from tests.runtimes.depot import Depot


@pytest.fixture
def depot(tmp_path):
    return Depot(tmp_path / "root")


@pytest.fixture(scope="package")
def shared_ollama(tmp_path_factory):
    with servers.Ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def ollama(shared_ollama):
    """A running Ollama with no models."""
    if not shared_ollama.process:
        shared_ollama.start()
    for name in shared_ollama.models():
        shared_ollama.call("/api/delete", {"model": name}, "DELETE")
    return shared_ollama


@pytest.fixture
def closed_url():
    """An address that is the test's own, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"

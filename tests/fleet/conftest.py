import pytest

from fixtures.registry import Registry


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as started:
        yield started


@pytest.fixture
def secure_registry(tmp_path):
    with Registry(tmp_path / "registry", secure=True) as started:
        yield started

import pytest

from tests.provenance.keyring import Keyring


@pytest.fixture
def ring():
    made = Keyring()
    yield made
    made.close()

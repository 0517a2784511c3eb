import compileall
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.releases import OldBox
from tests.support import PROJECT, Box, Signer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Confined children write no bytecode, and without any they compile the source at each start.
    compileall.compile_dir(PROJECT / "daemon", quiet=1)
    # Under `nohup` or `&` these are ignored, which a command would inherit. A handler is not inherited.
    for number in signal.SIGHUP, signal.SIGINT:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def _new_box(tmp_path_factory):
    return Box(tmp_path_factory.mktemp("new") / "root")


@pytest.fixture(scope="session")
def _new_signer(_new_box):
    return Signer(_new_box, "it-team")


@pytest.fixture
def box(tmp_path, _new_box):
    made = Box(tmp_path / "root", like=_new_box)
    yield made
    made.stop()


@pytest.fixture
def old_box(tmp_path):
    """A box that runs the first release."""
    made = OldBox(tmp_path / "old-root")
    yield made
    made.stop()


@pytest.fixture
def signer(box, _new_signer):
    return Signer(box, "it-team", like=_new_signer).trusted()


@pytest.fixture
def stick(tmp_path):
    (tmp_path / "stick").mkdir()
    return tmp_path / "stick"

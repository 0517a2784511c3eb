import re
import tomllib

import pytest

from tests.support import PROJECT


@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_the_locks_pin_every_dependency_by_hash(architecture):
    """If this fails, run `make locks`."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    wanted = {re.match(r"[\w.-]+", line)[0].lower().replace(".", "-") for line in project["dependencies"]}
    lock = (PROJECT / f"systemd/packages/pins/modelintake-{architecture}.lock").read_text()
    assert wanted <= set(re.findall(r"^([\w-]+)==\S+ --hash=sha256:[0-9a-f]{64}$", lock, re.MULTILINE))

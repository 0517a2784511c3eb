"""The release that other tests compare with is the old code, in its children too."""

import subprocess

from fixtures import tiny
from tests import releases


def test_the_old_environment_imports_the_old_source():
    home = releases.installed()
    where = [home / "bin/python", "-P", "-c", "import modelintake; print(modelintake.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(home / "source"))


def test_an_old_box_takes_a_model_and_stores_format_1(old_box, tmp_path):
    old_box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)
    assert releases.stored_format(old_box) == 1

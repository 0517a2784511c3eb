"""Installed away from the checkout, with no extras."""

import json
import subprocess
import sys

import pytest

from fixtures import tiny
from tests.support import PROJECT, program

pytestmark = pytest.mark.real


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_and_a_git_url_both_give_a_working_command(tmp_path):
    program("git")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", PROJECT)  # by way of the sdist
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv" / "bin" / "python"]
    tiny.checksums(tiny.safetensors(tmp_path / "tiny"))
    for number, source in enumerate([*(tmp_path / "dist").glob("*.whl"), f"git+{PROJECT.as_uri()}"]):
        run(*pip, "install", source, cwd=tmp_path)
        command = [tmp_path / "venv" / "bin" / "modelintake", "--root", f"root-{number}"]
        run(*command, "init", "--policy", "lab", cwd=tmp_path)
        (result,) = json.loads(run(*command, "import", "tiny", "--json", cwd=tmp_path))["results"]
        assert (result["verdict"], result["trial"]["outcome"]) == ("accepted", "not-tried")
        assert result["registered"] == [{"runtime": "hub-cache", "name": "tiny"}]
        (schemas,) = (tmp_path / "venv").glob("lib/*/site-packages/modelintake/schemas")
        assert sorted(path.name for path in schemas.iterdir()) == [
            "policy.schema.json",
            "results.schema.json",
        ]
        run(*pip, "uninstall", "--yes", "modelintake")
    assert number == 1

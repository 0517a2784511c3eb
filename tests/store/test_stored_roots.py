"""What a release stored opens whole in every later one, and what it reported keeps its fields."""

import json
import subprocess
from pathlib import Path

import pytest

from modelintake.store.schema import VERSION
from tests.support import Box, codes


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and (key == "path" or holds(new[key], value)) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.slow
def test_a_stored_root_opens_and_goes_on_working(tmp_path, version):
    stored = Path(__file__).with_name("roots") / f"format-{version}.tar.xz"
    subprocess.run(
        ["tar", "--extract", "--same-permissions", "--no-same-owner", "--file", stored],
        cwd=tmp_path,
        check=True,
    )
    policy = (tmp_path / "root/policy.yaml").read_text()
    box, expected = Box(tmp_path / "root"), json.loads((tmp_path / "expected.json").read_text())
    (box.root / "policy.yaml").write_text(policy)
    box.run("verify", expect=0)
    assert holds({"list": box.results("list", "--all"), "trust": box.json("trust", "list")}, expected)
    assert (box.state / "runtimes/llama/a/a.gguf").resolve(strict=True).is_relative_to(box.root)

    ids = {result["name"]: result["id"] for result in expected["list"]}
    assert box.one("rollback", "a", expect=0)["serial"] == 1
    assert box.one("import", tmp_path / "package-3", expect=0)["serial"] == 3
    assert "rollback" in codes(box.one("import", tmp_path / "package-1", expect=1))
    assert "revoked" in codes(box.one("retry", ids["revoked"], expect=1))
    box.run("approve", ids["held"], "--reason", "later", expect=0)
    box.run("trust", "apply", tmp_path / "update", expect=0)
    head = box.json("audit", "verify", tmp_path / "audit", expect=0)["head"]
    box.run("verify", "--head", head, expect=0)
    box.run("audit", "export", tmp_path / "again", expect=0)

"""Keep a root of today's format, for every later release to open. Usage: python -m tests.store.roots.make

Run it once for each new format, and never again for an old one.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from fixtures import tiny
from modelintake.store.schema import VERSION
from tests.support import Box, Signer


def small(path, number):
    return tiny.write(path, tiny.gguf_bytes({"general.architecture": "x"}, {"w": np.full(8, number, "<f4")}))


def fill(top):
    box = Box(top / "root")
    signer, former = Signer(box, "it-team").trusted(), Signer(box, "former").trusted()
    for serial in (1, 2, 3):
        package = signer.pack(
            small(top / "a.gguf", serial), top / f"package-{serial}", "--serial", serial, "--split", "100B"
        )
        if serial < 3:
            box.run("import", package, expect=0)
    box.run("import", former.pack(small(top / "revoked.gguf", 4), top / "revoked"), expect=0)
    box.run("trust", "revoke", "former", expect=0)
    box.policy(require="pinned", signers={"it-team": {"trust_updates": True}})
    weights = tiny.safetensors_bytes({"w": np.ones(2)})
    tiny.checksums(tiny.safetensors(top / "approved", files={"model.safetensors": weights}))
    box.run("approve", box.one("import", top / "approved")["id"], "--reason", "ticket 1", expect=0)
    box.run("import", small(top / "held.gguf", 5), expect=1)
    box.run("trust", "pack", top / "update", "--key", signer.key, "--pin", "ab" * 32, expect=0)
    box.run("audit", "export", top / "audit", expect=0)
    (box.root / "audit.key").unlink()
    (box.state / "private/reserve").unlink()
    expected = {"list": box.results("list", "--all"), "trust": box.json("trust", "list")}
    (top / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{VERSION}.tar.xz")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:xz") as archive:
        fill(Path(folder))
        for name in ("root", "package-1", "package-3", "update", "audit", "expected.json"):
            archive.add(Path(folder, name), name)

"""Calling `vouch` in this process, on a folder that stands for a staged copy."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from modelintake.core.evidence import Trust
from modelintake.core.model import Role, Staged, StagedFile, Use
from modelintake.core.tasks import VouchRequest
from modelintake.provenance.vouch import vouch
from modelintake.trust.keys import read_keys


def trusting(*files, **options):
    keys = [key for file in files for key in read_keys("acme", Path(file).read_bytes(), str(file), **options)]
    return Trust(tuple(keys))


def vouch_for(top, uses, trust=None, *, home="", files=()):
    """`uses` gives the model's files by path below `home`. Every other file is evidence."""
    uses = {path: Use(use) for path, use in uses.items()}
    with tempfile.TemporaryDirectory() as scratch:
        staged = []
        for number, source in enumerate(sorted(path for path in top.rglob("*") if path.is_file())):
            origin = source.relative_to(top).as_posix()
            path = origin.removeprefix(f"{home}/")
            data = source.read_bytes()
            shutil.copyfile(source, Path(scratch, str(number)))
            role = Role.CONTENT if path in uses else Role.EVIDENCE
            file = StagedFile(path, origin, role, len(data), hashlib.sha256(data).hexdigest(), str(number))
            staged.append(next((change(file) for name, change in files if name == origin), file))
        model = Staged("model", home, tuple(staged))
        return vouch(VouchRequest(scratch, model, uses, trust or Trust(), scratch))


def found(vouching):
    return {item.code for item in vouching.findings}


def covered(vouching):
    return {path for signature in vouching.signatures for path in signature.covers}


def flip(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)

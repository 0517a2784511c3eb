"""What can be brought to a box: a few tiny models, the keys that sign them, and the ways to wrap them."""

import hashlib
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fixtures import tiny
from tests.histories.driver import command, hashes, sha256

SIGNERS = {"it-1": "it", "lab-1": "lab", "security-1": "security", "it-2": "it", "lab-2": "lab"}  # by key
STRANGER = "stranger"  # a key that no box is ever given
SMALL = 200_000  # bytes: more than a plain model, and less than a padded one
CARD = "README.md"


class Weights(NamedTuple):
    format: str
    licence: str
    padded: bool


WEIGHTS = (
    Weights("gguf", "mit", padded=True),
    Weights("gguf", "apache-2.0", padded=False),
    Weights("safetensors", "apache-2.0", padded=True),
    Weights("gguf", "apache-2.0", padded=True),
    Weights("safetensors", "mit", padded=False),
    Weights("gguf", "mit", padded=False),
    Weights("gguf", "apache-2.0", padded=False),
)
LABELS = ("tools", "copy")


class Build(NamedTuple):
    """Weights under a label, which names a GGUF's file, or a folder and a setting in its config."""

    seed: int
    label: str

    @property
    def weights(self):
        return WEIGHTS[self.seed]

    @property
    def files(self):
        """The SHA-256 of each file that a loader reads, by path."""
        return _files(self)

    @property
    def weight_file(self):
        return f"{self.label}.gguf" if self.weights.format == "gguf" else "model.safetensors"

    @property
    def weight_hash(self):
        return self.files[self.weight_file]

    @property
    def content(self):
        return frozenset(self.files.values())

    @property
    def digest(self):
        """As docs/versions.md defines it."""
        lines = [f"{digest} {len(path)} {path}\n" for path, digest in sorted(self.files.items())]
        return hashlib.sha256("".join(["modelintake model v1\n", *lines]).encode()).hexdigest()


BUILDS = [Build(seed, label) for label in LABELS for seed in range(len(WEIGHTS) - 1)]
EXTRA = Build(len(WEIGHTS) - 1, "extra")


class Parcel(NamedTuple):
    """One delivery. With a name it is a package, whose signature is deleted if there is no key."""

    build: Build
    name: str | None = None
    key: str | None = None
    serial: int = 1
    wrapping: str = "plain"  # or "checksums", "archive", "script" or "extra", which adds a stranger's GGUF

    @property
    def archive_hash(self):
        return sha256(parcel_path(self)) if self.wrapping == "archive" else None


class Update(NamedTuple):
    """A trust update. Each change is a verb with a key, a signer or a hash."""

    key: str
    serial: int
    changes: tuple[tuple[str, str], ...]


@cache
def _workshop():
    return tempfile.TemporaryDirectory(prefix="histories-")


def _new_folder():
    return Path(tempfile.mkdtemp(dir=_workshop().name))


def _succeed(*arguments):
    answer = command(*arguments)
    assert answer.status == 0, answer
    return answer.json


@cache
def key_pair(key):
    """The `private` and `public` files of a key, and its `fingerprint`."""
    return _succeed("keygen", _new_folder() / key, "--no-passphrase")


@cache
def build_path(build):
    folder, weights = _new_folder() / build.label, build.weights
    padding = "padding " * (SMALL // 8) if weights.padded else None
    if weights.format == "gguf":
        metadata = {"general.license": weights.licence, "general.description": padding}
        tiny.gguf(folder / build.weight_file, seed=build.seed, metadata=metadata)
    else:
        config = {"max_position_embeddings": 512 + LABELS.index(build.label)}
        card = {CARD: f"---\nlicense: {weights.licence}\n---\n"}
        tiny.safetensors(folder, seed=build.seed, config=config, metadata={"notes": padding}, files=card)
    return folder


@cache
def _files(build):
    return {path: digest for path, digest in hashes(build_path(build)).items() if path != CARD}


@cache
def parcel_path(parcel):
    folder = _new_folder() / parcel.build.label
    if parcel.wrapping != "plain":
        shutil.copytree(parcel_path(parcel._replace(wrapping="plain")), folder)
    elif parcel.name:
        options = ["--key", key_pair(parcel.key or STRANGER)["private"], "--serial", parcel.serial]
        _succeed("pack", build_path(parcel.build), folder, "--name", parcel.name, *options)
        if not parcel.key:
            (folder / "model.sig").unlink()
    else:
        return build_path(parcel.build)
    match parcel.wrapping:
        case "checksums":
            tiny.checksums(folder)
        case "script":
            tiny.write(folder / "convert.py", "print('inert')\n")
        case "extra":
            shutil.copy(build_path(EXTRA) / EXTRA.weight_file, folder)
        case "archive":
            with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
                archive.comment = repr(parcel).encode()  # no two parcels share a hash
                for path in sorted(folder.iterdir()):
                    archive.write(path, path.relative_to(folder.parent))
            return folder.with_suffix(".zip")
    return folder


@cache
def checksums_path(build):
    lines = [f"{digest}  {path}\n" for path, digest in build.files.items()]
    return tiny.write(_new_folder() / "SHA256SUMS", "".join(lines))


def as_typed(target):
    """What an admin types for a key. A signer's name or a hash stays as it is."""
    return key_pair(target)["fingerprint"] if target in SIGNERS else target


@cache
def update_path(update):
    options = ["--key", key_pair(update.key)["private"], "--serial", update.serial]
    for verb, target in update.changes:
        added = verb == "add" and [SIGNERS[target], key_pair(target)["public"]]
        options += [f"--{verb}", *(added or [as_typed(target)])]
    _succeed("trust", "pack", folder := _new_folder() / "update", *options)
    return folder

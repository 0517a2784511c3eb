"""The stick that a list is packed to: one folder for each package, and what each holds now."""

import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from modelintake.core import filenames, limits, text
from modelintake.core.errors import Failure, Refusal, UsageError
from modelintake.core.evidence import PACKAGE_FILE, SIGNATURE_FILE, Package, TrustedKey
from modelintake.core.results import Progress
from modelintake.packing import target
from modelintake.packing.lists.lock import content_of
from modelintake.provenance.package import read_package
from modelintake.signatures import bundle, oms
from modelintake.signatures.attestation import Unreadable
from modelintake.system import locks
from modelintake.system.files import read_bounded, sha256_of


class StickFolder(NamedTuple):
    """A package's folder as it is now. No file was hashed to learn this."""

    path: Path
    sizes: dict[str, int]  # of each file in it
    package: Package | None
    signed: dict[str, str]  # the SHA-256 that its signature gives each file
    is_by_key: bool  # whether our key signed that, and `package` with it

    @property
    def files(self) -> dict[str, str]:
        """The signed files of the model, with pieces joined."""
        splits = self.package.split if self.package else ()
        ours = {PACKAGE_FILE, *(piece for split in splits for piece in split.pieces)}
        whole = {path: sha256 for path, sha256 in self.signed.items() if path not in ours}
        return whole | {split.path: split.sha256 for split in splits}

    @property
    def at_hand(self) -> dict[str, list[Path]]:
        """For each SHA-256, the files here that are said to have it together."""
        pieces = {split.path: split.pieces for split in self.package.split} if self.package else {}
        found = {sha256: pieces.get(path, (path,)) for path, sha256 in self.files.items()}
        here = {sha256: paths for sha256, paths in found.items() if self.sizes.keys() >= set(paths)}
        return {sha256: [self.path / path for path in paths] for sha256, paths in here.items()}

    def serial_of(self, content: str) -> int | None:
        """Its serial, if our key signed this content here."""
        if self.package and self.is_by_key and content_of(self.package, self.files) == content:
            return self.package.serial
        return None

    def holds(self, content: str, serial: int, split: int | None) -> bool:
        if self.serial_of(content) != serial or self.sizes.keys() != {*self.signed, SIGNATURE_FILE}:
            return False
        largest = max((self.sizes[path] for path in self.signed if path != PACKAGE_FILE), default=0)
        return split is None or largest <= split

    def require_ours(self, name: str, files: Collection[str]) -> None:
        """Raise UsageError unless `pack` wrote all that is here. It may have written `files`."""
        if self.package and self.package.name.lower() != name.lower():
            raise UsageError(f"{self.path} holds the package {self.package.name}. Move it away.")
        marks = (PACKAGE_FILE, SIGNATURE_FILE + target.UNFINISHED)
        is_package = any(mark in self.sizes for mark in marks) or PACKAGE_FILE in self.signed
        known = {*files, *self.signed, PACKAGE_FILE, SIGNATURE_FILE} if is_package else set()
        strays = [
            path
            for path in self.sizes
            if not path.endswith(target.UNFINISHED)
            and known.isdisjoint((path, re.sub(r"\.\d{3}$", "", path)))
        ]
        if strays:
            raise UsageError(
                f"{self.path} holds {text.some(sorted(strays))}, which `pack` did not write. Move that "
                "away, or give the model another name."
            )


class ListStick:
    def __init__(self, path: Path, key: bundle.SigningKey) -> None:
        public = key.public_key()
        self._key = TrustedKey("", "key", bundle.fingerprint(public), bundle.public_pem(public).decode())
        if not path.exists() and path.absolute().parent.is_dir():
            path.mkdir()
        if not path.is_dir() or not os.access(path, os.W_OK):
            raise UsageError(f"{path} is not a folder that you can write to. Is the stick mounted?")
        self.path, self._identity = path, path.stat()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """One run at a time, since each takes what is unfinished on the stick for its own."""
        with nullcontext(True) if sys.platform == "win32" else locks.attempt(self.path.resolve()) as taken:
            if not taken:
                raise UsageError(f"Another `pack` is writing to {self.path}. Wait until it has ended.")
            yield

    def require_present(self) -> None:
        """Once a stick is pulled, its path may still be a folder, on the workstation's own disk."""
        with suppress(OSError):
            if os.path.samestat(self.path.stat(), self._identity):
                return
        fix = "Plug the stick in, mount it, and run the same command again. It goes on where it stopped."
        raise Failure("source-lost", f"{self.path} has gone", fix=fix)

    def place(self, name: str) -> Path:
        """No name has `--` or `+` in it, so no two names share a folder."""
        return self.path / name.replace("/", "--").replace(":", "+")

    def folder(self, name: str) -> StickFolder:
        self.require_present()
        path = self.place(name)
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            raise UsageError(f"{path} is not a folder. Move it away, or give the model another name.")
        sizes, package, signed, is_by_key = dict(_files(path)), None, {}, False
        manifest = b""
        with suppress(FileNotFoundError, UsageError, Refusal):
            manifest = read_bounded(path / PACKAGE_FILE, limits.MANIFEST_BYTES)
            package = read_package(manifest)
        with suppress(FileNotFoundError, UsageError, Unreadable):
            read = bundle.Bundle(read_bounded(path / SIGNATURE_FILE, limits.SIGNATURE_BYTES))
            signed = {
                str(one.name): one.digest for one in oms.read_statement(read.payload_type, read.payload)
            }
            is_by_key = bool(bundle.signers_of(read.signature, read.payload_type, read.payload, [self._key]))
        is_by_key &= signed.get(PACKAGE_FILE) == hashlib.sha256(manifest).hexdigest()
        return StickFolder(path, sizes, package, signed, is_by_key)

    def read_back(self, name: str, content: str, serial: int, progress: Progress) -> None:
        """Hash a package from the stick itself, and not from the page cache. Raises Failure if it differs."""
        fix = "Run the same command again, which writes it anew. If that happens twice, use another stick."
        path, done = SIGNATURE_FILE, 0
        self.require_present()

        def advance(count: int) -> None:
            nonlocal done
            done += count
            progress("Reading back", name, done, sum(folder.sizes.values()))

        try:
            sha256_of(self.place(name) / path, from_disk=True)  # so that it is parsed as the stick has it
            if (folder := self.folder(name)).holds(content, serial, None):
                for path, sha256 in folder.signed.items():
                    if sha256_of(folder.path / path, advance, from_disk=True) != sha256:
                        break
                else:
                    return
        except OSError as error:
            raise Failure(
                "source-lost", f"it cannot be read back: {error.strerror}", file=path, fix=fix
            ) from error
        raise Failure("checksum-mismatch", "the stick does not give back what was signed", file=path, fix=fix)

    def others(self, names: Collection[str]) -> list[str]:
        """The folders of packages that are not among these."""
        listed = {self.place(name).name.lower() for name in names}
        found = (manifest.parent.name for manifest in self.path.glob(f"*/{PACKAGE_FILE}"))
        return sorted(name for name in found if name.lower() not in listed)


def _files(top: Path, inside: str = "") -> Iterator[tuple[str, int]]:
    """Each path with its size, without what macOS and Windows leave. A link is not followed."""
    for path in sorted((top / inside).iterdir()) if top.exists() else ():
        if filenames.LITTER.fullmatch(path.name):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files(top, f"{inside}{path.name}/")
        else:
            yield inside + path.name, path.lstat().st_size

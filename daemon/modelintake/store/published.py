"""What `publish` has put into registries: one file for each repository, beside the ledger and not in it.

An entry is written before anything of it is sent, and stays until the registry is seen to be rid of it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.core.results import REGISTRY, Lingering
from modelintake.system.files import read_bounded, sync_folder, write_durably
from modelintake.system.root import Root

DAMAGED_FIX = (
    "Restore the file from a backup. Or delete it, and delete by hand what the registry has that is no "
    "longer installed."
)


class Pushed(Struct):
    """One manifest of ours."""

    tag: str
    manifest: str
    blobs: list[str]
    name: str
    digest: str  # of the model
    recipe: str  # a hash of all that the manifest is made from
    is_signature: bool = False
    done: bool = False


class Repository(Struct):
    url: str  # of the registry, as the policy has it
    name: str
    pushed: list[Pushed] = []
    uploaded: list[str] = []  # the blobs that were not there until we sent them
    cause: str | None = None  # why the last run could not take something out
    fix: str | None = None


def load(root: Root) -> tuple[list[Repository], list[Path]]:
    """The records, and the files that cannot be read."""
    found, damaged = [], []
    for path in sorted(root.published.glob("*.json")):
        try:
            found.append(msgspec.json.decode(read_bounded(path, limits.REPORT_BYTES), type=Repository))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, UsageError):
            damaged.append(path)
    return found, damaged


def path_of(root: Root, url: str, name: str) -> Path:
    return root.published / f"{hashlib.sha256(f'{url} {name}'.encode()).hexdigest()[:32]}.json"


def stamp(root: Root) -> int | None:
    """Differs after any record was saved."""
    try:
        return root.published.stat().st_mtime_ns
    except OSError:
        return None


def save(root: Root, repository: Repository) -> None:
    """A record with nothing in it is deleted."""
    path = path_of(root, repository.url, repository.name)
    if repository.pushed or repository.uploaded:
        write_durably(path, msgspec.json.encode(repository), 0o600)
    else:
        path.unlink(missing_ok=True)
        sync_folder(root.published)


def lingering(root: Root, allowed: Mapping[str, str]) -> Iterator[Lingering]:
    """What a registry has and should not. `allowed` has the digest under each name, in lower case."""
    records, damaged = load(root)
    for path in damaged:
        cause = f"{path}, a record of what was pushed, cannot be read."
        yield Lingering(REGISTRY, "an unknown address", "a withdrawn model", (), cause, DAMAGED_FIX)
    for repository in records:
        stale = defaultdict(list)
        for entry in repository.pushed:
            if not entry.is_signature and entry.digest != allowed.get(entry.name.lower()):
                stale[entry.name].append(entry)
        for name, entries in stale.items():
            places = text.some(dict.fromkeys(f"{repository.name}:{entry.tag}" for entry in entries))
            cause = f"The registry still has it, as {places}."
            if not any(entry.done for entry in entries):
                cause = f"Its upload as {places} did not finish, and the registry may have its files."
            yield Lingering(
                REGISTRY,
                repository.url,
                name,
                tuple(dict.fromkeys(entry.digest for entry in entries)),
                repository.cause or cause,
                repository.fix or "Run `modelintake publish`. It cannot recall what was already pulled.",
            )

"""`hf:org/name[@revision]`: the one place where modelintake uses the network, and only on a workstation."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelintake.core import limits, names, text
from modelintake.core.digests import Checksum, entry
from modelintake.core.errors import Refusal, UsageError
from modelintake.core.results import Progress
from modelintake.packing import target
from modelintake.packing.choice import choose
from modelintake.packing.hub_blobs import Downloads
from modelintake.packing.hub_calls import GATED, Remark, client, patiently
from modelintake.packing.pack import Origin
from modelintake.provenance.staged import normal
from modelintake.system.files import remove_tree

PREFIX = "hf:"

_ADDRESS = re.compile(r"hf:(?://)?(?P<repo>(?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@(?P<revision>\S+))?", re.ASCII)


class Remote(NamedTuple):
    """A model on the Hub, at one commit."""

    repo: str
    commit: str
    name: str
    files: Mapping[str, Checksum]  # those to download, by path
    current: frozenset[str]  # the Hub's hash of every file of the commit
    tags: tuple[str, ...] = ()  # the branch or tag that was asked for

    @property
    def sizes(self) -> list[int]:
        return [file.size or 0 for file in self.files.values()]


def parse(address: str) -> tuple[str, str | None]:
    """The repository and the revision. Raises UsageError."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise UsageError(
            f"'{text.printable(address)}' is not of the form hf:org/name or hf:org/name@revision."
        )
    return found["repo"], found["revision"]


def resolve(
    address: str, include: Sequence[str], *, remark: Remark, convert: bool = False, commit: str | None = None
) -> Remote:
    """Ask the Hub what there is, and choose the files. `commit` stands in for the address's revision."""
    (asked, revision), hub = parse(address), client()
    seconds = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    about = patiently(
        address, lambda: hub.model_info(asked, revision=commit or revision, timeout=seconds), remark
    )
    repo, commit = str(about.id), str(about.sha)
    listed = patiently(
        address, lambda: _listing(hub.list_repo_tree(repo, recursive=True, revision=commit)), remark
    )
    paths, variant, left = choose(listed, include, convert=convert)
    if left:
        remark(f"{address}: left out {text.some(left)}. `include` chooses other weights.")
    namespace, _, model = repo.rpartition("/")
    name, files = names.make(model, namespace or None, variant), {path: listed[path] for path in paths}
    tags = (revision,) if revision else ()
    return Remote(repo, commit, name, files, frozenset(file.digest for file in listed.values()), tags)


@contextmanager
def download(
    remote: Remote, progress: Progress, remark: Remark, at_hand: Mapping[str, Sequence[Path]] | None = None
) -> Iterator[tuple[Origin, Callable[[], None]]]:
    """Gives a folder of the files, and a call that deletes them. Without that call, a later try uses them.

    `at_hand` has, by SHA-256, the pieces of files that need not be fetched if they prove sound.
    """
    hub, repo = client(), remote.repo
    home, key = Path(hub.constants.HF_HOME), names.make(repo.replace("/", "_"))
    place, lock = home / "modelintake" / key, home / "hub" / ".locks" / f"modelintake-{key}.lock"
    lock.parent.mkdir(parents=True, exist_ok=True)
    with hub.utils.WeakFileLock(lock):
        remove_tree(place / "files")
        blobs = Downloads(place / "blobs", repo, remote.commit, remark)
        blobs.keep_only(remote.current)
        lacking = [max((file.size or 0) - blobs.got(file), 0) for file in remote.files.values()]
        target.require_room(place, lacking, "Free some room, or set HF_HOME to a larger disk.")
        folder, done = place / "files" / names.make(repo.rpartition("/")[2]), 0

        def advance(count: int) -> None:
            progress("Downloading", remote.name, done + count, sum(remote.sizes))

        def delete() -> None:
            blobs.keep_only(remote.current - {file.digest for file in remote.files.values()})

        try:
            for path, file in remote.files.items():
                sha256, matches = blobs.fetch(file, (at_hand or {}).get(file.digest, ()), advance)
                _lay_out(blobs.path(file), folder, path, f"{remote.commit}\n{sha256}\n{time.time()}\n")
                if not matches:  # the checks will say so, and the next try must fetch it again
                    blobs.path(file).unlink()
                done += file.size or 0
            published = {normal(path): file for path, file in remote.files.items()}
            yield Origin(folder, repo, remote.commit, remote.name, published, remote.tags), delete
        finally:
            remove_tree(place / "files")
            if kept := sum(map(blobs.got, remote.files.values())):
                remark(f"{text.size(kept)} of {repo} is kept for the next try, in {place}")
            with suppress(OSError):
                (place / "blobs").rmdir()
                place.rmdir()


def _lay_out(blob: Path, folder: Path, path: str, record: str) -> None:
    """As `hf download --local-dir` does, whose records tell the checks which files came together."""
    file, beside = folder / path, folder / ".cache" / "huggingface" / "download" / f"{path}.metadata"
    for made in (file, beside):
        made.parent.mkdir(parents=True, exist_ok=True)
    beside.write_text(record)
    try:
        os.link(blob, file)
    except OSError:
        shutil.copyfile(blob, file)


def _listing(items: Iterator[Any]) -> dict[str, Checksum]:
    """The Hub's own hash of each file. For a large file the blob id is its pointer's, so SHA-256 counts."""
    listed = {}
    for count, item in enumerate(items):
        if count >= limits.DELIVERY_FILES:
            raise Refusal("over-limit", f"the repository has more than {limits.DELIVERY_FILES:,} files")
        if not hasattr(item, "blob_id"):  # a folder
            continue
        if not {"", ".", ".."}.isdisjoint(item.path.replace("\\", "/").split("/")):
            raise Refusal("unsafe-path", "the Hub lists a path outside the repository", file=item.path)
        known = entry(item.lfs.sha256 if item.lfs else item.blob_id, item.path, "sha256", item.size)
        if not item.lfs:  # a repository is of git's SHA-256 kind, or of its SHA-1 kind
            known = (
                known._replace(algorithm="git-sha256")
                if known
                else entry(item.blob_id, item.path, "git", item.size)
            )
        if known is None:
            # The Hub hides the hashes of a gated repository until its terms are accepted.
            raise UsageError(f"The Hub gives no hash for {text.printable(item.path)}. {GATED}")
        listed[item.path] = known
    return listed

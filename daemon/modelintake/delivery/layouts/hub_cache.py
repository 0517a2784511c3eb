"""A copied Hub cache, `models--org--name`, with its links intact, turned into files, or lost."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import msgspec
from msgspec import Struct

from modelintake.core import filenames, kinds, limits, names, revisions
from modelintake.core.findings import finding
from modelintake.core.model import Role
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing, Part
from modelintake.delivery.revisions import first_word

_BLOB = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# What Git for Windows, Cygwin and macOS write where the file system has no links.
_LINK_AS_TEXT = re.compile(
    rb"(?:XSym\n\d+\n\w+\n|!<symlink>)?(?:\.\.[/\\])+blobs[/\\](?:\w\w[/\\])?([0-9a-f]{40,64})\W*"
)
_LINK_AS_TEXT_BYTES = 1067
_OWN_FOLDERS = ("blobs", "snapshots", "refs", "trees", ".no_exist")


class _Listed(Struct):
    blob_id: str = ""
    lfs_sha256: str | None = None
    xet_hash: str | None = None


class _TreeRecord(Struct):
    files: dict[str, _Listed]


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    """Puts one plain folder in place of the cache's own, for the layouts that follow."""
    if any(name.startswith("models--") for name in folder.folders):
        folder.shared_blobs = folder.folders.pop("blobs", None)
        for file in folder.shared_blobs.below() if folder.shared_blobs else ():
            file.taken = True
    named = folder.name.startswith("models--") and not folder.folders.keys().isdisjoint(
        ("blobs", "snapshots", "trees")
    )
    if not named and not {"snapshots", "refs"} <= folder.folders.keys():
        return []
    cache = _Cache(folder, listing)
    namespace, _, model = folder.name.removeprefix("models--").rpartition("--")
    snapshots = {commit: files for commit in cache.commits() if (files := cache.snapshot(commit))}
    commit = next((commit for commit, files in snapshots.items() if any(map(_is_weights, files))), None)
    if commit is None:
        lost = cache.without_weights(names.make(model, namespace), snapshots)
        if lost or not snapshots or cache.nameless(snapshots):
            return lost
        commit = next(iter(snapshots))
    # Quantisations that were fetched on different days lie in different snapshots.
    files = {path: file for other in snapshots.values() for path, file in other.items() if _is_gguf(path)}
    files |= snapshots[commit]
    plain = Folder(
        commit, filenames.join(folder.path, f"snapshots/{commit}"), folder, repo=(namespace, model)
    )
    plain.revisions = revisions.usable(commit, cache.tags(commit))
    plain.expected = tuple(cache.listed(commit))
    plain.litter, plain.twins = cache.bookkeeping(), cache.twins
    for path, file in sorted(files.items()):
        _place(plain, path, file)
    folder.folders[commit] = plain
    return []


class _Cache:
    def __init__(self, folder: Folder, listing: Listing) -> None:
        self._folder, self._listing = folder, listing
        self._own = {name: folder.folders.pop(name, Folder(name, "", folder)) for name in _OWN_FOLDERS}
        self._blobs = {name: file for name, file in self._own["blobs"].files.items() if _BLOB.fullmatch(name)}
        self._trees: dict[str, dict[str, _Listed]] = {}
        if folder.parent and folder.parent.shared_blobs:
            self._find_shared(folder.parent.shared_blobs)
        self._by_size = defaultdict(list)
        for name, blob in self._blobs.items():
            self._by_size[blob.size].append(name)
        self.twins = {_claim(name): blob.parts[0] for name, blob in self._blobs.items() if blob.parts}
        for own in self._own.values():
            for file in own.below():
                file.taken = True

    def _find_shared(self, store: Folder) -> None:
        """Stand the shared file in for each blob that was a link to it, and is now lost or mere text."""
        commits = (name.removesuffix(".json") for name in self._own["trees"].files)
        listed = (item for commit in commits for item in self.listed(commit).values())
        hashes = {item.lfs_sha256: item.xet_hash for item in listed if item.lfs_sha256 and item.xet_hash}
        for name, blob in self._blobs.items():
            if blob.fault and blob.links:
                hashes[name] = blob.links[0].entry.target.rpartition("/")[2]
            elif blob.size <= _LINK_AS_TEXT_BYTES and (
                text := _LINK_AS_TEXT.fullmatch(self._listing.peek(blob))
            ):
                hashes[name] = text[1].decode()
            elif blob.size:
                hashes.pop(name, None)
        for name, xet in hashes.items():
            if _BLOB.fullmatch(name) and _BLOB.fullmatch(xet) and (shared := store.file(f"{xet[:2]}/{xet}")):
                old = self._blobs.get(name)
                self._blobs[name] = replace(shared, name=name, links=(*old.links, *old.parts) if old else ())

    def tags(self, commit: str) -> list[str]:
        """The refs that point at this commit."""
        refs = self._own["refs"]
        files = islice(refs.below(), limits.TAG_PEEKS)
        return [
            refs.relative(f.origin) for f in files if first_word(self._listing.peek(f, limits.KIB)) == commit
        ]

    def commits(self) -> list[str]:
        """The one that was asked for, or else `main`, then the newest first."""
        snapshots = self._own["snapshots"]
        focus = f"{self._listing.tree.focus}/"
        if asked := [name for name, item in snapshots.folders.items() if focus.startswith(f"{item.path}/")]:
            return asked
        times = {name.removesuffix(".json"): _time(file) for name, file in self._own["trees"].files.items()}
        for name, snapshot in snapshots.folders.items():
            times[name] = max(map(_time, snapshot.below()), default=0)
        ref = self._own["refs"].files.get("main")
        main = self._listing.peek(ref).decode(errors="replace").strip() if ref else None
        return sorted(times, key=lambda commit: (commit != main, -times[commit]))

    def snapshot(self, commit: str) -> dict[str, File]:
        tree = self._tree(commit)
        files = {}
        if snapshot := self._own["snapshots"].folders.get(commit):
            for file in snapshot.below():
                path = snapshot.relative(file.origin)
                files[path] = self._resolve(file, tree.get(path))
        for path, blob in tree.items():
            if path not in files and blob in self._blobs:
                origin = filenames.join(self._folder.path, f"snapshots/{commit}/{path}")
                files[path] = self._from_blob(blob, path.rpartition("/")[2], origin)
        return {path: replace(file, listed=True, taken=False) for path, file in files.items()}

    def bookkeeping(self) -> list[Part]:
        kept = [*self._own["refs"].below(), *self._own[".no_exist"].below(), *self._own["trees"].below()]
        litter = [part for own in self._own.values() for inner in own.walk() for part in inner.litter]
        return [part for file in kept for part in file.parts] + litter

    def nameless(self, snapshots: dict[str, dict[str, File]]) -> list[File]:
        """The blobs that no file of a snapshot leads to or is a copy of."""
        files = [file for snapshot in snapshots.values() for file in snapshot.values()]
        reached = {part.path for file in files for part in file.parts}
        claimed = {claim for file in files for claim in file.claims}
        return [
            blob
            for name, blob in self._blobs.items()
            if blob.fault or (blob.parts[0].path not in reached and _claim(name) not in claimed)
        ]

    def without_weights(self, name: str, snapshots: dict[str, dict[str, File]]) -> list[Candidate]:
        """The verdict on a cache that has lost its weights, if it is plain how."""
        candidate = Candidate(name, self._folder.path, self._folder)
        if unfinished := [f for f in self._own["blobs"].files.values() if f.name.endswith(".incomplete")]:
            message = f"The download stopped after {sum(file.size for file in unfinished):,} bytes."
            fix = f"Run `hf download {name}` again, and bring the cache once it has finished."
            candidate.findings.append(finding("incomplete", message, file=unfinished[0].name, fix=fix))
        elif self._blobs and not snapshots:
            message = "The links in this Hub cache were lost in copying, and only they named its files."
            fix = f"Copy it with `cp -rL`, or use `hf download {name} --local-dir DIR`."
            candidate.findings.append(finding("not-downloaded", message, file="snapshots", fix=fix))
        else:
            return []
        for blob in (*unfinished, *self._blobs.values()):
            candidate.add(blob, Role.ASIDE, inside="blobs")
        candidate.spent += self.bookkeeping()
        return [candidate]

    def _resolve(self, file: File, listed: str | None) -> File:
        if file.links:
            blob = file.links[0].entry.target.rpartition("/")[2]
            # An absolute link, into the cache where it was made, or one to a blob that was itself a link.
            if blob in self._blobs and (file.fault or file.parts != self._blobs[blob].parts):
                return replace(self._from_blob(blob, file.name, file.origin), links=file.links)
            return replace(file, claims=(_claim(blob),)) if blob in self._blobs else file
        if file.size <= _LINK_AS_TEXT_BYTES:
            text = _LINK_AS_TEXT.fullmatch(self._listing.peek(file))
            blob = text[1].decode() if text else (listed or "") if not file.size else ""
            if blob in self._blobs:
                return replace(self._from_blob(blob, file.name, file.origin), links=file.parts)
        # A link that became a file: its blob, if that came too, is one of those of the same size.
        blobs = [listed] if listed else self._by_size.get(file.size, [])
        return replace(file, claims=tuple(map(_claim, blobs)))

    def _from_blob(self, blob: str, name: str, origin: str) -> File:
        return replace(self._blobs[blob], name=name, origin=origin, claims=(_claim(blob),))

    def _tree(self, commit: str) -> dict[str, str]:
        """Blob names by path. The paths come from the stick, so only plain relative ones are taken."""
        blobs = {path: item.lfs_sha256 or item.blob_id for path, item in self.listed(commit).items()}
        return {path: blob for path, blob in blobs.items() if _BLOB.fullmatch(blob) and _is_plain(path)}

    def listed(self, commit: str) -> dict[str, _Listed]:
        if commit not in self._trees:
            record, self._trees[commit] = self._own["trees"].files.get(f"{commit}.json"), {}
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                data = self._listing.peek(record, limits.MANIFEST_BYTES) if record else b""
                self._trees[commit] = msgspec.json.decode(data, type=_TreeRecord).files
        return self._trees[commit]


def _is_plain(path: str) -> bool:
    parts = path.split("/")
    return len(parts) < limits.FOLDER_DEPTH and not any(part in ("", ".", "..") for part in parts)


def _claim(blob: str) -> str:
    return f"sha256:{blob}" if len(blob) == 64 else f"git:{blob}"


def _time(file: File) -> int:
    return max((part.entry.mtime_ns for part in (*file.links, *file.parts)), default=0)


def _is_gguf(path: str) -> bool:
    return filenames.weights_name(path) is kinds.Kind.GGUF


def _is_weights(path: str) -> bool:
    return bool(
        filenames.weights_name(path)
        or filenames.is_index_name(path)
        or filenames.is_refused_weights_name(path)
    )


def _place(folder: Folder, path: str, file: File) -> None:
    *parents, name = path.split("/")
    for parent in parents:
        folder = folder.folders.setdefault(parent, Folder(parent, f"{folder.path}/{parent}", folder))
    folder.files[name] = file

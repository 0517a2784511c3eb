"""Which files may vouch for a model. What they say is for `provenance` to judge."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec import Struct

from modelintake.core import filenames, kinds, limits
from modelintake.core.evidence import PACKAGE_FILE, SIGNATURE_FILE
from modelintake.core.findings import finding
from modelintake.core.model import Role
from modelintake.delivery import confined
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing, View
from modelintake.source.tree import Tree
from modelintake.system.files import decode

_SHORTEST_DIGEST = 32
_DIGEST = re.compile(r"\b[0-9a-f]{32,128}\b|\b(?:[0-9a-f]{2} ){15}[0-9a-f]{2}\b|\bCRC32\b", re.IGNORECASE)
_HINT = re.compile(r"hash|sum|sha|md5|digest|verif|manifest|tree|files|sibling", re.IGNORECASE)
_LIST_LINE = re.compile(r"^[0-9a-fA-F]{32,} [ *](?:\./)?(.+?)\r?$|^\w+ ?\((?:\./)?(.+)\) ?= ", re.MULTILINE)
_SIDECAR = re.compile(r"(.+)\.(?:sha\d+(?:sum)?|md5(?:sum)?|sig|asc|gpg|minisig)", re.IGNORECASE)
_SIGNED = (b"BEGIN PGP SIGN", b"BEGIN SSH SIGNATURE", b"untrusted comment:", b"sigstore", b"dsseEnvelope")


class _PeekedEnvelope(Struct):
    payload: bytes


class _PeekedBundle(Struct, rename="camel"):
    dsse_envelope: _PeekedEnvelope


class _PeekedResource(Struct):
    name: str


class _PeekedPredicate(Struct):
    resources: list[_PeekedResource] = []


class _PeekedStatement(Struct):
    subject: list[_PeekedResource] = []  # where signatures from before version 1.0 list their files
    predicate: _PeekedPredicate = msgspec.field(default_factory=_PeekedPredicate)


def mark_listed(folder: Folder, listing: Listing) -> None:
    """Mark the files that a signature in this folder names. They belong to a model whatever they are called.

    Nothing is trusted for being listed. It only keeps a signed file from being taken for a private one.
    """
    for file in signatures(folder):
        for path in signed_names(folder, file, listing):
            for form in ("NFC", "NFD"):
                if found := folder.file(unicodedata.normalize(form, path)):
                    found.listed = True


def signatures(folder: Folder) -> list[File]:
    """Going by their names."""
    return [folder.files[name] for name in filter(filenames.SIGNATURE.fullmatch, folder.files)]


def signed_names(folder: Folder, signature: File, listing: Listing) -> list[str]:
    if signature.size > limits.SIGNATURE_BYTES:
        return []
    subject = folder.files.get(signature.name.rpartition(".")[0], signature)
    if filenames.CHECKSUMS.fullmatch(subject.name) and not filenames.weights_name(subject.name):
        return _names_in(subject, listing)
    if listing.peek(signature, 64).lstrip().startswith(b"{"):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            bundle = msgspec.json.decode(listing.peek(signature, limits.SIGNATURE_BYTES), type=_PeekedBundle)
            statement = msgspec.json.decode(bundle.dsse_envelope.payload, type=_PeekedStatement)
            resources = statement.predicate.resources or statement.subject
            return [re.sub(r":\d+:\d+$", "", resource.name) for resource in resources]
    return []


def checksummed_names(folder: Folder, listing: Listing) -> set[str]:
    """The names in the folder's own checksum lists, signed or not."""
    lists = (file for name, file in folder.files.items() if filenames.is_list_name(name) and not file.kind)
    return {name for file in lists for name in _names_in(file, listing)}


def _names_in(checksums: File, listing: Listing) -> list[str]:
    text = decode(listing.peek(checksums, limits.MANIFEST_BYTES))
    return [plain or tagged for plain, tagged in _LIST_LINE.findall(text)]


def holds_digest(listing: Listing, file: File) -> bool:
    return _may_hold_digest(file) and _shows_digest(file, listing.peek(file))


def _may_hold_digest(file: File) -> bool:
    return _SHORTEST_DIGEST <= file.size <= limits.DIGEST_NOTE_BYTES and filenames.may_be_text(file.name)


def _shows_digest(file: File, head: bytes) -> bool:
    is_text = kinds.sniff(head, file.size) in (kinds.Kind.TEXT, kinds.Kind.LFS_POINTER)
    return is_text and b"PRIVATE KEY" not in head and bool(_DIGEST.search(decode(head)))


def is_evidence(listing: Listing, folder: Folder, file: File) -> bool:
    """By its name. A key or an encrypted letter ends in `.asc` or `.gpg` too, and is left alone."""
    if file.kind or not filenames.is_evidence(filenames.clean(file.name)):
        return False
    signature = filenames.SIGNATURE.fullmatch(file.name)
    if not signature or file.name.lower() == SIGNATURE_FILE or signature[1] in folder.files:
        return True
    head = listing.peek(file)
    return any(mark in head for mark in _SIGNED) or "sigstore" in file.name


def on_its_own(tree: Tree, paths: Collection[str]) -> Candidate:
    """The checksums and signatures among these files, which came with no model."""
    return confined.run(_among, Candidate, tree, keep_all=True, wanted=list(paths))


def _among(view: View, *, keep_all: bool, wanted: list[str]) -> Candidate:
    listing, paths = Listing(view, keep_all=keep_all), set(wanted)
    candidate = Candidate("evidence", "", listing.top.bare())
    for folder in listing.top.walk():
        for file in folder.files.values():
            readable = not file.fault and file.size <= limits.CHECKSUM_FILE_BYTES
            if file.origin in paths and readable and is_evidence(listing, folder, file):
                candidate.put(filenames.unicode(file.origin), file, Role.EVIDENCE)
    return candidate


class Gatherer:
    """Gives each candidate the evidence in its folders and above them."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._peeks = limits.NOTE_PEEKS
        # By folder, then by the file that a sidecar is for; None for what may concern any file.
        self._known: dict[Folder, dict[str | None, list[File]]] = {}

    def attach(self, candidate: Candidate) -> None:
        home = candidate.folder
        subjects = {part.path for member in candidate.members.values() for part in member.file.parts}
        subjects |= candidate.origins
        inner = {home.folder(home.relative(path).rpartition("/")[0]) for path in subjects} - {None, home}
        found: list[File] = []
        for folder in (*sorted(filter(None, inner), key=lambda item: item.path), *home.upwards()):
            known = self._evidence_in(folder)
            here = list(known[None])
            for subject in sorted(subjects & known.keys()):
                here += known[subject]
            # The signatures of the lists come last, as it is the lists that make them matter.
            found += here + [signature for file in here for signature in known.get(file.origin, ())]
            found += self._download_records(candidate, folder, subjects)
        if len(found) > limits.EVIDENCE_FILES:
            message = f"More than {limits.EVIDENCE_FILES:,} checksum and signature files lie around it."
            candidate.findings.append(finding("over-limit", message))
            return
        for file in found:
            self._add(candidate, file)

    def _add(self, candidate: Candidate, file: File) -> None:
        if file.origin in candidate.origins:
            return
        if file.fault:
            candidate.add(file, Role.EVIDENCE)
            return
        home = candidate.folder
        inside = file.origin.startswith(f"{home.path}/")
        path = "/".join(
            map(filenames.clean, (home.relative(file.origin) if inside else file.origin).split("/"))
        )
        limit = limits.SIGNATURE_BYTES if filenames.SIGNATURE.fullmatch(path) else limits.CHECKSUM_FILE_BYTES
        if file.size > limit:
            message = f"At {file.size:,} bytes this is too large for a checksum list or a signature."
            candidate.findings.append(finding("over-limit", message, file=path))
        else:
            candidate.put(path, file, Role.EVIDENCE)

    def _evidence_in(self, folder: Folder) -> dict[str | None, list[File]]:
        if folder in self._known:
            return self._known[folder]
        known: dict[str | None, list[File]] = defaultdict(list, {None: []})
        notes = []
        for file in folder.files.values():
            if is_evidence(self._listing, folder, file):
                known[_subject(folder, file)].append(file)
            elif not file.kind and filenames.may_be_text(file.name) and not filenames.is_companion(file.name):
                notes.append(file)
        notes = [file for file in notes if file.parts and file.parts[0].entry.size >= _SHORTEST_DIGEST]
        notes.sort(key=lambda file: not _HINT.search(file.name))
        chosen = []
        for file in notes:
            # Only a name that speaks of hashes is worth a look once the allowance is used up.
            if self._peeks <= (-limits.NOTE_PEEKS if _HINT.search(file.name) else 0):
                break
            self._peeks -= 1
            if _may_hold_digest(file):
                chosen.append(file)
        heads = zip(chosen, self._listing.peek_each(chosen), strict=True)
        known[None] += [file for file, head in heads if _shows_digest(file, head)]
        self._known[folder] = dict(known)
        return self._known[folder]

    def _download_records(self, candidate: Candidate, folder: Folder, subjects: set[str]) -> list[File]:
        records = folder.records
        if records is None:
            return []
        own = (records.file(f"download/{folder.relative(path)}.metadata") for path in sorted(subjects))
        trees = records.folder("trees")
        candidate.spent += [part for file in records.below() for part in file.parts]
        return [*filter(None, own), *(trees.files.values() if trees else ())]


def _subject(folder: Folder, file: File) -> str | None:
    """The one file that a sidecar is for, if that file is here."""
    sidecar = _SIDECAR.fullmatch(file.name)
    if not sidecar or file.name.lower() in (SIGNATURE_FILE, PACKAGE_FILE):
        return None
    subject = folder.files.get(sidecar[1])
    return subject.origin if subject else None

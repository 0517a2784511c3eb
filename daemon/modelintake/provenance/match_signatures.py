"""Trying each signature file that came with a model: what it is, who made it, and what it covers."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modelintake.core import filenames, kinds, limits
from modelintake.core.digests import Checksum
from modelintake.core.errors import Refusal
from modelintake.core.evidence import SIGNATURE_FILE, Signature, Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import StagedFile
from modelintake.provenance import checksums
from modelintake.provenance.match_checksums import Checksums
from modelintake.provenance.match_signed_list import ListMatch
from modelintake.provenance.staged import StagedCopy, folder_of, name_of, normal, place_of, whole
from modelintake.signatures import detached, gpgv, oms
from modelintake.signatures.attestation import Attestation, Forged, UnknownSigner, Unreadable
from modelintake.system.files import decode

CLEAR_SIGNED = "clear-signed"

_PGP_SIGNATURES = (b"\x88", b"\x89", b"\x8a", b"\xc2")  # each way to start a signature packet
_PGP_MESSAGES = (b"\x90", b"\xa3", b"\xc4", b"\xc8")  # one-pass or compressed: the text is inside


def kind_of(copy: StagedCopy, file: StagedFile) -> str | None:
    """The kind of signature that a file holds, by its first bytes."""
    with copy.path(file).open("rb") as stream:
        head = stream.read(kinds.HEAD_BYTES)
    if b"-----BEGIN PGP SIGNED MESSAGE-----" in head:
        return CLEAR_SIGNED
    if filenames.signature_of(name_of(file)) is None:
        return None
    if head.startswith(b"-----BEGIN SSH SIGNATURE-----"):
        return "ssh"
    if head.startswith(b"untrusted comment:"):
        return "minisign" if b"\ntrusted comment:" in head else None  # signify's is read as a plain list
    if b"-----BEGIN PGP MESSAGE-----" in head or head.startswith(_PGP_MESSAGES):
        return "inline"
    if b"-----BEGIN PGP SIGNATURE-----" in head or head.startswith(_PGP_SIGNATURES):
        return "openpgp"
    return "oms" if head.lstrip().startswith(b"{") or name_of(file).lower() == SIGNATURE_FILE else None


class Signatures:
    """Collects the results of every signature that came with one model. Checksums are read first."""

    def __init__(self, copy: StagedCopy, trust: Trust, scratch: Path, sums: Checksums, *, late: bool) -> None:
        self._copy, self._keys, self._scratch, self._sums, self._late = copy, trust.keys, scratch, sums, late
        self._tried = 0
        self.verified: list[Signature] = []
        self.findings: list[Finding] = []
        self.mismatches: dict[str, list[Finding]] = {}  # by path
        self.used: set[str] = set()

    def read(self, file: StagedFile, kind: str) -> None:
        stem = filenames.signature_of(name_of(file)) or name_of(file)
        if kind == "oms":
            self._read_bundle(file, stem)
        elif kind in (CLEAR_SIGNED, "inline"):
            self._read_signed_text(file, stem, kind)
        else:
            self._read_detached(file, stem, kind)

    @contextmanager
    def _trying(self, file: StagedFile, *, report: bool = True) -> Iterator[None]:
        """Turn a signature that fails into a finding, if it is meant for this model."""
        try:
            yield
        except (Unreadable, UnknownSigner, Forged, Refusal) as error:
            if report and not self._late:
                self.used.add(file.path)
                self.findings.append(_explain(error, file.path))

    def _admit(self, file: StagedFile) -> bytes:
        self._tried += 1
        if self._tried > limits.SIGNATURES:
            raise Refusal("over-limit", f"the model has more than {limits.SIGNATURES} signatures")
        return self._copy.read(file, limits.SIGNATURE_BYTES)

    def _is_beside(self, file: StagedFile, stem: str) -> bool:
        """Whether its name and place say that it is this model's."""
        folder = folder_of(file)
        if self._copy.is_named(stem, folder) or posixpath.join(folder, stem) == self._copy.home:
            return True
        return folder == self._copy.home and not filenames.weights_name(stem)

    def _read_bundle(self, file: StagedFile, stem: str) -> None:
        from modelintake.signatures.bundle import Bundle  # brings in cryptography

        beside = self._is_beside(file, stem)
        bundle, entries = None, []
        with self._trying(file, report=beside):
            bundle = Bundle(self._copy.read(file, limits.SIGNATURE_BYTES))
        if bundle is None:
            return
        # A signature that lies beside the model's folder, and is named after it, was made inside it.
        named = posixpath.join(folder_of(file), stem)
        folder = named if named == self._copy.home else folder_of(file)
        with self._trying(file, report=False):
            entries = self._name_only_file(
                oms.read_statement(bundle.payload_type, bundle.payload), file, stem
            )
        places = (normal(posixpath.join(folder, item.name or "")) for item in entries)
        if not (beside or self._late or any(place in self._copy.parts for place in places)):
            return
        attestation = None
        with self._trying(file):
            self._admit(file)
            oms.refuse_draft(bundle.payload)
            verified = bundle.verify(self._keys)
            oms.read_statement(bundle.payload_type, verified.content)  # says why, if it lists no files
            attestation = verified
        if attestation:
            self._compare(file, attestation, entries, folder)
        elif not self._late:
            # It vouches for nothing, and can still show that the copy is damaged.
            whole_files = (item for item in entries if not item.span)
            self._sums.read_entries(file, whole_files, folder, condemn=True, vouch=False)

    def _name_only_file(self, entries: list[Checksum], file: StagedFile, stem: str) -> list[Checksum]:
        """A signature over one file gives no name, so it can only be for a model that is one file."""
        if not entries or any(item.name != oms.ONLY_FILE for item in entries):
            return entries
        if len(self._copy.loaded) != 1:
            return []
        (only,) = self._copy.loaded
        named = only in self._copy.is_named(stem, folder_of(file))
        if named or all(self._copy.matches(whole(only), item) for item in entries):
            name = posixpath.relpath(f"/{place_of(only)}", f"/{folder_of(file)}")
            return [item._replace(name=name) for item in entries]
        return []

    def _read_signed_text(self, file: StagedFile, stem: str, kind: str) -> None:
        concerns = file.path in self._sums.used
        if not concerns and not (kind == "inline" and filenames.is_list_name(stem)):
            return
        with self._trying(file, report=concerns or self._is_beside(file, stem)):
            self._admit(file)
            path = self._copy.path(file)
            for attestation in gpgv.verify(path, None, self._keys, self._scratch, is_text=True):
                entries = checksums.read_listing(decode(attestation.content), stem).entries
                self._compare(file, attestation, entries, folder_of(file))

    def _read_detached(self, file: StagedFile, stem: str, kind: str) -> None:
        part = self._copy.parts.get(posixpath.join(folder_of(file), stem))
        subject = part.file if part and not part.is_piece and part.file.blob else None
        if subject is None and self._late and len(self._copy.loaded) == 1 and filenames.weights_name(stem):
            subject = self._copy.loaded[0]
        if subject is None and not self._late:
            self._note_cosignature(file, stem)
        if subject is None or not (subject in self._copy.loaded or subject.path in self._sums.used):
            return
        is_list = subject not in self._copy.loaded
        with self._trying(file):
            self._admit(file)
            try:
                attestations = self._verify_detached(kind, file, subject, is_list)
            except Forged:
                if not is_list and self._copy.is_cut_short(subject):
                    raise Unreadable("the download or the copy of its file stopped early") from None
                raise
            for attestation in attestations:
                if is_list:
                    text = decode(self._copy.read(subject, limits.CHECKSUM_FILE_BYTES))
                    entries = checksums.read_listing(text, stem).entries
                    self._compare(file, attestation, entries, folder_of(file), subject.path)
                elif len(self._copy.loaded) == 1:
                    self._accept(
                        file, attestation, Signature(file.path, attestation.voucher, (subject.path,))
                    )
                else:
                    message = "it signs one file and not its name, which is too little for a model of several"
                    raise Unreadable(message, "Sign a checksum list of the whole folder instead.")

    def _note_cosignature(self, file: StagedFile, stem: str) -> None:
        """Such as `SHA256SUMS.alice.asc`, whose name does not say which file it signs."""
        name = stem.rpartition(".")[0]
        part = self._copy.parts.get(posixpath.join(folder_of(file), name))
        if part and (part.file in self._copy.loaded or part.file.path in self._sums.used):
            fix = f"If it signs {name}, call it {name}{name_of(file).removeprefix(stem)}."
            with self._trying(file):
                raise Unreadable(f"there is no {stem} for it to sign", fix)

    def _verify_detached(
        self, kind: str, file: StagedFile, subject: StagedFile, is_list: bool
    ) -> list[Attestation]:
        arguments = self._copy.path(file), self._copy.path(subject), self._keys
        if kind == "openpgp":
            return gpgv.verify(*arguments, self._scratch, is_text=is_list)
        if kind == "ssh":
            return [detached.verify_ssh(*arguments, self._scratch)]
        return [detached.verify_minisign(*arguments)]

    def _compare(
        self,
        file: StagedFile,
        attestation: Attestation,
        entries: list[Checksum],
        folder: str,
        source: str = "",
    ) -> None:
        home = self._copy.home
        for start in dict.fromkeys([folder, home, posixpath.dirname(home)] if self._late else [folder]):
            result = ListMatch(self._copy, entries, start, source or file.path, attestation.key.signer).run()
            if not result.concerns or (
                self._late and (result.findings or result.mismatches or not result.covers)
            ):
                continue
            self.findings += result.findings
            self.mismatches |= result.mismatches
            self._accept(file, attestation, result.signature(file.path, attestation.voucher))
            return

    def _accept(self, file: StagedFile, attestation: Attestation, signature: Signature) -> None:
        if self._late and attestation.key.state == "revoked":  # which would condemn the model
            return
        if signature in self.verified:  # the same key signed twice
            return
        self.verified.append(signature)
        self.used.add(file.path)
        if attestation.expired:
            message = (
                f"by this box's clock, the key or certificate of {attestation.key.signer} is out of date"
            )
            self.findings.append(finding("signature-expired", message, file=file.path))


def _explain(error: Unreadable | UnknownSigner | Forged | Refusal, path: str) -> Finding:
    if isinstance(error, Refusal):
        return error.finding
    if isinstance(error, Forged):
        message = (
            f"it claims to be by {error.key.signer}, and does not verify: "
            "the signature or what it signs was changed after it was signed"
        )
        return finding("bad-signature", message, file=path)
    if isinstance(error, UnknownSigner):
        return finding("signer-unknown", f"it is signed by {error}, which this box does not trust", file=path)
    return finding("signature-unreadable", f"it cannot be checked: {error}", file=path, fix=error.fix)

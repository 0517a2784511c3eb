"""What the evidence that came with a model says about it. This runs in a confined child."""

import posixpath
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.core.evidence import PACKAGE_FILE, Package, Vouching
from modelintake.core.findings import Finding, finding, tidy
from modelintake.core.model import Role, Staged, StagedFile, Use
from modelintake.core.tasks import VouchRequest
from modelintake.provenance.match_checksums import Checksums
from modelintake.provenance.match_signatures import CLEAR_SIGNED, Signatures, kind_of
from modelintake.provenance.package import read_package
from modelintake.provenance.staged import StagedCopy, name_of

_NOTE_ENDINGS = (".txt", ".md", ".csv", ".json")


def warm_up() -> None:
    """In the fork server: load, once, what each child would to verify a signature."""
    for module in ("modelintake.signatures.bundle", "cryptography.hazmat.backends.openssl"):
        import_module(module)
    msgspec.json.Decoder(VouchRequest)


def vouch(request: VouchRequest) -> Vouching:
    staged = request.staged
    in_time = replace(staged, files=tuple(file for file in staged.files if not file.late))
    first = _weigh(request, in_time, late=False)
    if in_time == staged:
        return first
    # What came late adds to what vouches for the model, and its findings do not count.
    second = _weigh(request, staged, late=True)
    known = {(signature.file, signature.key) for signature in first.signatures}
    return replace(
        first,
        checksummed=tuple(sorted({*first.checksummed, *second.checksummed})),
        signatures=first.signatures + tuple(s for s in second.signatures if (s.file, s.key) not in known),
        package=first.package or next((s.package for s in second.signatures if s.package), None),
        used=tuple(dict.fromkeys(first.used + second.used)),
    )


def _weigh(request: VouchRequest, staged: Staged, *, late: bool) -> Vouching:
    copy = StagedCopy(Path(request.folder), staged, request.uses, request.seen, request.projectors)
    if len(copy.evidence) > limits.EVIDENCE_FILES:
        message = f"more than {limits.EVIDENCE_FILES:,} checksum and signature files came with the model"
        return Vouching((finding("over-limit", message),))
    kinds = {file: kind_of(copy, file) for file in copy.evidence if name_of(file) != PACKAGE_FILE}

    # 1. Checksums, whether or not anybody signed them.
    sums = Checksums(copy, anywhere=late)
    sums.read_claims()
    sums.read_files([*(file for file, kind in kinds.items() if kind in (None, CLEAR_SIGNED)), *_notes(copy)])

    # 2. Signatures, under every key in the trust store. The decision looks at each key's state.
    signatures = Signatures(copy, request.trust, Path(request.scratch), sums, late=late)
    for file, kind in kinds.items():
        if kind:
            signatures.read(file, kind)

    # 3. The package's manifest, as it came.
    findings = [*sums.notes(), *signatures.findings]
    used = sums.used | signatures.used
    package = _package(copy, findings, used, verified=bool(signatures.verified))

    # 4. One account of each file that differs. A signer's says most, and outweighs an unsigned list.
    signed = {path for signature in signatures.verified for path in signature.covers}
    unsigned = {path: account for path, account in sums.mismatches.items() if path not in signed}
    mismatches = unsigned | signatures.mismatches
    findings += [item for account in mismatches.values() for item in account]
    findings += [
        finding(
            "irregular", "an unsigned checksum differs from this file, and its signature holds", file=path
        )
        for path in sorted(sums.mismatches.keys() - mismatches.keys())
    ]
    return Vouching(
        findings=tidy(findings),
        checksummed=tuple(sorted((sums.matched() | signed) - set(mismatches))),
        signatures=tuple(signatures.verified),
        package=package,
        used=tuple(file.path for file in copy.evidence if file.path in used),
    )


def _notes(copy: StagedCopy) -> list[StagedFile]:
    """Text that no loader reads, such as a model card, counts if it holds a digest."""
    return [
        file
        for file in copy.staged.files
        if file.role is Role.CONTENT
        and file.blob
        and copy.uses.get(file.path, Use.DOCUMENT) is Use.DOCUMENT
        and file.path.lower().endswith(_NOTE_ENDINGS)
    ]


def _package(copy: StagedCopy, findings: list[Finding], used: set[str], *, verified: bool) -> Package | None:
    manifests = [file for file in copy.evidence if name_of(file) == PACKAGE_FILE]
    used.update(file.path for file in manifests if not file.late or verified)
    part = copy.parts.get(posixpath.join(copy.home, PACKAGE_FILE))
    if part is None or part.file not in manifests:
        return None
    try:
        return read_package(copy.read(part.file, limits.MANIFEST_BYTES))
    except Refusal as error:
        findings.append(error.finding)
        return None

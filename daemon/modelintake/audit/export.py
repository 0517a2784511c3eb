"""An export's files, and the signature over them. The signature is OMS, as a package's is."""

import hashlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from modelintake.audit import bom, events, report
from modelintake.audit.snapshot import Snapshot
from modelintake.core import filenames, limits, text
from modelintake.core.errors import Declined
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import bundle, oms
from modelintake.signatures.attestation import Forged, UnknownSigner, Unreadable
from modelintake.store.chain import first_break
from modelintake.system.files import read_bounded, sha256_of

LEDGER, PUBLIC_KEY, SIGNATURE = "ledger.jsonl", "audit.pub", "audit.sig"
RENDERED = (LEDGER, "ledger.csv", "bom.cdx.json", "report.html")
_LABEL = "modelintake audit export"


class ExportCheck(Struct):
    key: str
    events: int
    head: str
    problems: list[str]


def render(snapshot: Snapshot) -> dict[str, bytes]:
    if (broken := first_break(snapshot.links)) is not None:
        raise Declined(
            f"The ledger's chain breaks at event {broken}, so it is not signed. Run `modelintake verify`."
        )
    ledgers = events.as_json_lines(snapshot.links), events.as_csv(snapshot.links)
    return dict(zip(RENDERED, (*ledgers, bom.as_cyclonedx(snapshot), report.as_html(snapshot)), strict=True))


def signed(files: Mapping[str, bytes], key: ec.EllipticCurvePrivateKey) -> dict[str, bytes]:
    files = {**files, PUBLIC_KEY: bundle.public_pem(key.public_key())}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    statement = oms.write_statement(_LABEL, digests, (SIGNATURE,))
    return {**files, SIGNATURE: bundle.sign(key, oms.PAYLOAD_TYPE, statement)}


def check(folder: Path, keys: list[TrustedKey], heads: list[str]) -> ExportCheck:
    """`heads` are from earlier exports or the journal. The chain must pass through each."""
    try:
        sealed = bundle.Bundle(read_bounded(folder / SIGNATURE, limits.SIGNATURE_BYTES))
        signer = sealed.verify(keys).key
        listed = {
            item.name or "": item.digest for item in oms.read_statement(sealed.payload_type, sealed.payload)
        }
    except UnknownSigner as error:
        raise Declined(
            f"This export is signed by {error}, not by the key that it was checked with."
        ) from None
    except (Forged, Unreadable):
        raise Declined(f"{SIGNATURE} was changed or damaged. Ask for a new export.") from None
    present = {
        name for name in os.listdir(folder) if name != SIGNATURE and not filenames.LITTER.fullmatch(name)
    }
    problems = [f"{name} is missing." for name in sorted({LEDGER, *listed} - present)]
    problems += [
        f"{text.printable(name)} is no part of the export." for name in sorted(present - set(listed))
    ]
    for name in sorted(present & set(listed)):
        if not (folder / name).is_file() or sha256_of(folder / name) != listed[name]:
            problems.append(f"{name} was changed after it was signed.")
    if problems:
        return ExportCheck(signer.fingerprint, 0, "", problems)
    with (folder / LEDGER).open("rb") as file:
        links = list(events.from_json_lines(iter(partial(file.readline, limits.REPORT_BYTES), b"")))
    if (broken := first_break(links)) is not None:
        problems.append(f"The ledger's chain breaks at event {broken}.")
    for head in sorted(set(heads) - {link.head for link in links}):
        problems.append(f"The ledger never had the head {head}, so it was rewritten or shortened.")
    return ExportCheck(signer.fingerprint, len(links), links[-1].head if links else "", problems)

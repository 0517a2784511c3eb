"""An export's files, and the signature over them. The signature is OMS, as a package's is."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from modelintake.audit import bom, events, report
from modelintake.audit.snapshot import Snapshot
from modelintake.core import filenames, limits, text
from modelintake.core.errors import Declined, Failure
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import bundle, oms
from modelintake.signatures.attestation import Forged, UnknownSigner, Unreadable
from modelintake.store.chain import Link, first_break
from modelintake.system import pulse
from modelintake.system.files import read_bounded, sha256_of

LEDGER, PUBLIC_KEY, SIGNATURE = "ledger.jsonl", "audit.pub", "audit.sig"
RENDERED = (LEDGER, "ledger.csv", "bom.cdx.json", "report.html")
_LABEL = "modelintake audit export"


class ExportCheck(Struct):
    key: str
    events: int
    head: str
    problems: list[str]


def render(snapshot: Snapshot) -> Iterator[bytes]:
    """The files of `RENDERED` in pieces, with an empty piece after each file."""
    chain = snapshot.events.links
    if (broken := first_break(chain())) is not None:
        raise Declined(
            f"The ledger's chain breaks at event {broken}, so it is not signed. Run `modelintake verify`."
        )
    ledgers = events.as_json_lines(chain()), events.as_csv(chain())
    for file in (*ledgers, [bom.as_cyclonedx(snapshot)], report.as_html(snapshot)):
        gathered = bytearray()
        for piece in file:
            gathered += piece
            if len(gathered) >= limits.MIB:
                pulse.beat()
                yield bytes(gathered)
                gathered.clear()
        yield from (bytes(gathered), b"") if gathered else (b"",)


def write_signed(
    pieces: Iterator[bytes], key: ec.EllipticCurvePrivateKey, write: Callable[[str, Iterable[bytes]], None]
) -> list[str]:
    """Write what `render` gives, and then the signature. Gives the files' names."""
    digests = {}

    def hashed(name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        digests[name] = digest.hexdigest()

    for name in RENDERED:
        write(name, hashed(name, takewhile(bool, pieces)))
    if next(pieces, None) is not None:  # this also raises whatever the sender reports at its end
        raise Failure("internal-error", "the export has more files than it should")
    write(PUBLIC_KEY, hashed(PUBLIC_KEY, [bundle.public_pem(key.public_key())]))
    statement = oms.write_statement(_LABEL, digests, (SIGNATURE,))
    write(SIGNATURE, [bundle.sign(key, oms.PAYLOAD_TYPE, statement)])
    return [*digests, SIGNATURE]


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
    count, last, unmet = 0, "", set(heads)
    for link in links(folder):
        count, last = count + 1, link.head
        unmet.discard(last)
    if (broken := first_break(links(folder))) is not None:
        problems.append(f"The ledger's chain breaks at event {broken}.")
    for head in sorted(unmet):
        problems.append(f"The ledger never had the head {head}, so it was rewritten or shortened.")
    return ExportCheck(signer.fingerprint, count, last, problems)


def links(folder: Path) -> Iterator[Link]:
    with (folder / LEDGER).open("rb") as file:
        yield from events.from_json_lines(iter(partial(file.readline, limits.REPORT_BYTES), b""))

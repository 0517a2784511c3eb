"""What a change of trust does not cover, though an admin might take it to."""

from collections.abc import Iterator, Sequence

from modelintake.core import text
from modelintake.store import lineage
from modelintake.store.ledger import Ledger
from modelintake.trust import edits
from modelintake.trust.store import TrustStore
from modelintake.upkeep.enforce import Revoked, revoked


def shortfalls(
    ledger: Ledger, before: TrustStore, after: TrustStore, leaving: Sequence[Revoked] = ()
) -> tuple[str, ...]:
    """Notes for the admin. `leaving` is what a dry run would withdraw."""
    denied = sorted(set(after.denied) - set(before.denied))
    return *_of_denials(ledger, denied, leaving), *_of_subkeys(ledger, before, after, leaving)


def _of_denials(ledger: Ledger, denied: list[str], leaving: Sequence[Revoked]) -> Iterator[str]:
    if unseen := [digest for digest in denied if not ledger.has_seen(digest)]:
        yield (
            f"This box has never seen {text.some(unseen)}. If that is a model's digest, the same files "
            "under other names have another: deny the SHA-256 of a weight file too."
        )
    kept = {digest for digest in denied if ledger.is_in_a_tree(digest)}
    gone = {case.name for case in leaving if not case.previous}
    for model in (one for one in ledger.installed() if one.name not in gone) if kept else ():
        for path in (file.path for file in model.files if file.sha256 in kept and not model.alias):
            yield (
                f"{model.name} keeps its document {path}, which no loader reads. To be rid of it, run "
                f"`modelintake remove {model.name}` and import the model again."
            )


def _of_subkeys(
    ledger: Ledger, before: TrustStore, after: TrustStore, leaving: Sequence[Revoked]
) -> Iterator[str]:
    """Format 1 recorded an OpenPGP signature under its primary key, whichever subkey made it."""
    known = {subkey for key in before.keys for subkey in key.revoked_subkeys}
    keys = [key for key in after.keys if key.state != "revoked" and not known.issuperset(key.revoked_subkeys)]
    gone = {case.record.id for case in leaving}
    for key in keys:
        digests = lineage.signed_in_format_1(ledger.db, key.fingerprint)
        without = edits.demote_named(after, key.fingerprint, "revoked").trust
        for name, record, previous, _ in revoked(ledger, without, ()) if digests else ():
            if record.result.digest in digests and record.id not in gone:
                which = f"The previous version of {name}" if previous else name
                yield (
                    f"{which} stays, and the revoked subkey may have signed it: the first release recorded "
                    f"only that a key of {key.signer} did. If it was this subkey, withdraw it for good with "
                    f"`sudo modelintake trust deny {record.result.digest}`."
                )

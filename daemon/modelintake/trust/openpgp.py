"""OpenPGP keys in the trust store: exports, revocation certificates, and merging them."""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from modelintake.core.evidence import TrustedKey
from modelintake.signatures import packets
from modelintake.signatures.packets import OpenPgpKey, Packet
from modelintake.signatures.revocations import read_revocations, verifies
from modelintake.trust import key_errors
from modelintake.trust.key_errors import NotAKey


def read(signer: str, blocks: Sequence[bytes], known: Sequence[TrustedKey]) -> list[TrustedKey]:
    """One entry for each primary key. A revocation certificate gives its key, from the file or `known`."""
    if not blocks:
        return []
    if any(packet.tag in packets.SECRET_KEYS for block in blocks for packet in packets.read_packets(block)):
        raise key_errors.private_key()
    exported, certificates = packets.read_keyring(blocks)
    stored = {key.fingerprint: key for key in known if key.kind == "openpgp"}
    every = [*exported, *(OpenPgpKey.stored(key.material) for key in stored.values())]
    found = {key.fingerprint: TrustedKey(signer, "openpgp", key.fingerprint, "") for key in exported}
    changed = list(exported)
    for key in exported:  # a certificate that was appended to a file follows its last key, whichever that is
        others = [other.primary for other in every if other.primary != key.primary]
        certificates += key.take_revocations(partial(_revokes_any, others))
    for certificate in certificates:
        key = _attach(certificate, every)
        if key not in changed:
            changed.append(key)
            found[key.fingerprint] = stored[key.fingerprint]
    return [_apply(replace(found[key.fingerprint], material=key.material), key, every) for key in changed]


def _revokes_any(primaries: Iterable[Packet], revocation: packets.SignatureFields) -> bool:
    return any(verifies(revocation, primary, primary) for primary in primaries)


def _attach(certificate: Packet, keys: Sequence[OpenPgpKey]) -> OpenPgpKey:
    """Add a revocation certificate to the key that it revokes, and give that key."""
    fields = packets.read_signature(certificate)
    if fields is None:
        raise ValueError("a damaged signature")
    if fields.type not in (packets.KEY_REVOCATION, packets.SUBKEY_REVOCATION):
        raise key_errors.signature()
    for key in keys:
        whole = fields.type == packets.KEY_REVOCATION
        for signed in [[key.primary]] if whole else [[key.primary, subkey] for subkey in key.subkeys]:
            if verifies(fields, key.primary, *signed):
                key.add(signed[-1], [certificate])
                return key
    if owner := next((key for key in keys if fields.claims(key.fingerprint)), None):
        raise NotAKey(
            f"claims to revoke the key {owner.fingerprint}, and does not verify. If its owner did revoke "
            f"it, run `modelintake trust revoke {owner.fingerprint}`"
        )
    raise NotAKey(
        f"is a revocation certificate for the key {fields.issuer or 'of an unnamed owner'}, which is not "
        "in the file. Only `trust add` takes one alone, on a box that has the key. Import it with gpg, and "
        "give the output of `gpg --export` instead"
    )


def _apply(entry: TrustedKey, key: OpenPgpKey, others: Iterable[OpenPgpKey] = ()) -> TrustedKey:
    own = read_revocations(key, others)
    revoked = own.revoked_subkeys.union(entry.revoked_subkeys)
    return replace(
        entry,
        state="revoked" if own.whole_key else entry.state,
        revoked_subkeys=tuple(sorted(revoked)),
        retired_subkeys=tuple(sorted(own.retired_subkeys.union(entry.retired_subkeys) - revoked)),
    )


def with_own_revocations(entry: TrustedKey) -> TrustedKey:
    return _apply(entry, OpenPgpKey.stored(entry.material))


def merged(known: TrustedKey, new: TrustedKey) -> TrustedKey:
    """`known` with the packets and the revocations of both."""
    key = OpenPgpKey.stored(known.material)
    before = key.material
    key.merge(OpenPgpKey.stored(new.material))
    both = replace(
        known,
        material=known.material if key.material == before else key.material,
        revoked_subkeys=known.revoked_subkeys + new.revoked_subkeys,
        retired_subkeys=known.retired_subkeys + new.retired_subkeys,
    )
    return _apply(both, key)


def remarks(entry: TrustedKey) -> list[str]:
    key = OpenPgpKey.stored(entry.material)
    own, name = read_revocations(key), entry.fingerprint
    if entry.state == "revoked":
        return [f"The owner of the key {name} has revoked it."] if own.whole_key else []
    lines = [
        f"The owner has revoked the subkey {subkey}, so what it signed no longer counts. The rest of the "
        "key is not affected."
        for subkey in entry.revoked_subkeys
    ]
    lines += [
        f"The owner has superseded the subkey {subkey} or no longer uses it, so it is retired: it vouches "
        "for no new model, and installed ones stay. The rest of the key is not affected."
        for subkey in entry.retired_subkeys
    ]
    lines += [
        f"A revocation of {part} could not be verified, so it was not applied. It is damaged, forged, by "
        "another key, or made with a rare algorithm. If the owner confirms it, "
        f"run `modelintake trust revoke {part}`."
        for part in sorted(own.unverified)
    ]
    if weak := key.weakly_signed() - {*entry.revoked_subkeys, *entry.retired_subkeys}:
        what = f"The key {name}" if name in weak else f"The subkey {' and '.join(sorted(weak))}"
        lines.append(
            f"{what} needs renewing: its self-signatures use a hash as weak as SHA-1, so nothing that it "
            f"signs will count. {packets.renewal(name)}"
        )
    return lines

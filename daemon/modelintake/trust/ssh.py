"""SSH keys in the trust store: `.pub` files, and `allowed_signers` as ssh-keygen(1) describes it."""

import base64
import re
from datetime import UTC, datetime

from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.evidence import SignerOptions, TrustedKey
from modelintake.signatures.detached import ssh_fingerprint, ssh_options
from modelintake.trust.key_errors import NotAKey

_QUOTED = r'"(?:\\"|[^"])*+"'
_FIELD = rf'(?:{_QUOTED}|[^\s"])++'
_KEY = r"((?:sk-)?(?:ssh|ecdsa)-\S+)\s+(AAAA[A-Za-z0-9+/=]+)"
_LINE = re.compile(rf"\s*(?:({_FIELD})\s+)??(?:({_FIELD})\s+)??{_KEY}")
_HAS_KEY = re.compile(rf"(?:^|\s){_KEY}")
_OPTION = re.compile(
    rf"(?:cert-authority|(namespaces|valid-after|valid-before)=({_QUOTED}))(?:,(?!$)|$)", re.I
)
_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(?:Z|UTC)?", re.I)


def key(signer: str, blob: bytes) -> TrustedKey:
    kind = blob[4 : 4 + int.from_bytes(blob[:4])].decode()
    material = f"{kind} {base64.b64encode(blob).decode()}"
    serialization.load_ssh_public_key(material.encode())
    return TrustedKey(signer, "ssh", ssh_fingerprint(blob), material)


def read(signer: str, content: str) -> list[TrustedKey]:
    """One entry for each key, with the options of every line that lists it. Certificates are passed over."""
    found: dict[TrustedKey, dict[SignerOptions, None]] = {}
    passed_over = False
    for number, line in enumerate(content.splitlines(), 1):
        if line.lstrip().startswith("#") or not _HAS_KEY.search(line):
            continue
        try:
            if not (fields := _LINE.match(line)):
                raise ValueError("it must be names, then options with no space between them, then a key")
            first, second, kind, encoded = fields.groups("")
            alone = first or second  # names, unless the names were left out
            options = _options(second if first and second else alone if _OPTION.match(alone) else "")
        except ValueError as error:
            raise NotAKey(f"cannot be read at line {number}: {error}. Correct or remove that line") from None
        if options is None or "-cert-" in kind:
            passed_over = True
        else:
            found.setdefault(key(signer, base64.b64decode(encoded)), {})[options] = None
    if passed_over and not found:
        raise NotAKey("is for SSH certificates, which are not supported. Add the signer's own key")
    return [_with_options(entry, tuple(options)) for entry, options in found.items()]


def _with_options(entry: TrustedKey, options: tuple[SignerOptions, ...]) -> TrustedKey:
    if options == (SignerOptions(),):
        return entry
    # A box with the first release reads only `subject`, as a list of plain namespaces.
    return replace(entry, options=options, subject=",".join(dict.fromkeys(o.namespaces for o in options)))


def _options(written: str) -> SignerOptions | None:
    """None for a certificate authority. Raises ValueError for what ssh-keygen would refuse."""
    values: dict[str, str] = {}
    at, is_authority = 0, False
    while at < len(written):
        if not (option := _OPTION.match(written, at)):
            unknown = text.printable(text.shorten(written[at:]))
            raise ValueError(
                f"""'{unknown}' is not cert-authority, namespaces="...", valid-after="..." """
                'or valid-before="..."'
            )
        if option[1] is None:
            is_authority = True
        elif (name := option[1].lower()) in values:
            raise ValueError(f"it gives {name} twice")
        else:
            values[name] = option[2][1:-1].replace('\\"', '"')
        at = option.end()
    after, before = _time(values.get("valid-after")), _time(values.get("valid-before"))
    if after is not None and before is not None and before <= after:
        raise ValueError("valid-before is not later than valid-after")
    namespaces = values.get("namespaces", SignerOptions().namespaces)
    return None if is_authority else SignerOptions(namespaces, after, before)


def _time(written: str | None) -> int | None:
    """A time with no zone is taken as UTC, so that every machine reads the same key."""
    if written is None:
        return None
    if not (found := _TIME.fullmatch(written)):
        raise ValueError(f"'{text.printable(text.shorten(written))}' is not a time such as 20300131")
    year, month, day, hour, minute, second = map(int, found.groups("0"))
    return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())


def remarks(entry: TrustedKey) -> list[str]:
    options, lines = ssh_options(entry), []
    if (namespaces := list(dict.fromkeys(o.namespaces for o in options))) != [SignerOptions().namespaces]:
        listed = text.printable(" or ".join(f'"{patterns}"' for patterns in namespaces))
        lines.append(f"The key {entry.fingerprint} counts only for signatures whose namespace fits {listed}.")
    if any(o.valid_after is not None or o.valid_before is not None for o in options):
        lines.append(
            f"The key {entry.fingerprint} has valid-after or valid-before. Outside those dates its "
            "signatures still count, with a note, because the box's clock decides nothing. To stop them, run "
            f"`modelintake trust retire {entry.fingerprint}`."
        )
    return lines

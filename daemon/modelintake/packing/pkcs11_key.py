"""Signing with a key on a smart card or in an HSM, named by a PKCS#11 URI (RFC 7512)."""

import ctypes.util
import difflib
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.signatures import bundle
from modelintake.system.files import decode, read_bounded

PREFIX = "pkcs11:"
MODULE_VARIABLE = "PKCS11_MODULE_PATH"  # as OpenSSL's engine reads it

# What each attribute of the path is compared with, given the library and a token.
_PLACE: dict[str, Callable[[Any, Any], object]] = {
    "token": lambda _, token: token.label,
    "manufacturer": lambda _, token: token.manufacturer_id,
    "model": lambda _, token: token.model,
    "serial": lambda _, token: token.serial.decode(errors="replace"),
    "slot-id": lambda _, token: token.slot.slot_id,
    "slot-description": lambda _, token: token.slot.slot_description,
    "slot-manufacturer": lambda _, token: token.slot.manufacturer_id,
    "library-description": lambda library, _: library.library_description,
    "library-manufacturer": lambda library, _: library.manufacturer_id,
    "library-version": lambda library, _: "{}.{}".format(*library.library_version),
}
_ATTRIBUTES = (*_PLACE, "object", "id", "type", "module-path", "module-name", "pin-value", "pin-source")
_MODULE_FOLDERS = ("usr/lib*/pkcs11", "usr/lib/*/pkcs11", "usr/lib*/softhsm", "usr/local/lib/pkcs11")
_NAME_MODULE = f"Add ?module-path=/path/to/module.so to the URI, or set {MODULE_VARIABLE}."


def parse(uri: str) -> dict[str, bytes]:
    """The attributes of the path and of the query. No error quotes a value, which may be the PIN."""
    path, _, query = uri[len(PREFIX) :].partition("?")
    found: dict[str, bytes] = {}
    for part in filter(None, [*path.split(";"), *query.split("&")]):
        name, equals, value = part.partition("=")
        if not equals:
            raise UsageError(
                "Each part of a pkcs11: URI is name=value. In a value, write ; as %3B and & as %26."
            )
        if (name := name.lower()) not in _ATTRIBUTES:
            near = difflib.get_close_matches(name, _ATTRIBUTES, 1)
            hint = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(_ATTRIBUTES)}."
            raise UsageError(f"A pkcs11: URI has no attribute `{text.shorten(name)}`. {hint}")
        if name in found:
            raise UsageError(f"The pkcs11: URI gives `{name}` twice. Keep one.")
        found[name] = unquote_to_bytes(os.fsencode(value))
    return found


class TokenKey:
    """Logs in at once, so that a wrong PIN is found before any work. The PIN is tried on one token, once."""

    def __init__(self, uri: str, ask_pin: Callable[[str], bytes]) -> None:
        self._attributes = parse(uri)
        self._api = api = _api()
        with self._explaining():
            self._token = self._find_token()
            self._pin: object = self._given_pin()
            if self._pin is None and self._token.flags & api.TokenFlag.PROTECTED_AUTHENTICATION_PATH:
                self._pin = api.PROTECTED_AUTH
            elif self._pin is None and self._token.flags & api.TokenFlag.LOGIN_REQUIRED:
                self._pin = os.fsdecode(ask_pin(self._token.label))
            with self._token.open(user_pin=self._pin) as session:
                self._public = self._find_public(session, self._find_private(session))

    def public_key(self) -> ec.EllipticCurvePublicKey:
        return self._public

    def sign(self, data: bytes, _: ec.EllipticCurveSignatureAlgorithm, /) -> bytes:
        """Many tokens sign only a ready hash. It logs in again, as a session may not outlast a long copy."""
        api, digest = self._api, hashlib.new(bundle.HASHES[self._public.curve.name].name, data).digest()
        with self._explaining(), self._token.open(user_pin=self._pin) as session:
            key = self._find_private(session)
            again = self._read(key, api.Attribute.ALWAYS_AUTHENTICATE) and isinstance(self._pin, str)
            raw = key.sign(digest, mechanism=api.Mechanism.ECDSA, **({"pin": self._pin} if again else {}))
        half = len(raw) // 2
        return utils.encode_dss_signature(int.from_bytes(raw[:half]), int.from_bytes(raw[half:]))

    def _text(self, name: str) -> str:
        return os.fsdecode(self._attributes.get(name, b""))

    def _given_pin(self) -> str | None:
        if source := self._text("pin-source"):
            path = Path(urlsplit(source).path if source.startswith("file:") else source)
            return decode(read_bounded(path, limits.KEY_FILE_BYTES)).partition("\n")[0].removesuffix("\r")
        return self._text("pin-value") or None

    def _module(self) -> str:
        if path := self._text("module-path"):
            return path
        if name := self._text("module-name"):
            folders = (folder for pattern in _MODULE_FOLDERS for folder in sorted(Path("/").glob(pattern)))
            files = (folder / file for folder in folders for file in (f"{name}.so", f"lib{name}.so"))
            if found := next(filter(Path.exists, files), None) or ctypes.util.find_library(name):
                return str(found)
            raise UsageError(f"No PKCS#11 module is called {name}. {_NAME_MODULE}")
        # p11-kit's own library stands in for every module that is registered with it.
        if path := os.environ.get(MODULE_VARIABLE) or ctypes.util.find_library("p11-kit") or "":
            return path
        raise UsageError(f"The pkcs11: URI names no module, and p11-kit is not installed. {_NAME_MODULE}")

    def _find_token(self) -> Any:
        module = self._module()
        try:
            library = self._api.lib(module)
        except (self._api.PKCS11Error, RuntimeError) as error:
            why = str(error) or type(error).__name__
            raise UsageError(f"The PKCS#11 module {module} cannot be loaded: {why}. {_NAME_MODULE}") from None
        present = []
        for slot in library.get_slots(token_present=True):
            with suppress(self._api.TokenNotPresent, self._api.TokenNotRecognised):
                present.append(slot.get_token())
        present = [token for token in present if token.flags & self._api.TokenFlag.TOKEN_INITIALIZED]
        wanted = {name: self._text(name) for name in _PLACE if name in self._attributes}
        if "." not in wanted.get("library-version", "."):
            wanted["library-version"] += ".0"
        fitting = [
            token
            for token in present
            if all(str(_PLACE[name](library, token)).strip() == value for name, value in wanted.items())
        ]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            labels = text.some(token.label for token in fitting)
            raise UsageError(f"The pkcs11: URI fits several tokens: {labels}. Add token= or serial= to it.")
        labels = text.some(token.label for token in present) or "none"
        raise UsageError(f"No token fits the pkcs11: URI. Is it plugged in? {module} has these: {labels}.")

    def _find_private(self, session: Any) -> Any:
        """`type` is passed over, so that the URI of the public key or of the certificate will do."""
        attribute = self._api.Attribute
        wanted = {attribute.CLASS: self._api.ObjectClass.PRIVATE_KEY}
        if "object" in self._attributes:
            wanted[attribute.LABEL] = self._text("object")
        if "id" in self._attributes:
            wanted[attribute.ID] = self._attributes["id"]
        keys = list(session.get_objects(wanted))
        usable = [key for key in keys if key.key_type == self._api.KeyType.EC]
        if len(usable) == 1:
            return usable[0]
        if keys and not usable:
            raise _wrong_kind()
        held = usable or list(session.get_objects({attribute.CLASS: wanted[attribute.CLASS]}))
        names = text.some(
            f"object={key.label};id=" + "".join(f"%{byte:02x}" for byte in key.id) for key in held
        )
        problem = "fits several keys" if usable else "fits no key"
        raise UsageError(f"The pkcs11: URI {problem} on {self._token.label}. It has: {names or 'none'}.")

    def _find_public(self, session: Any, private: Any) -> ec.EllipticCurvePublicKey:
        """From the public key or the certificate that has the private key's id, or else its label."""
        from pkcs11.util.ec import encode_ec_public_key

        attribute, classes = self._api.Attribute, self._api.ObjectClass
        twin = {attribute.ID: private.id} if private.id else {attribute.LABEL: private.label}
        publics = list(session.get_objects({attribute.CLASS: classes.PUBLIC_KEY, **twin}))
        publics.sort(key=lambda public: public.label != private.label)
        certificates = list(session.get_objects({attribute.CLASS: classes.CERTIFICATE, **twin}))
        key: object
        if publics:
            key = serialization.load_der_public_key(encode_ec_public_key(publics[0]))
        elif certificates:
            key = x509.load_der_x509_certificate(certificates[0][attribute.VALUE]).public_key()
        else:
            raise UsageError(
                f"{self._token.label} has no public key or certificate with this key's id. Write one to it."
            )
        if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in bundle.HASHES:
            raise _wrong_kind()
        return key

    def _read(self, item: Any, attribute: object) -> object:
        with suppress(self._api.PKCS11Error):
            return item[attribute]
        return None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        api = self._api
        try:
            yield
        except (api.PinIncorrect, api.PinInvalid, api.PinLenRange):
            raise UsageError(
                "The token refused that PIN. Take care: it locks after a few wrong ones."
            ) from None
        except (api.PinLocked, api.PinExpired):
            raise UsageError(
                "The token's PIN is locked or has expired. Reset it with its maker's tool."
            ) from None
        except api.PKCS11Error as error:
            message = f"The token failed with {type(error).__name__}. Is it still plugged in?"
            raise UsageError(message) from None


def _wrong_kind() -> UsageError:
    return UsageError(
        "That key is not a P-256, P-384 or P-521 key, as model signatures need. Make one on the token."
    )


def _api() -> Any:
    try:
        import pkcs11
    except ImportError:
        raise UsageError(
            "A pkcs11: key needs the `pkcs11` extra: pip install 'modelintake[pkcs11]'."
        ) from None
    return pkcs11

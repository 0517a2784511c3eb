"""Certificate chains, judged at the time of their making so that the box's clock has no say."""

from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from modelintake.core.evidence import TrustedKey
from modelintake.signatures.attestation import Unreadable

DAMAGE = (
    NotImplementedError,
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


class CertificateChain:
    def __init__(self, encoded: list[bytes]) -> None:
        try:
            self.leaf, *self._issuers = map(x509.load_der_x509_certificate, encoded)
            self.public_key = self.leaf.public_key()
            self._subject = self.leaf.subject.rfc4514_string()
            self._issuer = self.leaf.issuer.rfc4514_string()
            self._usages = {extension.oid: extension.value for extension in self.leaf.extensions}
        except DAMAGE as error:
            raise Unreadable(f"a certificate in it is damaged ({error})") from error

    def describe(self) -> str:
        return f"the certificate of '{self._subject}', issued by '{self._issuer}'"

    def is_expired(self) -> bool:
        return not self.leaf.not_valid_before_utc <= datetime.now(UTC) <= self.leaf.not_valid_after_utc

    def leads_to(self, key: TrustedKey) -> bool:
        if not self._may_sign() or not (key.subject is None or self._has_subject(key.subject)):
            return False
        root = x509.load_pem_x509_certificate(key.material.encode())
        # Model signers' certificates do not follow the web's profile. The library itself still
        # insists that each issuer is a CA, within its path length and name constraints.
        issuers = (
            ExtensionPolicy.permit_all()
            .require_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
            .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, _signs_certificates)
        )
        builder = PolicyBuilder().store(Store([root]))
        builder = builder.extension_policies(ca_policy=issuers, ee_policy=ExtensionPolicy.permit_all())
        for moment in {item.not_valid_before_utc for item in (self.leaf, *self._issuers, root)}:
            with suppress(VerificationError, *DAMAGE):
                builder.time(moment).build_client_verifier().verify(self.leaf, self._issuers)
                return True
        return False

    def _has_subject(self, subject: str) -> bool:
        """As a set, because tools print a name's parts in either order."""
        return set(self.leaf.subject) == set(x509.Name.from_rfc4514_string(subject))

    def _may_sign(self) -> bool:
        usage = self._usages.get(x509.KeyUsage.oid)
        extended = self._usages.get(x509.ExtendedKeyUsage.oid)
        if isinstance(extended, x509.ExtendedKeyUsage) and x509.OID_CODE_SIGNING in extended:
            return True
        return usage.digital_signature if isinstance(usage, x509.KeyUsage) else extended is None


def _signs_certificates(_policy: object, _certificate: object, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("the issuer may not sign certificates")

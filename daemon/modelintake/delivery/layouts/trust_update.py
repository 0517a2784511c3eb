"""A trust update. It is no model, and only root may apply it, so it is announced and left alone."""

from modelintake.core import filenames
from modelintake.core.evidence import (
    TRUST_LINK_FILE,
    TRUST_POLICY_FILE,
    TRUST_SIGNATURE_FILE,
    TRUST_UPDATE_FILE,
)
from modelintake.core.findings import finding
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Folder, Listing


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    if update := folder.files.get(TRUST_UPDATE_FILE):
        update.taken = True
        place = filenames.unicode(folder.path) or "."
        listing.notices.append(finding("trust-update", "This folder holds a trust update.", file=place))
        del folder.files[TRUST_UPDATE_FILE]
        # Its signature says nothing about any model that lies beside or below it.
        for name in (TRUST_SIGNATURE_FILE, TRUST_LINK_FILE, TRUST_POLICY_FILE):
            if signature := folder.files.pop(name, None):
                signature.taken = True
    return []

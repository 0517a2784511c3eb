"""`modelintake.json`, the one file that `pack` adds to a model."""

import msgspec

from modelintake.core import names
from modelintake.core.errors import Refusal
from modelintake.core.evidence import PACKAGE_FILE, Package, Versioned

FORMAT = 1
MAX_SERIAL = 2**63 - 1  # the ledger's largest number

_PACK_AGAIN = "Pack the model again with `modelintake pack SOURCE OUT --key KEY`."


def read_package(data: bytes) -> Package:
    try:
        if (found := msgspec.json.decode(data, type=Versioned).format) > FORMAT:
            raise Refusal(
                "unsupported-format",
                f"a newer modelintake made this package (format {found}; this one reads {FORMAT})",
                file=PACKAGE_FILE,
                fix="Upgrade modelintake on this box, or pack the model with the release that the box has.",
            )
        package = msgspec.json.decode(data, type=Package)
    except (ValueError, RecursionError) as error:
        message = f"the package's manifest cannot be read: {error}"
        raise Refusal("malformed", message, file=PACKAGE_FILE, fix=_PACK_AGAIN) from error
    if not names.is_name(package.name) or not 0 <= package.serial <= MAX_SERIAL:
        message = "the package's name or serial is not one that `pack` writes"
        raise Refusal("malformed", message, file=PACKAGE_FILE, fix=_PACK_AGAIN)
    return package


def write_package(package: Package) -> bytes:
    return msgspec.json.format(msgspec.json.encode(package)) + b"\n"

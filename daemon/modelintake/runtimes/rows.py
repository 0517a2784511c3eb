"""What the ledger keeps of a model in a runtime: a row, and the receipt in it."""

from collections.abc import Iterable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from modelintake.core.results import Model, Registration

Listing = dict[str, set[str]]  # the marks under each alias, in lower case


class Registrations(Protocol):
    """The part of the ledger that registration uses."""

    def installed(self) -> list[Model]: ...
    def digest_under(self, name: str, /) -> str | None: ...
    def models_of(self, digest: str, /) -> list[Model]: ...
    def registrations(self, name: str | None = None, /) -> list[Registration]: ...
    def add_registration(self, registration: Registration, /) -> None: ...
    def put_registration(self, registration: Registration, /) -> None: ...
    def drop_registration(self, registration: Registration, /) -> None: ...


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    marks: tuple[str, ...] = ()  # ours under the alias: one, or the old and the new during a change
    base: str | None = None  # the digest of the model that an adapter was applied to
    url: str | None = None  # so that the server can be told even after it has left the policy
    key_file: str | None = None  # and with its API key
    version: str = ""  # of the runtime that turned the model down
    is_fitted: bool = False  # the first release gave a runtime any model, whether or not it ran there
    deaths: int = 0  # times that the runtime went away while it took this model


def receipt_of(row: Registration) -> Receipt:
    return msgspec.json.decode(row.receipt or "{}", type=Receipt)


def with_receipt(row: Registration, **changes: object) -> Registration:
    return replace(row, receipt=msgspec.json.encode(replace(receipt_of(row), **changes)).decode())


def has(held: Listing, row: Registration, marks: Iterable[str]) -> bool:
    return not held.get(row.alias.lower(), set()).isdisjoint(marks)


def whereabouts(
    rows: Iterable[Registration], digest: str | None = None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The runtimes that may hold the digest, or any, and those of them with no server that can be asked."""
    holding = [row for row in rows if (digest in row.holds if digest else row.holds)]
    unseen = (row.runtime for row in holding if not receipt_of(row).url)
    return tuple(dict.fromkeys(row.runtime for row in holding)), tuple(dict.fromkeys(unseen))

"""The ledger's events as JSON Lines, which keep the chain, and as CSV for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw, Struct

from modelintake.core.text import printable
from modelintake.store.chain import Event, Link

_COLUMNS = (
    *(
        "seq",
        "time",
        "kind",
        "actor",
        "intake",
        "name",
        "verdict",
        "evidence",
        "signer",
        "approver",
        "reason",
    ),
    *("digest", "source", "stick", "findings", "detail", "policy", "version", "hash"),
    *("key", "repo", "commit", "owner", "aliases"),
)
_OF_THE_EVENT = [column for column in _COLUMNS if column in Event.__struct_fields__]
_FORMULA_STARTS = ("=", "+", "-", "@", "\N{FULLWIDTH EQUALS SIGN}")


class _Line(Struct):
    seq: int
    hash: str
    event: Raw  # the very bytes that the hash is of


def as_json_lines(links: Iterable[Link]) -> Iterator[bytes]:
    return (msgspec.json.encode(_Line(link.seq, link.hash, Raw(link.body))) + b"\n" for link in links)


def from_json_lines(lines: Iterable[bytes]) -> Iterator[Link]:
    for text in lines:
        line = msgspec.json.decode(text, type=_Line)
        yield Link(line.seq, bytes(line.event).decode(), line.hash)


def as_csv(links: Iterable[Link]) -> Iterator[bytes]:
    table = io.StringIO()
    # Quoted throughout, because some spreadsheets split a bare cell at a semicolon.
    writer = csv.writer(table, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    yield table.getvalue().encode("utf-8-sig")  # without the mark, Excel reads it as a local code page
    for link in links:
        row = _row(link.event) | {"hash": link.hash}
        table.seek(0)
        table.truncate()
        writer.writerow([cell(row.get(column)) for column in _COLUMNS])
        yield table.getvalue().encode()


def _row(event: Event) -> dict[str, object]:
    row = {field: getattr(event, field) for field in _OF_THE_EVENT}
    row |= {field: event.detail.get(field) for field in ("name", "digest")}
    row["detail"] = msgspec.json.encode(event.detail).decode() if event.detail else None
    row["aliases"] = event.detail.get("alias")
    if result := event.result:
        row |= {
            field: getattr(result, field)
            for field in ("name", "verdict", "evidence", "signer", "digest", "key", "repo", "commit")
        }
        row["aliases"] = " ".join(alias.name for alias in result.aliases)
        row["findings"] = " ".join(dict.fromkeys(item.code for item in result.findings))
        if source := result.source:
            row["source"] = f"{source.kind} {source.location}"
            row["owner"] = source.owner
            row["stick"] = " ".join(filter(None, (source.vendor, source.serial, source.label)))
        if result.approval:
            row["approver"] = ", ".join(result.approval.people)
            row["reason"] = event.reason or result.approval.reason
    return row


def cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = "" if value is None else printable(str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

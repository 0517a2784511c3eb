"""Every version that was ever installed, and every change of policy, replayed from the ledger's events."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from modelintake.core.evidence import spellings
from modelintake.core.findings import Verdict
from modelintake.core.results import Result, Version
from modelintake.store.chain import Event

_PAGE = 4_000
_ENDS = {"remove": "removed", "revoke": "revoked", "rename": "renamed", "rollback": "rolled back"}
_RESTATING = frozenset({"rename", "vouch", "try"})  # these repeat a result, and install nothing

KeysOf = Callable[[Result], dict[str, str]]  # the keys that a result was accepted under, with their signers


class PolicyChange(NamedTuple):
    event: Event
    values: list[tuple[str, str | None, str]]  # each key, with what it was and what it became


def in_pages(events: Iterable[Event], keys_of: KeysOf) -> Iterator[list[Version]]:
    """`versions`, with one pass over the events for each page, so that a long history fits in memory."""
    for start in count(0, _PAGE):
        page = versions(events, keys_of, range(start, start + _PAGE))
        yield page
        if len(page) < _PAGE:
            return


def versions(events: Iterable[Event], keys_of: KeysOf, wanted: range = range(sys.maxsize)) -> list[Version]:
    """In the order of the ledger, whatever the clock said. `wanted` are places in that order."""
    found: dict[int, Version] = {}  # those that are wanted, and those that have yet to end
    places = count()
    serving: dict[str, int] = {}  # by name in lower case, the place in `found`

    def current(name: str, digest: str | None) -> Version | None:
        place = serving.get(name.lower())
        return found[place] if place is not None and found[place].digest == digest else None

    def end(name: str, event: Event) -> None:
        if (place := serving.pop(name.lower(), None)) is not None:
            how = _ENDS.get(event.kind, "replaced")
            found[place] = replace(
                found[place], until=event.time, ended=how, ended_by=event.actor, end_reason=event.reason
            )
            if place not in wanted:
                del found[place]

    def begin(version: Version) -> None:
        place = serving[version.name.lower()] = next(places)
        found[place] = version

    for event in events:
        result = event.result
        if event.kind in ("remove", "superseded") and "name" in event.detail:
            end(event.detail["name"], event)
        elif result is None:
            continue
        elif event.kind == "rename" and (old := current(event.detail["was"], result.digest)):
            end(old.name, event)
            begin(replace(old, name=result.name, since=event.time))
        elif same := current(result.name, result.digest):
            if event.kind == "revoke":
                end(result.name, event)
            elif result.verdict is Verdict.ACCEPTED:
                keys = same.keys | {k: who for k, who in keys_of(result).items() if k not in same.keys}
                found[serving[result.name.lower()]] = replace(same, keys=keys)
        elif result.verdict is Verdict.ACCEPTED and event.kind not in _RESTATING:
            end(result.name, event)
            begin(_version(event, result, keys_of(result)))
    return [version for place, version in found.items() if place in wanted]


def _version(event: Event, result: Result, keys: dict[str, str]) -> Version:
    return Version(
        name=result.name,
        digest=result.digest or "",
        since=event.time,
        how=event.kind,
        by=event.actor,
        reason=event.reason,
        keys=keys,
        result=result,
    )


def served_during(version: Version, start: str, end: str) -> bool:
    """Both times count, and are written as the ledger writes them."""
    return version.since <= end and (version.until is None or version.until > start)


def is_signer(wanted: str, signer: str | None, key: str | None) -> bool:
    """`wanted` is a signer's name or a fingerprint. An OpenPGP key stands for its subkeys."""
    return bool(wanted) and wanted.lower() in {(signer or "").lower(), *spellings(key or "")}


def policy_changes(events: Iterable[Event]) -> list[PolicyChange]:
    """The first gives every value."""
    changes, known = [], dict[str, Any]()
    for event in events:
        if event.kind == "policy":
            before = dict(_flat(known))
            known |= event.detail["changed"]
            after = dict(_flat(known))
            keys = (key for key in {**after, **before} if before.get(key) != after.get(key))
            changes.append(PolicyChange(event, [(k, before.get(k), after.get(k, "not set")) for k in keys]))
    return changes


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else msgspec.json.encode(value).decode()

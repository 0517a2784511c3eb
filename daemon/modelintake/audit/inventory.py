"""Several boxes' exports side by side: what each has, and where one stands out from the others."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from modelintake.audit import export
from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import TrustedKey, primary_of
from modelintake.policy import shared
from modelintake.policy.facts import fingerprint
from modelintake.store.chain import Event
from modelintake.system.files import read_bounded
from modelintake.trust.keys import read_key_file
from modelintake.trust.store import UpdateMark

_KEY_CHANGE = re.compile(r"(added|refreshed|retired|revoked) (?:(\S+): \S+|the key) ([^\s,]+).*")


class Installed(Struct):
    name: str
    digest: str
    evidence: str
    signer: str | None
    damaged: bool


class KeyStanding(Struct):
    signer: str | None  # None for a key that the box knows only by its fingerprint
    state: str  # a key's own, or `lost` in a reset
    fingerprint: str  # in its own letter case


class Exported(Struct):
    """One box, as its export shows it."""

    label: str  # the export's folder
    host: str
    time: str
    key: str
    head: str
    models: list[Installed]
    policy: str | None = None  # a hash of `settings`; None if the ledger records no policy
    settings: dict[str, Any] = {}  # the keys that boxes can share, where they are not at their default
    updates: list[UpdateMark] = []
    keys: dict[str, KeyStanding] = {}  # by fingerprint, in lower case
    denied: set[str] = set()

    @property
    def latest(self) -> dict[str, int]:
        """The highest serial of each signer's updates."""
        return {mark.signer: mark.serial for mark in sorted(self.updates, key=lambda mark: mark.serial)}


class Concern(Struct):
    box: str
    kind: str  # `unverified`, `revoked-key`, `denied-model`, `missed-update`, `other-policy` or `same-key`
    message: str


class Inventory(Struct):
    boxes: list[Exported]
    concerns: list[Concern]
    usual_policy: str | None
    key_given: bool


class _Property(Struct):
    name: str
    value: str


class _Component(Struct):
    name: str
    version: str = ""
    properties: list[_Property] = []


class _Metadata(Struct):
    timestamp: str
    component: _Component


class _Bill(Struct):
    metadata: _Metadata
    components: list[_Component]


def combine(folders: Sequence[Path], keys: list[TrustedKey]) -> Inventory:
    """Nothing is taken from an export that fails its check. With no `keys`, each is checked by its own."""
    boxes, concerns = [], []
    for folder, label in zip(folders, _labels(folders), strict=True):
        try:
            boxes.append(_read(folder, label, keys))
        except (UsageError, OSError, ValueError, RecursionError) as error:
            concerns.append(Concern(label, "unverified", f"Its export is left out. {error}"))
    usual = _usual(boxes)
    for box in boxes:
        others = [other for other in boxes if other is not box]
        found = (*_revoked_keys(box, others), *_missed_updates(box, others), *_oddities(box, others, usual))
        concerns += [Concern(box.label, kind, message) for kind, message in found]
    return Inventory(boxes, concerns, usual.policy if usual else None, bool(keys))


def _labels(folders: Sequence[Path]) -> list[str]:
    """As few of the last parts of each path as tell them all apart."""
    paths = [folder.resolve().parts for folder in folders]
    if len(set(paths)) < len(paths):
        raise UsageError("One export is given twice.")
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return [text.printable("/".join(parts[-depth:])) for parts in paths]


def _read(folder: Path, label: str, keys: list[TrustedKey]) -> Exported:
    checked = export.check(folder, keys or list(read_key_file("box", folder / export.PUBLIC_KEY)), [])
    if checked.problems:
        raise UsageError(" ".join(checked.problems))
    bill = msgspec.json.decode(read_bounded(folder / "bom.cdx.json", limits.JSON_BYTES), type=_Bill)
    models = []
    for component in bill.components:
        facts = {one.name.removeprefix("modelintake:"): one.value for one in component.properties}
        evidence, signer = facts.get("evidence", "none"), facts.get("signer")
        models.append(Installed(component.name, component.version, evidence, signer, "damaged" in facts))
    box = Exported(
        label, bill.metadata.component.name, bill.metadata.timestamp, checked.key, checked.head, models
    )
    _replay(box, (link.event for link in export.links(folder)))
    return box


def _replay(box: Exported, events: Iterable[Event]) -> None:
    values: dict[str, Any] = {}
    for event in events:
        if event.kind == "policy":
            values |= msgspec.convert(event.detail.get("changed"), dict[str, Any])
        if event.kind != "trust":
            continue
        if event.detail.get("reset"):
            for key in (key for key in box.keys.values() if key.state == "active"):
                key.state = "lost"
        if update := event.detail.get("update"):
            box.updates.append(msgspec.convert(update, UpdateMark))
        for line in msgspec.convert(event.detail.get("changes", ()), list[str]):
            if found := _KEY_CHANGE.fullmatch(line):
                state = found[1] if found[1] in ("retired", "revoked") else "active"
                known = None if found[2] else box.keys.get(found[3].lower())
                signer, mark = (known.signer, known.fingerprint) if known else (found[2], found[3])
                box.keys[mark.lower()] = KeyStanding(signer, state, mark)
            elif line.startswith("denied "):
                box.denied.add(line.removeprefix("denied "))
        for other in msgspec.convert(event.detail.get("other_forms", {}), dict[str, str]).values():
            box.keys.setdefault(other.lower(), KeyStanding(None, "revoked", other)).state = "revoked"
    if values:
        box.settings = shared.common(values)
        box.policy = fingerprint(box.settings)


def _usual(boxes: list[Exported]) -> Exported | None:
    """A box with the commonest policy among those that missed no update."""
    known = [box for box in boxes if box.policy]
    current = [box for box in known if not any(_missed_updates(box, boxes))] or known
    counts = Counter(box.policy for box in current)
    return max(current, key=lambda box: counts[box.policy], default=None)


def _revoked_keys(box: Exported, others: list[Exported]) -> Iterator[tuple[str, str]]:
    revokers: dict[str, list[str]] = {}
    for other in others:
        for mark in (mark for mark, key in other.keys.items() if key.state == "revoked"):
            revokers.setdefault(mark, []).append(other.label)
    for mark, labels in revokers.items():
        primary = box.keys.get(primary_of(mark))
        own = box.keys.get(mark, primary)
        if primary and own and primary.signer and "revoked" not in (own.state, primary.state):
            how = "still trusts the" if own.state == "active" else f"keeps what was signed by the {own.state}"
            shown = own.fingerprint if mark in box.keys else mark.upper()
            yield (
                "revoked-key",
                f"It {how} key {shown} of {primary.signer}, which {text.some(labels)} revoked.",
            )


def _missed_updates(box: Exported, others: list[Exported]) -> Iterator[tuple[str, str]]:
    """An update from before a box's first by that signer is not held against it: the box may be newer."""
    applied = {mark.sha256 for mark in box.updates}
    first: dict[str, int] = {}
    for mark in box.updates:
        first[mark.signer.lower()] = min(mark.serial, first.get(mark.signer.lower(), mark.serial))
    missed: dict[UpdateMark, list[str]] = {}
    for other in others:
        for mark in other.updates:
            if mark.sha256 not in applied and mark.serial >= first.get(mark.signer.lower(), 0):
                missed.setdefault(mark, []).append(other.label)
    for mark, labels in missed.items():
        update = f"trust update {mark.serial} of {mark.signer}"
        yield "missed-update", f"It has no record of {update}, which {text.some(labels)} applied."


def _oddities(box: Exported, others: list[Exported], usual: Exported | None) -> Iterator[tuple[str, str]]:
    for model in box.models:
        if labels := [other.label for other in others if model.digest in other.denied]:
            yield "denied-model", f"It has {model.name}, whose digest {text.some(labels)} denied."
    if usual and box.policy and box.policy != usual.policy:
        keys = sorted({*box.settings, *usual.settings})
        differing = [key for key in keys if box.settings.get(key) != usual.settings.get(key)]
        yield "other-policy", f"Its policy differs from that of {usual.label} in {text.some(differing, 10)}."
    if labels := [other.label for other in others if other.key == box.key]:
        yield "same-key", f"It is signed by the same key as {text.some(labels)}: one box twice, or a clone."

"""Making a ledger, and bringing one of format 1 up to date. Each is one transaction."""

from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from modelintake.core.errors import PolicyError
from modelintake.core.evidence import KeyState, Trust, TrustedKey
from modelintake.core.findings import Verdict
from modelintake.core.results import Registration, Result
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, Release
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.store import lineage, records, schema, signers
from modelintake.store.chain import Chain, Event
from modelintake.store.database import Database
from modelintake.system.root import Root

_STATES: dict[str, KeyState] = {"retired": "retired", "revoked": "revoked"}


def create(db: Database, actor: str) -> None:
    with db.transaction():
        _run_scripts(db)
        Chain(db).append("init", actor)


def migrate(db: Database, root: Root, actor: str) -> None:
    """Nothing is withdrawn here. The box does that, and reports it, when it next enforces its trust."""
    with db.transaction():
        if (found := db.version) == schema.VERSION:  # another process was first
            return
        _run_scripts(db)
        for number in db.column("SELECT id FROM intakes WHERE facts IS NOT NULL"):
            lineage.learn(db, _facts(db, number))
        dropped = _replay(db, _policy(root))
        _describe_registrations(db)
        Chain(db).append(
            "migrate", actor, detail={"from": found, "to": schema.VERSION, "dropped_vouchers": dropped}
        )


def _run_scripts(db: Database) -> None:
    for script in schema.SCRIPTS[db.version :]:
        for statement in script.split(";\n"):
            db.run(statement)
    db.run(f"PRAGMA user_version = {schema.VERSION}")


def _policy(root: Root) -> Policy | None:
    with suppress(PolicyError):
        return load_policy(root.policy)
    return None


def _facts(db: Database, number: int) -> Facts:
    return records.load(db.value("SELECT facts FROM intakes WHERE id = ?", number), Facts)


def _replay(db: Database, policy: Policy | None) -> list[dict[str, object]]:
    """Work out vouchers, packages and removals from the events. Returns the vouchers that stop counting."""
    known = "SELECT digest, key FROM vouchers WHERE digest IN (SELECT digest FROM intakes)"
    before = set(db.run(known))
    db.run("DELETE FROM vouchers")
    keys: dict[str, TrustedKey] = {}
    versions: dict[str, list[str]] = defaultdict(list)  # by name: the previous digest and the current one
    removed: set[str] = set()
    for event in (link.event for link in Chain(db).links()):
        for line in event.detail.get("changes", ()) if event.kind == "trust" else ():
            if found := signers.KEY_LINE.fullmatch(line):
                keys[found[3]] = TrustedKey(found[2], "key", found[3], "", _STATES.get(found[1], "active"))
        if event.kind == "remove":
            removed.update(versions.pop(event.detail["name"].lower(), ()))
        if (result := event.result) and result.verdict is Verdict.ACCEPTED and result.digest:
            _accept(db, event, result, policy, Trust(tuple(keys.values())))
            held = versions[result.name.lower()]
            if held[-1:] != [result.digest]:
                held[:] = [*held[-1:], result.digest]
                removed.discard(result.digest)
    for digest in removed:
        db.run(
            "INSERT OR IGNORE INTO withdrawn SELECT ? WHERE ? NOT IN (SELECT digest FROM models)",
            digest,
            digest,
        )
    names = "SELECT name FROM names JOIN intakes ON id IN (current, previous) WHERE digest = ? ORDER BY name"
    return [
        {"digest": digest, "key": key, "names": db.column(names, digest)}
        for digest, key in sorted(before - set(db.run(known)))
    ]


def _accept(db: Database, event: Event, result: Result, policy: Policy | None, trust: Trust) -> None:
    """`trust` has the keys as they then were. Scopes were not stored, so today's stand in where needed."""
    facts, digest = _facts(db, event.intake or 0), result.digest or ""
    release = records.load(db.value("SELECT release FROM intakes WHERE id = ?", event.intake), Release)
    counted = {one.key for one in vouching.vouchers(facts, result.name, policy, trust)} if policy else set()
    if release.key and result.signer:
        scope_hold = f"against-policy: {result.signer} may sign "
        if any(item.code == "waived" and item.message.startswith(scope_hold) for item in result.findings):
            counted.discard(release.key)
        elif _was_checked(db, event, result, release):
            counted.add(release.key)
    lineage.add_vouchers(db, digest, counted)
    for signature in facts.vouching.signatures:
        if signature.package:
            query = "UPDATE serials SET package = ? WHERE name = ? AND key = ? AND digest = ?"
            db.run(query, signature.package.name, result.name, signature.key, digest)


def _was_checked(db: Database, event: Event, result: Result, release: Release) -> bool:
    """Whether the signer's scope was in force. Format 1 let a repeat of an installed model pass any hold."""
    bound = "SELECT 1 FROM names WHERE ? IN (current, previous)"
    serial = "SELECT 1 FROM serials WHERE name = ? AND key = ? AND digest = ?"
    return bool(
        all(item.code != "already-installed" for item in result.findings)
        or db.value(bound, event.intake)
        or db.value(serial, result.name, release.key, release.digest)
    )


def _describe_registrations(db: Database) -> None:
    """Say what each runtime may hold. A row that was pending may hold an earlier version too."""
    for rowid, text in db.run("SELECT rowid, registration FROM registrations"):
        row = records.load(text, Registration)
        receipt = msgspec.json.decode(row.receipt or "{}")
        if marks := receipt.get("marks"):
            trees = [mark for mark in marks if db.value("SELECT 1 FROM intakes WHERE digest = ?", mark)]
            unknown = [""] if row.state == "pending" and not trees else []
            holds = tuple(dict.fromkeys([row.digest, *trees, *unknown]))
            row = replace(row, holds=holds, bases=tuple(filter(None, [receipt.get("base")])))
            db.run(
                "UPDATE registrations SET registration = ? WHERE rowid = ?", records.dump(row, text), rowid
            )

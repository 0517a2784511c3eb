"""An admin's word on names: `rename` and `alias`. The runtimes are not told here."""

from msgspec.structs import replace

from modelintake.core.errors import Declined, UsageError
from modelintake.core.evidence import Trust
from modelintake.core.results import Alias, Model
from modelintake.policy import aliases as rules
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, History
from modelintake.policy.schema import Policy
from modelintake.runtimes.clashes import rivals, strangers
from modelintake.store import aliases, ownership, trust_log
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store


def rename(store: Store, policy: Policy, old: str, new: str, reason: str | None) -> int:
    """Move a model, its previous version and its aliases to a free name. Gives its intake's number."""
    ledger = store.ledger
    if model := aliases.model_of(ledger.db, old):
        raise UsageError(
            f"{old} is an alias of {model}. To rename that, run `modelintake rename {model} {new}`."
        )
    _require_no_stranger(store, policy, old, new, is_alias=False)
    with store.commit_lock():
        record = _installed(ledger, old)
        old = record.result.name
        if new == old:
            return record.id
        if new.lower() != old.lower():
            _require_free(store, policy, record, new, is_alias=False)
        _require_in_scope(policy, record, new)
        binding = ledger.binding(old)
        assert binding
        with store.change():
            aliases.free(ledger.db, new)
            aliases.move(ledger.db, old, new)
            if new.lower() != old.lower():
                aliases.take_away(ledger.db, new, old, store.actor, renamed=True)
            record = record._replace(result=replace(record.result, revisions=ledger.revisions_of(new)))
            for version in filter(None, (ledger.record(binding.previous or 0), record)):
                _rename_version(store, version, old, new, reason)
    return record.id


def add_alias(store: Store, policy: Policy, name: str, alias: str, reason: str | None) -> int:
    """Give a model one more name, which stays through its upgrades. Gives its intake's number."""
    ledger = store.ledger
    _require_no_stranger(store, policy, name, alias, is_alias=True)
    with store.commit_lock():
        record = _installed(ledger, name)
        name = record.result.name
        if alias.lower() == name.lower():
            raise Declined(
                f"{name} is the model's own name. `modelintake rename {name} NEW` changes its spelling."
            )
        _require_free(store, policy, record, alias, is_alias=True)
        _require_in_scope(policy, record, alias)
        with store.change():
            aliases.put(ledger.db, name, Alias(alias, by=store.actor))
            _note(store, "alias", record, alias, reason)
    return record.id


def remove_alias(store: Store, name: str, alias: str, reason: str | None) -> int:
    """It may be repeated for as long as a runtime has the alias. Gives the model's intake's number."""
    ledger = store.ledger
    with store.commit_lock():
        record = _installed(ledger, name)
        name = record.result.name
        if (aliases.model_of(ledger.db, alias) or "").lower() == name.lower():
            store.spend_reserve()
            with store.change():
                aliases.take_away(ledger.db, name, alias, store.actor)
                _note(store, "unalias", record, alias, reason)
        elif ledger.digest_under(alias) or not ledger.registrations(alias):
            raise UsageError(f"{alias} is not an alias of {name}. `modelintake show {name}` lists them.")
    return record.id


def _installed(ledger: Ledger, name: str) -> Record:
    binding = ledger.binding(aliases.model_of(ledger.db, name) or name)
    if record := ledger.record(binding.current or 0) if binding else None:
        return record
    raise UsageError(f"No model is installed as {name}. `modelintake list` shows the names.")


def _as(ledger: Ledger, record: Record, name: str, is_alias: bool) -> Model:
    model = ledger.model_under(record.result.name)
    assert model
    if is_alias:
        return replace(model, name=name, alias=Alias(name, by="an admin"), alias_of=record.result.name)
    return replace(model, name=name)


def _require_no_stranger(store: Store, policy: Policy, name: str, wanted: str, *, is_alias: bool) -> None:
    """It asks the runtimes, so it is called outside the commit lock."""
    ledger = store.ledger
    for clash in strangers(
        store.root, policy, ledger, _as(ledger, _installed(ledger, name), wanted, is_alias)
    ):
        raise Declined(f"{wanted} is not free. {clash.message} Choose another name, or remove the other.")


def _require_free(store: Store, policy: Policy, record: Record, wanted: str, *, is_alias: bool) -> None:
    ledger, name = store.ledger, record.result.name
    use = rules.holder(wanted, History(names=aliases.uses(ledger.db, [wanted])))
    if use and use.kind == "model":
        raise Declined(
            f"Another model has the name {use.name}. Choose another, or run `modelintake remove {use.name}`."
        )
    if use and use.model.lower() != name.lower():
        raise Declined(
            f"{use.name} is an alias of {use.model}. To free it, run `modelintake alias {use.model} "
            f"{use.name} --remove`."
        )
    others = [replace(m, alias=None) for m in ledger.installed() if is_alias or m.name != name]
    for clash in rivals(store.root, policy, others, _as(ledger, record, wanted, is_alias)):
        raise Declined(f"{wanted} is not free. {clash.message} Choose another name.")
    _require_newest(ledger, trust_log.checked(ledger)[0].trust, record, wanted)


def _require_in_scope(policy: Policy, record: Record, wanted: str) -> None:
    """An import under such a name would be held, so typing it must not stand in for the approvers."""
    signer = record.result.signer
    if signer and policy.approvers != 1 and not vouching.in_scope(wanted, signer, policy):
        raise Declined(
            f"{signer} may not sign {wanted}, and the policy allows no approvals by one person. Add the "
            "name to that signer's `names` in the policy."
        )


def _require_newest(ledger: Ledger, trust: Trust, record: Record, wanted: str) -> None:
    facts = ledger.facts(record.id)
    if newer := rules.outranked(facts, wanted, trust, ledger.history(facts)):
        raise Declined(
            f"That would be a rollback: {newer.package} has had serial {newer.serial}, and "
            f"{record.result.name} is an older package of it. To go back on purpose, import that package "
            "under its own name and approve it."
        )


def _rename_version(store: Store, record: Record, old: str, new: str, reason: str | None) -> None:
    """The new name counts as typed from now on, so `rollback` and a revocation find the model under it."""
    ledger, result = store.ledger, record.result
    facts = ledger.facts(record.id)
    ownership.set_release(store, record.id, rules.release_as(facts, new, ledger.release(record.id)))
    ownership.set_facts(store, record.id, _typed(facts, new))
    # These notes give commands with the old name.
    findings = tuple(item for item in result.findings if item.code not in ("alias", "no-alias", "replaced"))
    renamed = replace(result, name=new, findings=findings)
    detail = {"name": new, "was": old, "digest": result.digest}
    ownership.write_result(store, renamed, "rename", reason=reason, detail=detail)


def _typed(facts: Facts, name: str) -> Facts:
    """A record of format 1 has its signed variant only in `staged`."""
    signatures = tuple(
        one if one.variant is not None else replace(one, variant=facts.staged.variant or "")
        for one in facts.vouching.signatures
    )
    return replace(
        facts,
        given_name=name,
        staged=replace(facts.staged, variant=None),
        vouching=replace(facts.vouching, signatures=signatures),
        original=facts.original and _typed(facts.original, name),
    )


def _note(store: Store, kind: str, record: Record, alias: str, reason: str | None) -> None:
    detail = {"name": record.result.name, "alias": alias, "digest": record.result.digest}
    store.note(kind, intake=record.id, reason=reason, detail=detail)

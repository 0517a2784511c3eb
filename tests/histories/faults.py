"""Ways in which the first release could be steered, each put back into the running product by a patch.

They show that the histories can fail, and for the right reasons.
"""

from collections import Counter
from unittest.mock import patch

from msgspec.structs import replace

from modelintake import intake
from modelintake.core.errors import Declined
from modelintake.core.findings import Verdict
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, Waiver
from modelintake.store import commit as commits
from modelintake.store import lineage, ownership
from modelintake.trust import updates
from tests.histories.machine import play_histories
from tests.histories.replay import Disagreement, replay

FAULTS = {}


def instead_of(owner, name):
    """Register a fault that stands in for `owner.name`. It is given the real function first."""

    def register(fault):
        real = getattr(owner, name)
        FAULTS[fault.__name__] = patch.object(owner, name, lambda *args, **kw: fault(real, *args, **kw))

    return register


@instead_of(intake, "commit")
def a_retired_or_out_of_scope_key_vouches(commit, store, facts, folder, decision, *rest):
    return commit(store, facts, folder, replace(decision, vouchers=facts.vouching.signatures), *rest)


@instead_of(intake, "commit")
def a_revoked_signature_sticks_to_the_installed_model(commit, store, facts, *rest):
    record = commit(store, facts, *rest)
    if record.result.verdict is Verdict.QUARANTINED and store.ledger.history(facts).installed_as:
        with store.change():
            lineage.add_vouchers(
                store.ledger.db, facts.digest, [one.key for one in facts.vouching.signatures]
            )
    return record


@instead_of(Facts, "signed_name")
def an_unsigned_file_gives_a_package_a_variant(signed_name, facts, signature):
    return signed_name(facts, replace(signature, variant=None))


@instead_of(updates, "apply_update")
def a_late_update_is_a_replay(apply_update, store, update, mark):
    if update.serial <= store.updates.get(mark.key, -1):
        raise Declined("It is a replay.")
    return apply_update(store, update, mark)


@instead_of(lineage, "relatives")
def a_renamed_model_is_a_new_one(relatives, db, facts):
    return tuple(one for one in relatives(db, facts) if one.identity.digest == facts.digest)


@instead_of(ownership, "uninstall")
def remove_forgets_the_previous_version(uninstall, store, binding):
    uninstall(store, binding._replace(previous=None))


@instead_of(intake.judge, "examine_candidate")
def a_denied_archive_gets_in(examine, *arguments, **options):
    for model in examine(*arguments, **options):
        if archive := model.facts.staged.archive:
            staged = replace(model.facts.staged, archive=replace(archive, sha256="0" * 64))
            model = model._replace(facts=replace(model.facts, staged=staged))
        yield model


@instead_of(Waiver, "covers")
def rollback_waives_what_nobody_approved(covers, waiver, hold):
    return bool(waiver.restores and waiver.holds) or covers(waiver, hold)


@instead_of(commits, "_finishes_rollback")
def an_approved_rollback_lets_the_newer_version_back(*_):
    return False


@instead_of(vouching, "required")
def dropped_checksums_install_a_held_import(_, facts, policy, evidence):
    return policy.required(facts.source.kind)


def hunt(fault, count, start):
    """How many histories were played with this fault in, and the disagreement that ended them, if any.

    Raises `Disagreement` if that history goes wrong without the fault too.
    """
    tally = Counter()
    try:
        with FAULTS[fault]:
            play_histories(count, start=start, tally=tally)
    except Disagreement as error:
        found = error
    else:
        return tally["histories"], None
    replay(found.policy, found.steps)
    return tally["histories"], found

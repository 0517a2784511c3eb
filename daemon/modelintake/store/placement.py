"""Where the files of a decided model go: which tree it gets, and what the store and the quarantine keep."""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.errors import Failure
from modelintake.core.findings import Finding, Verdict, finding, tidy
from modelintake.core.model import Role
from modelintake.core.results import FileResult, Model, Result
from modelintake.policy.decide import Decision
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy
from modelintake.store import lineage
from modelintake.store.blobs import BLOBS, MODELS, QUARANTINE
from modelintake.store.store import Store
from modelintake.system.files import sha256_of


class Placement(NamedTuple):
    areas: set[tuple[str, str]]  # (area, SHA-256) of each file that the intake keeps
    result: Result
    model: Model | None = None  # the tree that its name gets, as it is to be
    builds: tuple[Model, ...] = ()  # trees to build afresh: a new one, and those that are damaged


def place(store: Store, facts: Facts, decision: Decision, policy: Policy, intake: int | None) -> Placement:
    """`intake` is the record that is being decided again, if any. Nothing is changed here."""
    result = decision.result
    if result.verdict is not Verdict.ACCEPTED:
        areas = {(QUARANTINE, f.sha256) for f in facts.staged.with_records if f.blob and f.sha256}
        if full := _overflow(store, facts, areas, policy):
            why = text.some(dict.fromkeys(f.code for f in result.findings if f.effect is not Effect.NOTE))
            raise Failure(
                "no-space", f"{full.message}. The model would be {result.verdict} ({why})", fix=full.fix
            )
        return Placement(areas, result)

    trees = store.ledger.models_of(result.digest or "")
    repairs = [_repairable(store, facts, tree) for tree in trees if _needs_repair(store, tree)]
    model = _tree_for(store, facts, decision, list(({t.tree: t for t in (*trees, *repairs)}).values()))
    is_new = all(tree.tree != model.tree for tree in trees)
    builds = [model if tree.tree == model.tree else tree for tree in repairs] + [model] * is_new
    notes = [finding("repaired", "the damaged copy is replaced")] if repairs else []
    areas = _areas(store, facts, decision, [model, *builds], intake)
    if full := _overflow(store, facts, areas, policy):
        areas = {pair for pair in areas if pair[0] != QUARANTINE or store.ledger.is_kept(*pair)}
        notes.append(replace(full, message=f"the set-aside files were not kept: {full.message}"))
    result = replace(result, findings=(*result.findings, *notes))
    return Placement(areas, _listing(result, model), model, tuple(builds))


def _needs_repair(store: Store, tree: Model) -> bool:
    return store.ledger.is_damaged(tree.tree) or not store.blobs.path(MODELS, tree.tree).is_dir()


def _repairable(store: Store, facts: Facts, tree: Model) -> Model:
    """The tree without any document that is damaged and that this delivery does not bring."""
    brought = {file.sha256 for file in facts.staged.files if file.blob}

    def is_whole(file: FileResult) -> bool:
        blob = store.blobs.path(BLOBS, file.sha256 or "")
        return file.sha256 in brought or (blob.is_file() and sha256_of(blob) == file.sha256)

    return replace(tree, files=tuple(filter(is_whole, tree.files)))


def _tree_for(store: Store, facts: Facts, decision: Decision, trees: list[Model]) -> Model:
    ledger, result = store.ledger, decision.result
    held = ledger.model_under(result.name)
    own = next((tree for tree in trees if held and tree.tree == held.tree), None)
    if trees and not decision.adds_files:
        in_use = {model.tree for model in ledger.installed()}
        return own or min(trees, key=lambda tree: tree.tree not in in_use)
    digest, files = result.digest or "", tuple(file for file in result.files if file.installed)
    if own and set(own.files) == set(files):
        return own
    if own and not _is_shared(store, own, result.name):
        return replace(own, files=files, inspection=facts.inspection)
    if same := next((tree for tree in trees if set(tree.files) == set(files)), None):
        return same
    taken = {tree.tree for tree in trees}
    free = next(name for n in count(1) if (name := digest if n == 1 else f"{digest}-{n}") not in taken)
    return Model(result.name, digest, str(store.blobs.path(MODELS, free)), files, facts.inspection)


def _is_shared(store: Store, tree: Model, name: str) -> bool:
    query = "SELECT 1 FROM names JOIN intakes ON id IN (current, previous) WHERE tree = ? AND name != ?"
    return bool(store.ledger.db.value(query, tree.tree, name))


def _areas(
    store: Store, facts: Facts, decision: Decision, trees: list[Model], intake: int | None
) -> set[tuple[str, str]]:
    """The evidence of an accepted model stays with it in the store. A repeat brings in no other new byte."""
    ledger = store.ledger
    in_trees = {file.sha256 for tree in trees for file in tree.files}
    is_first = decision.adds_files and decision.is_new
    needed = _new_evidence(store, facts, decision)
    quarantined = ledger.kept(intake) if intake else {}
    areas = set()
    for file in facts.staged.with_records:
        if not (file.blob and file.sha256):
            continue
        is_evidence = file.role is Role.EVIDENCE
        if file.sha256 in in_trees or (
            is_evidence and (is_first or file.path in needed or ledger.is_kept(BLOBS, file.sha256))
        ):
            areas.add((BLOBS, file.sha256))
        elif decision.is_new or file.sha256 in quarantined or ledger.is_kept(QUARANTINE, file.sha256):
            areas.add((QUARANTINE, file.sha256))
    return areas


def _new_evidence(store: Store, facts: Facts, decision: Decision) -> set[str]:
    """The paths that a signature needs to be checked again, where it is what changes something."""
    digest = decision.result.digest or ""
    return {
        path
        for signature in facts.vouching.signatures
        if (decision.binds and signature.key == decision.result.key)
        or (
            signature in decision.vouchers and not lineage.has_voucher(store.ledger.db, digest, signature.key)
        )
        for path in (signature.file, *signature.evidence)
    }


def _overflow(store: Store, facts: Facts, areas: set[tuple[str, str]], policy: Policy) -> Finding | None:
    """Why the quarantine cannot take what is new to it."""
    sizes = {file.sha256: file.size for file in facts.staged.with_records}
    needed = sum(
        sizes[sha] for area, sha in areas if area == QUARANTINE and not store.ledger.is_kept(area, sha)
    )
    if not needed or (used := store.ledger.area_size(QUARANTINE)) + needed <= policy.max_quarantine_size:
        return None
    return finding(
        "left-in-place",
        f"the quarantine holds {text.size(used)} of its {text.size(policy.max_quarantine_size)}, "
        f"and cannot take {text.size(needed)} more",
        fix="Make room with `modelintake purge ID`, or raise `max_quarantine_size` in the policy.",
    )


def _listing(result: Result, model: Model) -> Result:
    """A record calls installed only what its tree holds."""
    files = tuple(
        replace(file, installed=replace(file, installed=True) in model.files) for file in result.files
    )
    if files == result.files:
        return result
    notes = [
        finding(
            "set-aside", "the model is installed already, and nothing vouches for this file", file=old.path
        )
        for old, new in zip(result.files, files, strict=True)
        if old.installed and not new.installed
    ]
    return replace(
        result, files=files, findings=tidy([*result.findings, *notes]), licenses=model.inspection.licenses
    )

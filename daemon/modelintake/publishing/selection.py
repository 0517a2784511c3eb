"""What the ledger allows to be published, and under which repository and tag."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from modelintake.core import names
from modelintake.core.errors import Damaged
from modelintake.core.evidence import PACKAGE_FILE, SIGNATURE_FILE
from modelintake.core.model import Role, StagedFile, Use
from modelintake.core.results import Model, Problem
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Form, RegistryPolicy
from modelintake.store import searches, trust_log
from modelintake.store.blobs import BLOBS
from modelintake.store.ledger import Ledger, Record
from modelintake.upkeep.enforce import revoked
from modelintake.upkeep.health import as_problem

_SUFFIXES: dict[Form, str] = {"modelpack": "", "ollama": "-ollama", "modelcar": "-modelcar"}
_SEPARATOR = re.compile(r"\.|__?|-+")


class Item(NamedTuple):
    """A stored file, under its path in the artifact."""

    path: str
    source: Path
    size: int
    sha256: str
    use: Use | None  # None for evidence


class Offer(NamedTuple):
    model: Model
    items: tuple[Item, ...]


class Wish(NamedTuple):
    repository: str
    tag: str
    form: Form
    offer: Offer


class Offers(NamedTuple):
    models: list[Offer]
    obstacle: Problem | None  # why nothing may be pushed; deleting goes on


def offers(ledger: Ledger) -> Offers:
    """The installed models, less any whose revocation is not enforced yet."""
    with ledger.consistent():
        try:
            barred, obstacle = _barred(ledger), None
        except Damaged as error:
            barred, obstacle = set(), as_problem(error)
        records = {record.result.name.lower(): record for record in ledger.current()}
        models = [
            Offer(model, _items(ledger, model, records[model.name.lower()]))
            for model in ledger.installed()
            if not model.alias and model.name.lower() not in barred
        ]
    return Offers(models, obstacle)


def is_offered(ledger: Ledger, offer: Offer) -> bool:
    name = offer.model.name
    return ledger.digest_under(name) == offer.model.digest and name.lower() not in _barred(ledger)


def _barred(ledger: Ledger) -> set[str]:
    store, changes = trust_log.checked(ledger)
    denied = [digest for change in changes for digest in change.denied]
    cases = revoked(ledger, store.trust, denied) if changes else ()
    return {case.name.lower() for case in cases if not case.previous}


def wishes(rules: RegistryPolicy, offered: list[Offer]) -> Iterator[Wish]:
    prefix = urlsplit(rules.url).path.strip("/")
    for offer in offered:
        if not names.matches(offer.model.name, rules.names):
            continue
        namespace, model, variant = names.split(offer.model.name)
        repository = "/".join(filter(None, (prefix, namespace and _component(namespace), _component(model))))
        inspection = offer.model.inspection
        for form in dict.fromkeys(rules.forms):
            if form == "ollama" and (inspection.format, inspection.kind) != ("gguf", "model"):
                continue
            yield (wish := Wish(repository, (variant or "latest") + _SUFFIXES[form], form, offer))
            if form == "ollama" and "/" not in repository:  # Ollama cannot name a repository of one part
                yield wish._replace(repository=f"library/{repository}")


def _component(part: str) -> str:
    """In lower case. A registry takes fewer runs of punctuation than a model's name may have."""
    tidied = re.sub(r"[._-]+", lambda run: run[0] if _SEPARATOR.fullmatch(run[0]) else "-", part.lower())
    return tidied.strip("._-") or "model"


def _items(ledger: Ledger, model: Model, record: Record) -> tuple[Item, ...]:
    facts, evidence = _evidence(ledger, record)
    top = posixpath.dirname(evidence[0].origin) if evidence else None

    def signed_path(file: StagedFile) -> str | None:
        if top is None or (top and not file.origin.startswith(f"{top}/")):
            return None
        return file.origin[len(top) :].lstrip("/")

    # A quantisation that lay in a sub-folder is installed without it, and was signed with it.
    nested = {
        file.path: path
        for file in facts.files(Use.WEIGHTS)
        if model.inspection.format == "gguf" and (path := signed_path(file) or "").endswith(f"/{file.path}")
    }
    uses, blobs = model.inspection.uses, ledger.root.blobs
    found = {
        path: Item(path, blobs / file.sha256, file.size, file.sha256, uses.get(file.path, Use.DOCUMENT))
        for file in model.files
        if file.sha256 and (path := nested.get(file.path, file.path))
    }
    for proof in evidence:
        if (path := signed_path(proof) or "") and proof.sha256 and ledger.is_kept(BLOBS, proof.sha256):
            found.setdefault(path, Item(path, blobs / proof.sha256, proof.size, proof.sha256, None))
    return tuple(sorted(found.values()))


def _evidence(ledger: Ledger, record: Record) -> tuple[Facts, list[StagedFile]]:
    """The signature that the model stands on, and then the lists and the manifest that it covers.

    That of a revoked key is never given: it would have the next box refuse the model.
    """
    result, own = record.result, ledger.facts(record.id)
    for number in searches.with_facts(ledger, result.digest, record.id) if result.key else ():
        facts = ledger.facts(number)
        files = {file.path: file for file in facts.staged.files}
        for signature in (one for one in facts.vouching.signatures if one.key == result.key):
            paths = dict.fromkeys((signature.file, *signature.evidence))
            proofs = [files[path] for path in paths if path in files]
            if proofs and ledger.is_kept(BLOBS, proofs[0].sha256 or ""):
                return facts, proofs
    if own.vouching.signatures:
        return own, []
    # This box does not know the signer, and the next one may.
    files = {file.path: file for file in own.staged.files if file.role is Role.EVIDENCE}
    return own, [files[path] for path in (SIGNATURE_FILE, PACKAGE_FILE) if path in files]

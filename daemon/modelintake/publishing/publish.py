"""Making each registry match the ledger. Withdrawals go first, and one fault stops as little as it can."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from modelintake.core import oci, text
from modelintake.core.errors import UsageError
from modelintake.core.results import Problem, Progress
from modelintake.policy.facts import fingerprint
from modelintake.policy.load import load_policy
from modelintake.policy.schema import RegistryPolicy
from modelintake.publishing import artifacts, ollama_form, selection
from modelintake.publishing.access import Access, RegistryError, Unreachable, read_access
from modelintake.publishing.client import RegistryClient, digest_of
from modelintake.publishing.repository import RemoteRepository
from modelintake.publishing.selection import Offer, Wish
from modelintake.signatures import bundle
from modelintake.store import published
from modelintake.store.ledger import Ledger
from modelintake.store.published import Pushed, Repository
from modelintake.system import locks
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root

_FORMS = {"modelpack": artifacts.modelpack, "ollama": ollama_form.ollama, "modelcar": artifacts.modelcar}
_RECIPE = 1  # raised when a form is made otherwise, so that it is pushed anew


class Placed(Struct, frozen=True):
    registry: str
    reference: str  # REPOSITORY:TAG
    name: str
    manifest: str


class Publication(Struct):
    pushed: list[Placed] = []
    removed: list[Placed] = []
    unchanged: list[Placed] = []
    notes: list[str] = []
    problems: list[Problem] = []


class _NoLongerOffered(Exception):
    """The model was withdrawn or replaced while it was being sent."""


def publish(
    root: Root, key: ec.EllipticCurvePrivateKey, forget: Sequence[str], progress: Progress
) -> Publication:
    """Gives up root once it has read the logins. It goes round again if the ledger changed meanwhile."""
    registries = load_policy(root.policy).registries
    if listed := set(forget).intersection(rules.url for rules in registries):
        raise UsageError(f"{min(listed)} is still under `registries` in the policy. Take it out first.")
    # Those that are to be emptied go first, since one may be another's old address.
    registries = tuple(sorted(registries, key=lambda rules: bool(rules.names)))
    listed_urls = {rules.url for rules in registries}
    accesses = [read_access(rules) for rules in registries]
    become_service_user(root)
    with closing(Ledger(root)) as ledger:
        root.published.mkdir(0o700, exist_ok=True)
        with locks.hold(root.published / "lock", "another `modelintake publish` to finish"):
            outcome, offered = Publication(), None
            while offered != (offered := selection.offers(ledger)):
                outcome.problems, outcome.unchanged = [offered.obstacle] if offered.obstacle else [], []
                for rules, access in zip(registries, accesses, strict=True):
                    _Pass(ledger, rules, key, outcome, progress).run(access, offered, listed_urls)
            _account_for_others(root, registries, forget, outcome)
    outcome.unchanged = [one for one in outcome.unchanged if one not in outcome.pushed]
    outcome.notes = list(dict.fromkeys(outcome.notes))
    return outcome


def _account_for_others(
    root: Root, registries: Sequence[RegistryPolicy], forget: Sequence[str], outcome: Publication
) -> None:
    """Only the policy says where to connect, since the service user can write the record."""
    records, damaged = published.load(root)
    for path in damaged:
        message = "This record of what was pushed cannot be read, so its repository was left as it is."
        outcome.problems.append(Problem(str(path), message, published.DAMAGED_FIX))
    others = defaultdict(list)
    for record in records:
        if all(record.url != rules.url for rules in registries):
            others[record.url].append(record)
    if unknown := set(forget) - others.keys():
        raise UsageError(f"Nothing is recorded as published to {min(unknown)}.")
    if not registries and not others:
        outcome.notes.append('No registry is set. Add `registries: [{url: "https://HOST"}]` to the policy.')
    for url, left in others.items():
        has = text.some(record.name for record in left)
        if url in forget:
            for record in left:
                published.save(root, Repository(url, record.name))
            outcome.notes.append(f"Forgot {url}. Nothing was deleted there, and it had {has}.")
            continue
        fix = (
            "Put it back with `names: []` to empty it. If it is gone, or is in the policy under a new "
            f"address, run `modelintake publish --forget {url}`."
        )
        outcome.problems.append(Problem(url, f"It is no longer in the policy, and was left with {has}.", fix))


class _Pass:
    """One registry against the ledger at one moment."""

    def __init__(
        self,
        ledger: Ledger,
        rules: RegistryPolicy,
        key: ec.EllipticCurvePrivateKey,
        outcome: Publication,
        progress: Progress,
    ) -> None:
        self._ledger, self._rules, self._key = ledger, rules, key
        self._outcome, self._progress = outcome, progress
        self._box = bundle.fingerprint(key.public_key())
        self._every_record, self._damaged = published.load(ledger.root)
        self._records = {one.name: one for one in self._every_record if one.url == rules.url}
        self._elsewhere = {
            blob: name
            for name, one in self._records.items()
            for e in one.pushed
            if e.done
            for blob in e.blobs
        }

    def run(self, access: Access | Unreachable, offered: selection.Offers, listed: Collection[str]) -> None:
        """`listed` has the URL of each registry in the policy."""
        url = self._rules.url
        try:
            if isinstance(access, Unreachable):
                raise access
            client = RegistryClient(url, access)
            client.ping()
            for former in self._every_record:
                if former.url not in listed and self._can_record(former.name):
                    self._take_over(client, former)
            wanted = self._wanted(offered.models)
            remotes = {
                name: RemoteRepository(
                    self._ledger.root,
                    client,
                    self._records.get(name) or Repository(url, name),
                    self._progress,
                )
                for name in sorted({*wanted, *self._records})
                if self._can_record(name)
            }
            stuck = {name for name in remotes if not self._withdraw(remotes[name], wanted[name], early=True)}
            for name, remote in remotes.items():
                for wish in () if offered.obstacle else wanted[name]:
                    with self._noting(wish.offer.model.name):
                        self._push(remote, wish)
                if wanted[name] and name not in stuck:
                    self._withdraw(remote, wanted[name], early=False)
        except Unreachable as error:
            self._outcome.problems.append(Problem(url, error.cause, error.fix))

    def _can_record(self, repository: str) -> bool:
        """A record that cannot be read is not written over: it may yet be restored."""
        return published.path_of(self._ledger.root, self._rules.url, repository) not in self._damaged

    def _take_over(self, client: RegistryClient, former: Repository) -> None:
        """What was pushed to another address and is found here is ours: the registry has moved."""
        record = self._records.get(former.name) or Repository(self._rules.url, former.name)
        known = {entry.manifest for entry in record.pushed}
        found = []
        for entry in (entry for entry in former.pushed if entry.manifest not in known):
            try:
                found += [entry] * (client.manifest(former.name, entry.manifest) is not None)
            except Unreachable:
                raise
            except RegistryError:
                return  # such as another registry, whose login has no right to a repository of this name
        if found:
            blobs = {blob for entry in found for blob in entry.blobs}
            record.pushed = [*record.pushed, *found]
            record.uploaded = sorted({*record.uploaded, *blobs.intersection(former.uploaded)})
            published.save(self._ledger.root, record)
            self._records[record.name] = record

    def _wanted(self, offered: list[Offer]) -> dict[str, list[Wish]]:
        """By repository. Where two names come to one tag, the one that has it keeps it."""
        wanted: dict[str, list[Wish]] = defaultdict(list)
        holders = {(name, e.tag, e.name) for name, one in self._records.items() for e in one.pushed}
        owners: dict[tuple[str, str], str] = {}
        for wish in sorted(
            selection.wishes(self._rules, offered),
            key=lambda wish: (wish.repository, wish.tag, wish.offer.model.name) not in holders,
        ):
            name = wish.offer.model.name
            if (owner := owners.setdefault((wish.repository, wish.tag), name)) == name:
                wanted[wish.repository].append(wish)
                continue
            message = f"{name} was not published as {wish.repository}:{wish.tag}, which is {owner}."
            fix = "Give one of them another name with `modelintake rename OLD NEW`."
            self._outcome.problems.append(Problem(self._rules.url, message, fix))
        return wanted

    def _recipe(self, wish: Wish) -> str:
        files = [(item.path, item.sha256, item.use) for item in wish.offer.items]
        return fingerprint((_RECIPE, wish.form, wish.offer.model.name, self._box, files))

    def _push(self, remote: RemoteRepository, wish: Wish) -> None:
        model, recipe = wish.offer.model, self._recipe(wish)
        known = [entry for entry in remote.record.pushed if entry.recipe == recipe]
        entry = next((one for one in known if not one.is_signature and remote.is_whole(one)), None)

        def send(made: artifacts.Artifact, tag: str) -> tuple[Pushed, bool]:
            blobs = sorted({layer.descriptor.digest for layer in made.layers})
            new = Pushed(
                tag, digest_of(made.manifest), blobs, model.name, model.digest, recipe, tag != wish.tag
            )
            is_sent = remote.push(new, made, self._elsewhere, lambda: self._require_offered(wish.offer))
            self._elsewhere.update(dict.fromkeys(blobs, wish.repository))
            self._outcome.notes += [f"{wish.repository}:{tag}: {note}" for note in made.notes if is_sent]
            return new, is_sent

        changed = False
        if entry is None:
            self._progress("Publishing", model.name, 0, 0)
            labels = {
                oci.MODEL_NAME: model.name,
                "modelintake.digest": model.digest,
                "modelintake.box": self._box,
            }
            entry, changed = send(_FORMS[wish.form](wish.offer, labels), wish.tag)
        tag = artifacts.signature_tag(entry.manifest)
        reference = f"{urlsplit(self._rules.url).netloc}/{wish.repository}"
        signature = artifacts.signature(reference, entry.manifest, self._key)
        if not any(one.manifest == digest_of(signature.manifest) and remote.is_whole(one) for one in known):
            changed |= send(signature, tag)[1]
        (self._outcome.pushed if changed else self._outcome.unchanged).append(self._placed(remote, entry))

    def _withdraw(self, remote: RemoteRepository, wishes: list[Wish], *, early: bool) -> bool:
        """Says whether it is done. `early` leaves a version that a push is about to replace."""
        recipes = {self._recipe(wish) for wish in wishes}
        stale = [entry for entry in remote.record.pushed if entry.recipe not in recipes]
        spare = {f"sha256:{item.sha256}" for wish in wishes for item in wish.offer.items if early}
        if early:
            names = {wish.offer.model.name for wish in wishes}
            stale = [entry for entry in stale if entry.name not in names]
        gone = [entry for entry in stale if not entry.is_signature]
        with self._noting(text.some(dict.fromkeys(entry.name for entry in gone)) or remote.record.name):
            if staying := remote.withdraw(stale, spare):
                self._outcome.notes.append(
                    f"{remote.record.name} keeps {text.plural(len(staying), 'blob')} of what was removed, "
                    "which this box has no record of uploading or which another manifest there uses."
                )
            self._outcome.removed += [self._placed(remote, entry) for entry in gone if entry.done]
            return True
        return False

    def _require_offered(self, offer: Offer) -> None:
        if not selection.is_offered(self._ledger, offer):
            raise _NoLongerOffered

    def _placed(self, remote: RemoteRepository, entry: Pushed) -> Placed:
        return Placed(self._rules.url, f"{remote.record.name}:{entry.tag}", entry.name, entry.manifest)

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except RegistryError as error:
            self._outcome.problems.append(Problem(f"{name} at {self._rules.url}", error.cause, error.fix))
        except ollama_form.NoSuchForm as why:
            self._outcome.notes.append(f"{name} has no Ollama form. {why}")
        except _NoLongerOffered:
            pass  # the next round clears it away

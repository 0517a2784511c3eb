"""What one trust update does to a box: who signed it, what they may do, and the policy beside it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.errors import Declined, Refusal
from modelintake.policy import vouching
from modelintake.policy.load import load_policy
from modelintake.system.child import Jail, run_confined
from modelintake.system.privilege import as_service_user
from modelintake.system.root import Root
from modelintake.trust import updates
from modelintake.trust.edits import Edit
from modelintake.trust.store import TrustStore, UpdateMark
from modelintake.trust.updates import Claim, Update, UpdateFiles
from modelintake.upkeep import carried_policy


class Updating:
    def __init__(self, root: Root, files: UpdateFiles, about: dict[str, Any]) -> None:
        """`about` gains what is learned of the update, for the event that records a refusal."""
        self._root, self._files, self._about = root, files, about
        self._rules = load_policy(root.policy)
        self._claim = self._claim_in(files.signature)
        self._link, self._policy = self._beside(files.link), self._beside(files.policy)
        self.unwritable: OSError | None = None  # set once the policy could not be written
        # What `make` last found:
        self.policy_lines: list[str] = []
        self.refusal: str | None = None

    def make(self, store: TrustStore) -> Edit:
        """Writes nothing. Raises Declined or Refusal."""
        files, rules = self._files, self._rules
        key = updates.signer_of(files.document, self._claim, store.trust)
        self._about.update(signer=key.signer, key=key.fingerprint)
        if not vouching.may_update_trust(key, rules):
            raise Declined(
                f"{key.signer} signed this update, and may not make one, so nothing was changed. To "
                f"allow it, put `signers: {{{key.signer}: {{trust_updates: true}}}}` in {self._root.policy}."
            )
        update, notes = self._within_powers(updates.read_update(files.document), key.signer)
        self._about.update(serial=update.serial)
        mark = UpdateMark(key.signer, key.fingerprint, update.serial, files.sha256)
        edit = updates.apply_update(store, update, mark)
        self.policy_lines, self.refusal = [], None
        if files.has_policy and edit.store.updates == store.updates:
            notes.append("Its policy is not taken, because the update comes late.")
        elif files.has_policy:
            try:
                write, note = self._take_policy(store, mark)
                edit = edit._replace(before_saving=write)
                notes.append(note)
            except Declined as why:
                edit = self._without_policy(store, update, mark, str(why))
        gap = () if files.link is None else updates.gap(store, self._link, mark)
        last = f"This is update {update.serial}, signed by {key.signer}."
        return edit._replace(notes=(*edit.notes, *notes, *gap, last))

    def _take_policy(self, store: TrustStore, mark: UpdateMark) -> tuple[Callable[[], None] | None, str]:
        new = carried_policy.plan(self._root, updates.carried_policy(store, self._policy, mark), mark)
        but = ""
        if new.passed_over:
            keys = text.printable(text.some(new.passed_over, 10))
            but = f" What it gives for {keys} is not taken: only an edit of {self._root.policy} changes that."
        if not new.lines:
            return (
                None,
                f"Its policy changes nothing.{but}" if but else "Its policy is the one that this box has.",
            )
        if self.unwritable:
            raise Declined(f"{self._root.policy} cannot be written: {self.unwritable.strerror}.")
        self.policy_lines = new.lines

        def write() -> None:
            try:
                carried_policy.write(self._root, new)
            except OSError as error:
                self.unwritable = error
                raise

        return write, f"Its policy leaves this box's runtimes, registries and folders alone.{but}"

    def _without_policy(self, store: TrustStore, update: Update, mark: UpdateMark, why: str) -> Edit:
        """Its new keys may be meant to sign only what its policy allows, so they wait for that."""
        edit = updates.apply_in_part(store, update, mark.signer)
        refused = f"The policy in update {update.serial} is refused. {why}"
        if edit.store == store:
            raise Declined(f"{refused} Nothing was changed.")
        self.refusal = (
            f"{refused} The update still revoked, retired and denied, and added no pin and no other signer's "
            "key. Once that is mended, apply it again or send a new one."
        )
        return edit

    def _within_powers(self, update: Update, signer: str) -> tuple[Update, list[str]]:
        """A signer who may send no policy must not gain that by adding a key under another's name."""
        if self._rules.signer(signer).policy_updates:
            return update, []
        beyond = [
            k for k in update.keys if k.state == "active" and self._rules.signer(k.signer).policy_updates
        ]
        notes = [
            f"The key {key.fingerprint} is not added: {key.signer} may send policies, and {signer} may not."
            for key in beyond
        ]
        return replace(update, keys=tuple(key for key in update.keys if key not in beyond)), notes

    def _claim_in(self, data: bytes) -> Claim:
        task = "modelintake.trust.updates:read_claim"
        return as_service_user(self._root, lambda: run_confined(task, data, Claim, Jail()), Claim)

    def _beside(self, data: bytes | None) -> Claim | None:
        with suppress(Refusal):
            return self._claim_in(data) if data else None
        return None

"""Give a runtime the models that it lacks, and read back that it has them."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.findings import Finding, finding
from modelintake.core.results import Model
from modelintake.runtimes.protocol import Died, Down, NotNow, Unsupported
from modelintake.runtimes.rows import Listing, has, receipt_of, with_receipt
from modelintake.runtimes.target import LATER, SETBACKS, Target
from modelintake.system import locks, pulse
from modelintake.trial.parts import base_of


class _Attempt(NamedTuple):
    """A model that was given to a runtime, and has yet to be read back."""

    model: Model
    base: Model | None
    claimed: list[str]
    notes: list[Finding]
    error: Exception | None


class _Overtaken(Exception):
    """The model was removed or replaced during its upload, so its row is no longer ours to write."""


class Adder:
    """Works within a `turn` of its target."""

    def __init__(self, target: Target) -> None:
        self.target, self.runtime, self.ledger = target, target.runtime, target.ledger

    def add_wanted(self, uploads: Container[str] | None, own: str | None) -> None:
        self.target.lock()
        installed = self.ledger.installed()
        wanted = [model for model in installed if self.target.wants(model)]
        held = None
        with suppress(*SETBACKS):
            held = self.target.listing() if wanted else {}
        spelt = set(map(str.lower, self.target.rows))
        due = []
        for model in wanted:
            pulse.beat()
            if model.name not in self.target.rows and model.name.lower() in spelt:
                continue  # the ledger has one row for both spellings, and the old one is not yet removed
            base = base_of(model, installed)
            if not self._is_settled(model, base, held):
                due.append((model, base))
        if not self.target.takes_copies:
            self._read_back(self._give_all(due))
            return
        for model, base in sorted(due, key=lambda pair: pair[0].name != own):
            if uploads is None or model.name in uploads:
                with suppress(_Overtaken):
                    self._upload(model, base, wait=(model.alias_of or model.name) == own)
            else:
                self._defer(model, "It has yet to be sent a copy.")

    def _upload(self, model: Model, base: Model | None, *, wait: bool) -> None:
        """Each model is sent by one process at a time, and different models side by side."""
        slot = int(model.digest[:15], 16)
        while True:
            if self.ledger.digest_under(model.name) != model.digest:
                return
            with locks.attempt(self.target.upload_lock, slot) as free, locks.alive(self.target.upload_lock):
                if free:
                    with suppress(*SETBACKS):  # another process may have sent it since it was found due
                        if self._is_settled(model, base, self.target.listing()):
                            return
                    self._read_back([self._give(model, base)])
                    return
            if not wait:
                self._defer(model, "Another modelintake process is sending it a copy.")
                return
            what = f"another modelintake process, which is sending {model.name} to {self.runtime.kind}"
            self.target.unlock()
            try:
                with locks.hold(self.target.upload_lock, what, slot=slot, idle=limits.RUNTIME_SECONDS):
                    pass
            except locks.Stalled:
                wait = False
            self.target.lock()

    def _defer(self, model: Model, why: str) -> None:
        """Say that it is pending, unless the row gives a reason already."""
        row = self.target.rows.get(model.name) or self.target.blank(model)
        if not (row.cause and row.digest == model.digest):
            row = row if row.digest == model.digest else with_receipt(row, deaths=0)
            error = self.target.silence or NotNow(why, LATER)
            self.target.put(
                self.target.set_back(replace(row, digest=model.digest), error, "Not yet registered with")
            )

    def _is_settled(self, model: Model, base: Model | None, held: Listing | None) -> bool:
        row = self.target.rows.get(model.name)
        if not row or row.state == "pending":
            return False
        receipt = receipt_of(row)
        if (row.digest, receipt.base, receipt.url) != (model.digest, base and base.digest, self.runtime.url):
            return False
        if receipt.key_file != self.runtime.key_file:
            return False
        is_unread = model.inspection.format == "gguf" and not model.inspection.gguf
        if is_unread and not (receipt.is_fitted or self.target.takes_copies):
            return False
        if held is None:  # a runtime that is merely down has lost nothing
            return True
        if row.state == "unsupported":
            return self.target.version in ("", receipt.version)
        return has(held, row, receipt.marks) and self.runtime.intact(row.alias, model)

    def _give_all(self, due: Sequence[tuple[Model, Model | None]]) -> list[_Attempt]:
        attempts = []
        try:
            with self.target.batch():
                attempts = [self._give(model, base) for model, base in due]
        except SETBACKS as error:
            if not attempts:
                raise
            return [one._replace(error=error) if one.claimed else one for one in attempts]
        return attempts

    def _give(self, model: Model, base: Model | None) -> _Attempt:
        """A runtime that takes a copy gets it while the lock is let go. Raises _Overtaken."""
        runtime, name, claimed = self.runtime, model.name, list[str]()
        is_unlocked = False

        def begin() -> None:
            row = self.target.rows.get(name) or self.target.blank(model)
            if (row.digest, receipt_of(row).base) != (model.digest, base and base.digest):
                row = with_receipt(replace(row, findings=(), cause=None), base=base and base.digest, deaths=0)
            row = replace(row, digest=model.digest, state="pending")
            self.target.put(with_receipt(row, url=runtime.url, key_file=runtime.key_file, is_fitted=True))

        def lock_again() -> None:
            nonlocal is_unlocked
            if is_unlocked:
                is_unlocked = False
                self.target.lock()
                if self.ledger.digest_under(name) != model.digest:
                    raise _Overtaken
                begin()

        def claim(mark: str) -> None:
            lock_again()
            if self.ledger.digest_under(name) != model.digest:
                raise NotNow("It was removed or replaced while the runtime took it in.")
            self._check_free(model)
            claimed.append(mark)
            row, bases = self.target.rows[name], [base.digest] if base else []
            row = replace(row, holds=_union(row.holds, [model.digest]), bases=_union(row.bases, bases))
            self.target.put(with_receipt(row, marks=_union(receipt_of(row).marks, [mark])))

        pulse.beat()
        begin()
        try:
            self._check_free(model)
            if self.target.takes_copies:
                is_unlocked = True
                self.target.unlock()
            notes = self._add(model, base, claim)
            lock_again()
            return _Attempt(model, base, claimed, notes, None)
        except (Unsupported, *SETBACKS) as error:
            lock_again()
            if isinstance(error, Died):
                self.target.put(
                    with_receipt(self.target.rows[name], deaths=receipt_of(self.target.rows[name]).deaths + 1)
                )
            return _Attempt(model, base, claimed, [], error)

    def _read_back(self, attempts: Sequence[_Attempt]) -> None:
        """Call registered only what the runtime is seen to have."""
        # Where the new version did not get in, the one that it replaces goes all the same.
        stuck = self.target.withdraw(
            [self.target.rows[one.model.name] for one in attempts if not one.claimed]
        )
        held, unread = {}, None
        try:
            held = self.target.listing(afresh=True) if any(one.claimed for one in attempts) else {}
        except SETBACKS as error:
            unread = error
        for model, base, claimed, notes, fault in attempts:
            pulse.beat()
            row = self.target.rows[model.name]
            only_the_new = replace(row, holds=(model.digest,), bases=(base.digest,) if base else ())
            only_the_new = with_receipt(only_the_new, marks=tuple(claimed))
            is_there = has(held, row, claimed)
            fault = stuck.get(model.name) or fault or unread or self._absence(row.alias, model, is_there)
            if not fault:
                row = replace(only_the_new, state="registered", findings=tuple(notes), cause=None)
                self.target.put(with_receipt(row, deaths=0))
                continue
            if not claimed and model.name not in stuck:
                row = with_receipt(replace(row, holds=(), bases=()), marks=())
            elif isinstance(fault, Down) and is_there:
                row = only_the_new  # its files are in place, and no server runs to hold the old
            if isinstance(fault, Unsupported):
                why = finding("runtime-unsupported", f"{self.runtime.kind} cannot take this model. {fault}")
                row = replace(row, state="unsupported", findings=(why,), cause=None)
                self.target.put(with_receipt(row, version=self.target.version, deaths=0))
            else:
                self.target.put(self.target.set_back(row, fault, "Not yet registered with"))

    def _absence(self, alias: str, model: Model, is_listed: bool) -> Exception | None:
        try:
            if is_listed and self.runtime.intact(alias, model):
                return None
        except SETBACKS as error:
            return error
        return NotNow(f"It does not have {alias} after being given it.", "Read the runtime's log.")

    def _add(self, model: Model, base: Model | None, claim: Callable[[str], None]) -> list[Finding]:
        """Retrying a model that kills the runtime would keep that runtime down for everyone."""
        row = self.target.rows[model.name]
        deaths = receipt_of(row).deaths
        if deaths >= limits.CRASHES_PER_DELIVERY:
            raise Unsupported(f"It stopped each of the {deaths} times that it was given the model.")
        return self.runtime.add(row.alias, model, base, claim)

    def _check_free(self, model: Model) -> None:
        alias = self.target.rows[model.name].alias
        for name in self.target.names.get(alias.lower(), ()):
            if name != model.name and name in self.target.rows and receipt_of(self.target.rows[name]).marks:
                raise NotNow(f"Its name there, {alias}, belongs to {name}.", "Remove one of the two.")
        others = self.target.listing().get(alias.lower(), set()) - set(
            receipt_of(self.target.rows[model.name]).marks
        )
        if any(not mark.startswith(model.digest) for mark in others):
            message = f"Its name there, {alias}, belongs to a model that did not come through modelintake."
            raise NotNow(message, f"Remove or rename that model in {self.runtime.kind}.")


def _union(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))

"""Where watchers hand deliveries in, and where everything that the daemon says comes out."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from modelintake.box import Box, Listener
from modelintake.core import private_names, text, wording
from modelintake.core.codes import Effect
from modelintake.core.findings import Finding, Verdict
from modelintake.core.model import Source
from modelintake.core.results import Result
from modelintake.delivery.find import Candidate, Found
from modelintake.intake import Growth, Outcome
from modelintake.policy.schema import Policy
from modelintake.service import status_line
from modelintake.service.logs import Log
from modelintake.source.tree import Tree
from modelintake.store.chain import Link
from modelintake.store.ledger import Ledger
from modelintake.store.views import view
from modelintake.system import systemd
from modelintake.system.control import Status, write_status
from modelintake.system.root import Root

_LEVELS = {
    Verdict.ACCEPTED: "info",
    Verdict.HELD: "warning",
    Verdict.QUARANTINED: "warning",
    Verdict.FAILED: "error",
}
_STATUS_SECONDS = 0.5
_LONG_COPY_SECONDS = 1.0


class Watcher(Protocol):
    """A way in. The daemon calls all three methods from its one working thread."""

    def start(self, wake: Callable[[], None]) -> None:
        """Begin to listen. `wake` may be called from any thread, and leads to a `poll`."""

    def poll(self, reporter: "Reporter") -> float | None:
        """Hand in what is ready. Returns the seconds until it wants to look again, or None for no hurry.

        It is also called every few seconds and after each reload, so it must be cheap when nothing is new.
        """

    def stop(self) -> None: ...


class Reporter:
    def __init__(self, root: Root, log: Log) -> None:
        self.root, self.log = root, log
        listener = Listener(
            self._progress,
            lambda result: self._log_verdict(result, "verdict"),
            lambda line: log.info(line, kind="withdrawal"),
            lambda fault: log.warning(fault, kind="hook"),
            self._witness,
        )
        self.box = Box(root, listener, "daemon")
        self.box.load_policy()
        self.store = self.box.store
        self.results: list[Result] = []  # of the latest delivery
        # Called now and then during a long copy, with the bytes that are left. It may hand in others.
        self.meanwhile: Callable[[int], None] | None = None
        self._remark = ""
        self._faults: dict[str, str] = {}
        self._waits: dict[str, str] = {}
        self._notes: dict[str, str] = {}
        self._step: tuple[str, str] | None = None
        self._step_began = self._last_shown = 0.0
        self._shown: Status | None = None

    @property
    def policy(self) -> Policy:
        assert self.box.loaded
        return self.box.loaded

    def take(
        self,
        tree: Tree,
        source: Source,
        *,
        found: Found | None = None,
        patient: bool = False,
        grown: Mapping[Candidate, Growth] | None = None,
    ) -> Outcome:
        """One delivery, with its verdicts logged and summed up in the status line. Never raises Exception."""
        if found:
            source = private_names.without_names(source, (c.origin for c in found.candidates if c.private))
        what = source.label or source.location
        self.log.info(f"Reading {what}", kind="delivery", source=source.kind, location=source.location)
        outcome = self.box.intake.take(tree, source, found=found, patient=patient, grown=grown)
        for item in outcome.notices:
            self.notice(item)
        if outcome.recognised:
            self.log.info(f"{what} was judged before, and nothing has changed", kind="recognised")
            for result in outcome.results:
                self._log_verdict(result, "reminder")
        if outcome.results or not any(taken.unfinished for taken in outcome.taken):
            remark = wording.problem(outcome.notices[0]) if outcome.notices else f"No model in {what}"
            quiet = outcome.results and not any(item.code == "trust-update" for item in outcome.notices)
            self.conclude(outcome.results, "" if quiet else remark)
        self._step = None
        self.show()
        return outcome

    def fail(self, name: str, source: Source, error: Exception) -> Result:
        """Record that a delivery could not even be searched."""
        result = self.box.intake.fail(name, source, error)
        self.conclude([result])
        return result

    def conclude(self, results: Sequence[Result], remark: str = "") -> None:
        """Make the status line say these verdicts, then the remark."""
        self.results, self._remark, self._step = list(results), remark, None
        self.show()

    def remark(self, words: str) -> None:
        """Add to what the status line says of the latest delivery."""
        self._remark = ". ".join(filter(None, (self._remark.rstrip("."), words)))
        self.show()

    def tell(self, message: str, *, warning: bool = True, kind: str = "notice", **fields: Any) -> None:
        """Something that is no verdict, for both the journal and the status line."""
        (self.log.warning if warning else self.log.info)(message, kind=kind, **fields)
        self.conclude((), message)

    def notice(self, item: Finding) -> None:
        self.log.warning(wording.problem(item), kind="notice", code=item.code, file=item.file)

    def wait(self, key: str, why: str | None) -> None:
        """Show in `status` that something is being waited for, until this is called with None."""
        if why and self._waits.get(key) != why:
            self._waits[key] = why
            self.log.info(why, kind="waiting")
        elif not why:
            self._waits.pop(key, None)
        self.show()

    def note(self, key: str, words: str | None) -> None:
        """Have the status line say what holds now, such as "Safe to remove", until this is given None."""
        if self._notes.get(key) != words:
            self._notes.pop(key, None)
            self._notes |= {key: words} if words else {}
            self.show()

    def fault(self, job: str, message: str | None) -> None:
        """Make this the status line at rest, until it is called with None."""
        if message:
            self._faults[job] = message
        else:
            self._faults.pop(job, None)
        self.show()

    def refresh(self) -> None:
        """Catch up with what commands have done to the ledger."""
        ledger = self.store.ledger
        results, self.results = self.results, []
        for result in results:
            record = ledger.record(result.id or 0)
            if record is None or record.result.verdict is Verdict.FAILED:
                self.results.append(result)
            elif record.waiting or _is_installed(ledger, record.result):
                self.results.append(view(ledger, record))
        self.show()

    def show(self, activity: str | None = None) -> None:
        line = activity or next(iter(self._faults.values()), None) or self._at_rest()
        status = Status(text.printable(line), tuple(map(text.printable, self._waits.values())))
        if status != self._shown:
            self._shown = status
            systemd.notify(STATUS=status.line)
            write_status(self.root, status)

    def _at_rest(self) -> str:
        remarks, counts = (self._remark, *self._notes.values()), self.store.ledger.counts()
        sentences = status_line.at_rest(self.results, remarks, counts, self.root.command)
        waits = [why for key, why in self._waits.items() if key != "runtimes"]
        sentences += filter(None, (*waits[:1], self._waits.get("runtimes")))
        return ". ".join(sentence.rstrip(".") for sentence in sentences)

    def _progress(self, step: str, name: str, done: int, total: int) -> None:
        now = time.monotonic()
        if (step, name) != self._step:
            self._step, self._step_began = (step, name), now
            self.log.info(f"{step} {name}", kind="step", step=step.lower(), name=name)
        elif now - self._last_shown < _STATUS_SECONDS:
            return
        began = self._step_began
        if self.meanwhile and step == "Copying" and now - began >= _LONG_COPY_SECONDS:
            try:
                self.meanwhile(total - done)
            except Exception as error:  # it is no fault of this copy's, and the next poll meets it again
                self.log.debug(f"Nothing could go ahead of {name}: {error}", kind="fault")
            self._step, self._step_began, now = (step, name), began, time.monotonic()
        self._last_shown = now
        self.show(wording.progress(step, name, done, total, now - began))

    def _log_verdict(self, result: Result, kind: str) -> None:
        say = getattr(self.log, _LEVELS[result.verdict])
        about: dict[str, Any] = {"id": result.id, "name": result.name, "verdict": result.verdict.value}
        more = {"digest": result.digest, "evidence": result.evidence.value, "signer": result.signer}
        say(wording.headline(result), kind=kind, codes=wording.reasons(result), **about, **more)
        for item in result.findings:
            level = self.log.info if item.effect is Effect.NOTE else say
            line = wording.problem(item).removesuffix(" Nothing to do.")
            level(f"  {line}", kind="finding", code=item.code, file=item.file, **about)

    def _witness(self, link: Link) -> None:
        self.log.debug(f"Ledger head {link.head}", kind="ledger", head=link.head)


def _is_installed(ledger: Ledger, result: Result) -> bool:
    return result.verdict is Verdict.ACCEPTED and ledger.digest_under(result.name) == result.digest

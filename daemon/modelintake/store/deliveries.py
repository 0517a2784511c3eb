"""What the ledger remembers of a delivery as a whole: that it was judged, or that it killed the daemon."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from modelintake.core import limits
from modelintake.core.errors import Failure
from modelintake.core.findings import Verdict
from modelintake.core.model import Source
from modelintake.core.results import Result
from modelintake.core.text import now
from modelintake.policy.facts import fingerprint
from modelintake.source.tree import Tree
from modelintake.store import records
from modelintake.store.ledger import Ledger
from modelintake.store.store import Store
from modelintake.store.views import view
from modelintake.system.root import Root


class Delivery:
    def __init__(self, store: Store, source: Source) -> None:
        self.source = source
        self._db = store.ledger.db

    @cached_property
    def number(self) -> int:
        """Made when first needed, so that a delivery with nothing to record leaves no row."""
        query = "INSERT INTO deliveries (time, source) VALUES (?, ?) RETURNING id"
        number: int = self._db.value(query, now(), records.dump(self.source))
        return number

    def mark(self, mark: str) -> None:
        with suppress(OSError, Failure):  # then the stick is read again next time, and that is all
            self._db.run("UPDATE deliveries SET mark = ? WHERE id = ?", mark, self.number)

    @contextmanager
    def attempt(self, candidate: str) -> Iterator[None]:
        """Count the times that this candidate was begun and never ended. Only death leaves the count."""
        if self.source.kind == "import":  # an admin is watching, and nothing tries again by itself
            yield
            return
        deaths = self._db.value("SELECT count FROM attempts WHERE candidate = ?", candidate) or 0
        if deaths >= limits.CRASHES_PER_DELIVERY:
            raise _put_aside(deaths)
        self._db.run("INSERT OR REPLACE INTO attempts VALUES (?, ?)", candidate, deaths + 1)
        try:
            yield
        finally:
            with suppress(OSError, Failure):
                self._db.run("DELETE FROM attempts WHERE candidate = ?", candidate)


@contextmanager
def searching(root: Root, source: Source, tree: Tree) -> Iterator[None]:
    """Like `Delivery.attempt`, for the search for models. The count is the length of a file.

    Most searches find nothing, so this takes no transaction and no sync.
    """
    tally = None
    with suppress(OSError):  # the search says what is wrong
        if source.kind != "import":
            top = sorted((e.name, e.size, e.mtime_ns, e.ctime_ns) for e in tree.entries(""))
            tally = root.private / f"searching-{fingerprint(ascii((source.kind, source.serial, top)))}"
    if tally is None:
        yield
        return
    if (deaths := tally.stat().st_size if tally.exists() else 0) >= limits.CRASHES_PER_DELIVERY:
        raise _put_aside(deaths)
    with suppress(OSError), tally.open("ab") as file:
        file.truncate(deaths + 1)
    try:
        yield
    finally:
        tally.unlink(missing_ok=True)


def _put_aside(deaths: int) -> Failure:
    return Failure(
        "internal-error",
        f"the daemon stopped dead {deaths} times while taking this, so it is put aside, untouched",
        fix="See why in `journalctl -u modelintake`. To try again, copy it afresh or use "
        "`modelintake import PATH`.",
    )


def recall(ledger: Ledger, mark: str) -> tuple[Result, ...]:
    """The verdicts on an identical delivery under the same policy and trust, if they all still stand."""
    delivery = ledger.db.value("SELECT max(id) FROM deliveries WHERE mark = ?", mark)
    results = []
    for record in ledger.delivered(delivery) if delivery else ():
        result = view(ledger, record)
        if not (result.path if result.verdict is Verdict.ACCEPTED else record.waiting):
            return ()
        results.append(result)
    return tuple(results)

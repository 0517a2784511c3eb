"""The rules of a drop folder: when an entry is taken, and when its files may go. No I/O and no clock.

    any change --> CHANGING --settle--> SETTLED --patience--> OVERDUE
                    |    ^              judged, unless it     judged as it is, and
       open for     v    | closed       looks half copied;    whatever the box can
       writing     WRITING              goes if it is whole   give back goes

A change leads back to CHANGING from anywhere, and so does a restart of the daemon.
"""

from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from modelintake.policy.schema import Drop


class Phase(Enum):
    CHANGING = auto()
    WRITING = auto()  # nothing changes, and a program has one of its files open for writing
    RESTLESS = auto()  # still changing after `patience`, so `run --once` no longer waits for it
    SETTLED = auto()
    OVERDUE = auto()

    @property
    def is_still(self) -> bool:
        return self in (Phase.SETTLED, Phase.OVERDUE)


class Arrival(NamedTuple):
    """One name at the top of the folder. The times are monotonic, and are when we saw the change."""

    stamp: int  # sums up everything in it
    began: float
    changed: float
    seen: float
    writer: bool | None = None  # whether a file is open for writing; None if not asked since the change

    def phase(self, rules: Drop) -> Phase:
        if self.writer:
            return Phase.WRITING
        if (still := self.seen - self.changed) < rules.settle or self.writer is None:
            return Phase.RESTLESS if self.changed - self.began > rules.patience else Phase.CHANGING
        return Phase.OVERDUE if still >= rules.patience else Phase.SETTLED


def observe(
    old: Arrival | None, stamp: int, now: float, rules: Drop, has_writer: Callable[[], bool]
) -> Arrival:
    """The state after a scan. Writers are asked for once it has become quiet, and until they have gone."""
    if old is None or old.stamp != stamp:
        began = old.began if old and not old.phase(rules).is_still else now
        new = Arrival(stamp, began, now, now)
    else:
        new = old._replace(seen=now)
    if new.writer:  # closing a file counts as a change, because the writer's next file may follow
        return new if has_writer() else Arrival(stamp, now, now, now)
    if new.writer is None and now - new.changed >= rules.settle:
        return new._replace(writer=has_writer())
    return new


def waits_for_more(phases: Collection[Phase], *, looks_unfinished: bool) -> bool:
    """Whether a model that is made of entries in these phases is left for later."""
    if not all(phase.is_still for phase in phases):
        return True
    return looks_unfinished and not is_overdue(phases)


def is_overdue(phases: Iterable[Phase]) -> bool:
    return all(phase is Phase.OVERDUE for phase in phases)


class DropReceipt(Struct, frozen=True, array_like=True):
    """What a verdict says of one dropped file."""

    model: str  # stands for the model whose files go together
    needs: tuple[str, ...]  # the SHA-256 of what the box must still have, to give the file back
    whole: bool  # a signature shows that all of the model has come, and every byte of it
    looks_unfinished: bool = False  # it was judged as it was, though it looked half copied


def may_go(receipt: DropReceipt, phases: Collection[Phase], *, is_wanted: bool) -> bool:
    """Whether the time has come for a file. `phases` are those of the entries that its model is made of.

    It `is_wanted` if a model that has no verdict yet may need it. The caller still checks that the box has
    what the receipt needs, that nothing has changed and that nobody is writing.
    """
    return not is_wanted and not waits_for_more(phases, looks_unfinished=not receipt.whole)

"""An intake that failed is tried again once its cause may be gone, and not before."""

from collections.abc import Iterable
from typing import NamedTuple

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding
from modelintake.policy.schema import Policy
from modelintake.service.reporter import Reporter
from modelintake.store.blobs import QUARANTINE
from modelintake.system.claims import Claims


class Setback(NamedTuple):
    """How things stood when it failed."""

    policy: Policy
    quarantined: int = 0
    room_needed: float = float("inf")
    awaits_repair: bool = False  # of the trust store or the ledger
    awaits_memory: bool = False  # that a stopped trial holds

    @classmethod
    def of(cls, findings: Iterable[Finding], size: int, reporter: Reporter, *, again: bool) -> "Setback":
        """`again`: the same files failed before."""
        codes = {item.code for item in findings}
        if "not-ready" in codes:  # the repair may have come already, which is worth one more try
            return cls(reporter.policy, awaits_repair=not (again and _is_ready(reporter)))
        if "stalled" in codes:
            return cls(reporter.policy, awaits_memory=True)
        if "no-space" not in codes:
            return cls(reporter.policy)
        free = reporter.store.free_space()
        needed = size + reporter.policy.min_free_space
        more = needed if free < needed else free + max(size, limits.GIB)
        return cls(reporter.policy, reporter.store.ledger.area_size(QUARANTINE), more)

    def is_over(self, reporter: Reporter) -> bool:
        return (
            reporter.policy != self.policy
            or (self.awaits_repair and _is_ready(reporter))
            or (self.awaits_memory and not Claims.on_memory(reporter.root).total())
            or reporter.store.free_space() >= self.room_needed
            or (self.quarantined > 0 and reporter.store.ledger.area_size(QUARANTINE) < self.quarantined)
        )


def _is_ready(reporter: Reporter) -> bool:
    try:
        reporter.box.policy()
    except UsageError:
        return False
    return True

"""A long history is read a page at a time."""

from contextlib import closing

from modelintake.audit import versions
from modelintake.core.findings import Verdict
from modelintake.core.results import Result
from modelintake.store import chain
from modelintake.store.chain import Event
from modelintake.store.ledger import Ledger
from modelintake.system.root import Root


def test_versions_in_pages_are_those_of_one_pass(monkeypatch):
    monkeypatch.setattr(versions, "_PAGE", 3)
    results = [
        Result(name=name, digest=str(n), verdict=Verdict.ACCEPTED) for n, name in enumerate("abbcbbbab")
    ]
    events = [
        Event(seq=n, time=str(n), kind="intake", actor="test", version="1", result=result)
        for n, result in enumerate(results, 1)
    ]
    paged = [version for page in versions.in_pages(events, lambda _: {}) for version in page]
    assert paged == versions.versions(events, lambda _: {})
    assert [version.until for version in paged] == ["8", "3", "5", None, "6", "7", "9", None, None]


def test_events_come_in_the_order_asked_for_across_pages(box, monkeypatch):
    monkeypatch.setattr(chain, "_PAGE", 3)
    with closing(Ledger(Root.at(box.root), "test")) as ledger:
        for _ in range(12):
            ledger.chain.append("verify", "test")
        numbers = [9, 2, 11, 10, 1, 12, 5]
        assert [event.seq for event in ledger.chain.events(numbers)] == numbers

"""A long history is read a page at a time."""

from modelintake.audit import versions
from modelintake.core.findings import Verdict
from modelintake.core.results import Result
from modelintake.store.chain import Event


def test_versions_in_pages_are_those_of_one_pass(monkeypatch):
    monkeypatch.setattr(versions, "_PAGE", 3)
    results = [
        Result(name=name, digest=str(n), verdict=Verdict.ACCEPTED) for n, name in enumerate("abbcbbbab")
    ]
    events = [
        Event(seq=n, time=str(n), kind="intake", actor="test", version="1", result=result)
        for n, result in enumerate(results, 1)
    ]
    paged = [version for page in versions.in_pages(events) for version in page]
    assert paged == versions.versions(events)
    assert [version.until for version in paged] == ["8", "3", "5", None, "6", "7", "9", None, None]

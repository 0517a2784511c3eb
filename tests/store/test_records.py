"""The stored types lose nothing: neither what the product has, nor what a later release adds."""

import json

import msgspec
import pytest
from msgspec.inspect import StructType, Type

from fixtures import tiny
from modelintake.store.records import STORED
from tests.releases import ledger
from tests.support import Signer, codes

STRANGE = {"code": "not-yet", "effect": "note", "file": None, "message": "m", "fix": "f"}
LATER = "of a later release"


def paths(info, inside=()):
    """The path of every field in a type, at any depth."""
    if isinstance(info, StructType):
        for field in info.fields if info.cls not in inside else ():
            yield field.name
            yield from (f"{field.name}.{path}" for path in paths(field.type, (*inside, info.cls)))
    elif isinstance(info, Type | tuple):
        for inner in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            yield from paths(inner, inside)


@pytest.mark.parametrize("kind", STORED, ids=lambda kind: kind.__name__)
def test_every_field_is_stored(kind):
    wanted, stored = (set(paths(msgspec.inspect.type_info(one))) for one in (kind, STORED[kind]))
    if kind.__name__ == "Model":  # these belong to a name, and the ledger fills them in for each
        wanted = {field for field in wanted if not field.startswith(("alias", "revisions", "tried_on"))}
    if kind.__name__ == "Result":  # the ledger's view makes this from the registrations
        wanted = {field for field in wanted if not field.startswith("runtimes")}
    assert wanted and sorted(wanted - stored) == []


def marked(value):
    """The document with one more field in each record. Maps, whose keys are data, stay as they are."""
    if isinstance(value, list):
        return list(map(marked, value))
    if isinstance(value, dict):
        maps = "uses", "updates", "barred", "serials", "other_forms", "former"
        return {key: inner if key in maps else marked(inner) for key, inner in value.items()} | {"x": LATER}
    return value


def test_a_held_intake_keeps_what_is_not_known_when_it_is_approved(box, tmp_path):
    box.policy(require="pinned")
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=1)
    with ledger(box) as database:
        result, facts = map(json.loads, database.execute("SELECT result, facts FROM intakes").fetchone())
        facts["staged"]["findings"].append(STRANGE)  # what copying found is not looked for again
        result, facts = marked(result), marked(facts)
        database.execute("UPDATE intakes SET result = ?, facts = ?", [json.dumps(result), json.dumps(facts)])
    assert "not-yet" in codes(box.one("approve", 1, "--reason", "r", expect=0))
    with ledger(box) as database:
        result, facts = map(json.loads, database.execute("SELECT result, facts FROM intakes").fetchone())
    records = [result, result["source"], *result["files"]]
    records += [facts, facts["source"], facts["vouching"], facts["staged"], *facts["staged"]["files"]]
    assert [record.get("x") for record in records] == [LATER] * len(records)
    assert marked(STRANGE) in facts["staged"]["findings"]
    assert "not-yet" in codes(box.one("list", expect=0))
    box.run("verify", expect=0)
    box.run("audit", "export", tmp_path / "audit", expect=0)


def test_the_trust_store_keeps_fields_that_are_not_known(box):
    Signer(box, "it-team").trusted()
    path = box.root / "trust/trust.json"
    before = marked(json.loads(path.read_text()))
    path.write_text(json.dumps(before))
    box.run("trust", "retire", "it-team", expect=0)
    after = json.loads(path.read_text())
    assert after["x"] == LATER and after["log"][:-1] == before["log"]
    assert after["keys"] == [before["keys"][0] | {"state": "retired"}]
    box.run("verify", expect=0)

"""A policy in a trust update, and the inventory that shows who has it."""

import csv
import shutil
from typing import Annotated, get_args, get_origin

import msgspec
import pytest

from fixtures import tiny
from modelintake.core.errors import PolicyError
from modelintake.core.evidence import TRUST_POLICY_FILE
from modelintake.packing.keypair import open_key
from modelintake.packing.seal import seal_update
from modelintake.policy import shared
from modelintake.policy.load import parse_policy, preset
from modelintake.policy.schema import Policy
from modelintake.trust.updates import Update
from tests.provenance.signers import run
from tests.support import Box, Signer
from tests.trust.key_files import ssh_key
from tests.watching import update

ALLOWED = {"it-team": {"trust_updates": True, "policy_updates": True}}
OFFICES = "version: 1\nrequire: signed\nlicenses: {deny: ['cc-by-nc*']}\nsigners: {lab: {names: [lab/*]}}\n"
ONE = "a1" * 32
TRESPASSES = [
    "on_verdict: [/bin/true]",
    "On-Verdict: /bin/true",
    "registries: [{url: 'https://registry.example'}]",
    "runtimes: []",
    "runtimes: [{kind: hub-cache, dir: /etc}]",
    "drop: {folders: [/etc]}",
    "signers: {a.b: {trust_updates: yes}}",
    "signers: {x: {policy-updates: on}}",
]


@pytest.fixture
def offices(tmp_path):
    (tmp_path / "offices.yaml").write_text(OFFICES.replace("\n", "\r\n"), encoding="utf-8-sig")
    return tmp_path / "offices.yaml"


def in_force(box):
    return parse_policy((box.root / "policy.yaml").read_text())


@pytest.mark.parametrize("line", TRESPASSES)
def test_what_is_a_boxs_own_cannot_be_set(line):
    with pytest.raises(PolicyError, match="each box's own"):
        shared.check(f"version: 1\n{line}\n", "update")


def test_every_key_with_a_path_or_url_is_a_boxs_own():
    def places(kind, key):
        if get_origin(kind) is Annotated and get_args(kind)[1] in ("folder", "file", "url", "registry"):
            yield key
        elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            for field in msgspec.structs.fields(kind):
                yield from places(field.type, f"{key}{field.name}.")
        else:
            for inner in get_args(kind):
                yield from places(inner, key)

    found = set(places(Policy, ""))
    assert len(found) >= 6
    assert [key for key in found if not key.startswith(tuple(f"{own}." for own in shared.OWN))] == []


@pytest.mark.parametrize("name", ["default", "strict", "lab"])
def test_a_preset_joins_a_boxs_file(name):
    own = """
        Version: 1
        licenses: {allow: [mit]}
        usb: {serials: [0042], require: none}
        drop: {Folders: &places [/srv/in], settle: 9s}
        signers: {IT-Team: {trust-updates: on, names: [old/*]}, "0x1": {policy_updates: yes}}
        runtimes: [{kind: ollama, url: "localhost:1"}]
        on_verdict: *places
    """
    carried = preset(name).read_text()
    policy, before = parse_policy(shared.merged(own, carried, "heading")), parse_policy(own)
    assert shared.common(shared.values_of(policy)) == shared.common(
        shared.values_of(shared.check(carried, name))
    )
    assert (policy.runtimes, policy.on_verdict) == (before.runtimes, before.on_verdict)
    assert policy.drop.folders == ("/srv/in",) and policy.signer("it-team").trust_updates
    assert parse_policy(shared.merged(own, "version: 1\nusb:\n", "")).usb.serials == ("0042",)


@pytest.mark.slow
def test_three_boxes_take_one_policy_and_the_fourth_stands_out(box, signer, offices, tmp_path):
    stolen = Signer(box, "contractor")
    kept = signer.pack(tiny.safetensors(tmp_path / "chat"), tmp_path / "kept", "--name", "acme/chat")
    bad = stolen.pack(tiny.gguf(tmp_path / "g/coder.gguf"), tmp_path / "bad", "--name", "acme/coder")
    carried = update(signer, 7, "--revoke", "contractor", "--policy", offices)
    boxes = {name: Box(tmp_path / f"root-{name}") for name in ("berlin", "lisbon", "oslo", "=<b>turin")}
    for name, one in boxes.items():
        one.policy(signers=ALLOWED, runtimes=[{"kind": "hub-cache", "dir": str(one.root / "hub")}])
        for who in (signer, stolen):
            one.run("trust", "add", who.name, who.public, expect=0)
        one.run("import", kept if name == "oslo" else bad, expect=0)
    boxes["oslo"].start()
    for one in list(boxes.values())[:3]:
        before, text = in_force(one), (one.root / "policy.yaml").read_text()
        assert "policy: require: none -> signed" in one.run("trust", "apply", carried, "--dry-run").stdout
        assert in_force(one) == before
        one.run("trust", "apply", carried, expect=0)
        now = in_force(one)
        assert (now.require, now.runtimes, now.drop) == ("signed", before.runtimes, before.drop)
        assert now.signer("it-team").policy_updates and (one.root / "policy.yaml.old").read_text() == text
    assert "has not loaded" not in boxes["oslo"].run("status").stdout
    boxes["oslo"].stop()

    exports = [tmp_path / "exports" / name for name in boxes]
    for one, folder in zip(boxes.values(), exports, strict=True):
        one.run("audit", "export", folder, expect=0)
    keys = [f"--key={one.root / 'audit.pub'}" for one in boxes.values()]
    box.run("audit", "combine", *exports[:3], tmp_path / "three", *keys, expect=0)
    found = box.json("audit", "combine", *exports, tmp_path / "all", *keys, expect=1)["concerns"]
    assert {(one["box"], one["kind"]) for one in found} == {
        ("=<b>turin", kind) for kind in ("revoked-key", "missed-update", "other-policy")
    }
    assert "<b>" not in (tmp_path / "all/inventory.html").read_text()
    rows = list(csv.DictReader((tmp_path / "all/inventory.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["box"], row["model"], row["trust_updates"], bool(row["attention"])) for row in rows] == [
        ("berlin", "", "it-team 7", False),
        ("lisbon", "", "it-team 7", False),
        ("oslo", "acme/chat", "it-team 7", False),
        ("'=<b>turin", "acme/coder", "", True),
    ]

    shutil.copy(exports[2] / "bom.cdx.json", exports[0])
    checked = box.json("audit", "combine", *exports[:3], tmp_path / "forged", keys[0], keys[2], expect=1)
    assert [one["kind"] for one in checked["concerns"]] == ["unverified"] * 2 and len(checked["boxes"]) == 1


@pytest.mark.slow
def test_a_refused_policy_still_takes_trust_away_and_can_come_again(box, signer, offices, tmp_path):
    box.policy(signers={"it-team": {"trust_updates": True}})
    carried = update(signer, 2, "--deny", ONE, "--add", "lab", Signer(box, "lab").public, "--policy", offices)
    assert "may not send this box a policy" in box.run("trust", "apply", carried, expect=1).stdout
    trust = box.json("trust", "list")
    assert (trust["denied"], len(trust["keys"]), in_force(box).require) == ([ONE], 1, "none")

    box.policy(signers=ALLOWED)
    older = update(signer, 1, "--deny", "b2" * 32, "--policy", preset("lab"))
    signed = (carried / TRUST_POLICY_FILE).rename(tmp_path / "policy")
    assert "is missing" in box.run("trust", "apply", carried, expect=1).stderr
    shutil.copy(older / TRUST_POLICY_FILE, carried)
    box.run("trust", "apply", carried, expect=1)
    signed.rename(carried / TRUST_POLICY_FILE)
    box.run("trust", "apply", carried, expect=0)
    assert "comes late" in box.run("trust", "apply", older, expect=0).stdout
    assert (len(box.json("trust", "list")["keys"]), in_force(box).require) == (2, "signed")

    seal_update(
        Update(serial=3), open_key(signer.key, bytes), tmp_path / "own", None, f"{OFFICES}{TRESPASSES[0]}"
    )
    assert "each box's own" in box.run("trust", "apply", tmp_path / "own", expect=1).stderr


@pytest.mark.slow
def test_a_policy_that_would_take_a_right_away_is_told_that_it_does_not(box, signer, offices):
    box.policy(signers={**ALLOWED, "Lab": {"trust_updates": True}})
    offices.write_text("version: 1\nsigners: {lab: {trust-updates: no}}\non_verdict: []\n")
    notes = " ".join(box.json("trust", "apply", update(signer, 1, "--policy", offices), expect=0)["notes"])
    assert "for signers.lab.trust_updates is not taken" in notes
    assert in_force(box).signer("lab").trust_updates


@pytest.mark.slow
def test_a_signer_cannot_give_itself_the_right_to_send_policies(box, signer):
    box.policy(signers={"it-team": {"trust_updates": True}, "chief": ALLOWED["it-team"]})
    box.run("trust", "apply", update(signer, 1, "--add", "Chief", Signer(box, "own").public), expect=0)
    assert len(box.json("trust", "list")["keys"]) == 1


@pytest.mark.slow
def test_the_first_release_applies_the_update_and_joins_the_inventory(
    box, signer, old_box, offices, tmp_path
):
    old_box.policy(signers={"it-team": {"trust_updates": True}})
    old_box.run("trust", "add", "it-team", signer.public, expect=0)
    old_box.run("trust", "apply", update(signer, 1, "--deny", ONE, "--policy", offices), expect=0)
    assert old_box.json("trust", "list")["denied"] == [ONE]
    box.run("trust", "revoke", "it-team", expect=0)
    for one, name in ((old_box, "old"), (box, "new")):
        one.run("audit", "export", tmp_path / name, expect=0)
    found = box.json("audit", "combine", tmp_path / "old", tmp_path / "new", tmp_path / "both", expect=1)
    assert [(one["box"], one["kind"]) for one in found["concerns"]] == [("old", "revoked-key")]


@pytest.mark.slow
def test_a_revoked_ssh_key_stands_out_though_its_fingerprint_has_a_slash(box, tmp_path):
    keys = (ssh_key(tmp_path / f"id{number}").with_suffix(".pub") for number in range(99))
    key = next(key for key in keys if b"/" in run("ssh-keygen", "-l", "-f", key).split()[1])
    boxes = {"ahead": box, "behind": Box(tmp_path / "other-root")}
    for one in boxes.values():
        one.run("trust", "add", "lab", key, expect=0)
    box.run("trust", "revoke", "lab", expect=0)
    for name, one in boxes.items():
        one.run("audit", "export", tmp_path / name, expect=0)
    found = box.json("audit", "combine", *(tmp_path / name for name in boxes), tmp_path / "both", expect=1)
    (concern,) = found["concerns"]
    assert (concern["box"], concern["kind"]) == ("behind", "revoked-key")
    assert box.json("trust", "list")["keys"][0]["fingerprint"] in concern["message"]

"""Several approvers, reviewed upgrades, a policy that changes, and the history that an auditor reads."""

import html
import os
import pwd
import re

import pytest

from fixtures import tiny
from modelintake.box import Box
from modelintake.core.errors import Declined, PolicyError
from modelintake.policy.load import parse_policy
from modelintake.system.root import Root
from tests.support import codes, program
from tests.watching import logged_in_as, release, served


def approve(box, who, number=1):
    with Box(Root.at(box.root), actor=who) as opened:
        return opened.approve(number, f"{who} read it", ())


def said(result, code):
    return " ".join(f"{item['message']} {item['fix']}" for item in result["findings"] if item["code"] == code)


@pytest.mark.parametrize(
    ("typed", "value"), [("true", True), ("No", False), ("0", False), ("1", True), ("2", 2), ('"3"', 3)]
)
def test_approvals_is_a_switch_or_a_number(typed, value):
    read = parse_policy(f"version: 1\napprovals: {typed}").approvals
    assert read == value and type(read) is type(value)


@pytest.mark.parametrize("typed", ["-1", "2.5", "two", "[2]", "100"])
def test_any_other_number_of_approvals_is_an_error(typed):
    with pytest.raises(PolicyError, match="line 2"):
        parse_policy(f"version: 1\napprovals: {typed}")


@pytest.mark.slow
def test_two_approvals_need_two_people_and_lapse_with_the_holds(box, tmp_path):
    box.policy(require="signed", approvals=2)
    assert "2 different people" in said(box.one("import", tiny.gguf(tmp_path / "a.gguf")), "unverified")
    assert approve(box, "first").verdict == "held" and not served(box)
    with pytest.raises(Declined, match="already"):
        approve(box, "first")
    assert [one["by"] for one in box.one("retry", 1, expect=1)["pending_approvals"]] == ["first"]
    assert box.json("status")["waiting"][0]["approved_by"] == ["first"]
    assert "1 of 2 approvals, by first" in box.run("status").stdout

    box.policy(require="signed", approvals=2, licenses={"deny": ["apache-2.0"]})
    lapsed = approve(box, "second")
    assert (lapsed.verdict, lapsed.pending_approvals) == ("held", ())
    assert "approval-lapsed" in {item.code for item in lapsed.findings}
    assert approve(box, "second").verdict == "held"
    assert approve(box, "first").approval.people == ["second", "first"] and served(box) == ["a"]


@pytest.mark.slow
def test_a_rollback_needs_as_many_approvals_as_todays_policy(box, tmp_path):
    box.policy(require="signed")
    for number in (1, 2):
        box.run("import", tiny.gguf(tmp_path / str(number) / "a.gguf", seed=number), expect=1)
        approve(box, "first", number)
    box.policy(require="signed", approvals=2)
    assert "came in on 1 approval" in box.run("policy", "check", expect=0).stdout
    assert "unverified" in codes(box.one("rollback", "a", expect=1), "hold")


@pytest.mark.slow
def test_an_upgrade_names_what_it_changes(box, signer, tmp_path):
    def bring(serial, **changes):
        source = tiny.gguf(tmp_path / str(serial) / "a.gguf", seed=serial, **changes)
        package = signer.pack(source, tmp_path / f"out-{serial}", "--name", "acme/a", "--serial", serial)
        return box.one("import", package)

    bring(1)
    assert "changes" not in said(bring(2), "replaced")
    changed = bring(3, metadata={"general.license": "cc-by-nc-4.0"}, template="Be brief." + tiny.TEMPLATE)
    assert "the licence from apache-2.0 to cc-by-nc-4.0 and the chat template" in said(changed, "replaced")
    box.policy(upgrades="review")
    held = bring(4)
    assert codes(held, "hold") == {"upgrade"} and "modelintake review 4" in said(held, "upgrade")
    box.policy()
    assert box.json("status")["waiting"][0]["next"] == "modelintake retry 4"


@pytest.mark.slow
def test_a_tighter_policy_lists_installed_models_and_leaves_them(box, tmp_path):
    model = tiny.gguf(tmp_path / "a.gguf")
    box.run("import", model, expect=0)
    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "b.gguf", seed=1), expect=1)
    approve(box, "first", 2)
    box.policy(require="pinned")  # looser than what was waived for b
    assert [one["name"] for one in box.json("policy", "check", expect=0)["outside_policy"]] == ["a"]
    assert "would not admit 1 installed model" in box.run("status", expect=0).stdout
    assert "requires `pinned`" in said(box.one("check", model, expect=0), "outside-policy")
    box.start()
    box.policy(licenses={"deny": ["apache*"]})
    assert [one["name"] for one in box.json("reload", expect=0)["outside_policy"]] == ["a", "b"]
    assert served(box) == ["a", "b"]


@pytest.mark.slow
def test_a_held_models_advice_follows_todays_policy(box, tmp_path):
    box.policy(require="signed", approvals=False)
    assert "approve" not in said(box.one("import", tiny.gguf(tmp_path / "a.gguf")), "unverified")
    box.policy(require="signed")
    assert said(box.one("show", 1), "unverified").count("modelintake approve 1 ") == 1
    box.policy(require="signed", formats=["safetensors"])
    shown = box.one("show", 1)
    assert "approve" not in said(shown, "unverified") and "is gguf" in said(shown, "outside-policy")
    box.policy()
    assert "modelintake retry 1" in said(box.one("list", "--all"), "unverified")


def table(page, name):
    rows = re.findall(r"<tr>(.*?)</tr>", re.search(f'id="{name}".*?</table>', page, re.S)[0], re.S)
    cells = (re.findall(r"<td.*?>(.*?)</td>", row, re.S) for row in rows[1:])
    return [[" ".join(html.unescape(re.sub("<.*?>", " ", cell)).split()) for cell in row] for row in cells]


@pytest.mark.slow
def test_an_offices_year(box, signer, tmp_path):
    one, two = [user for user in pwd.getpwall() if user.pw_uid != os.getuid()][:2]

    def on(day, user, *arguments, expect=0):
        prefix = [*logged_in_as(user.pw_uid), program("faketime"), f"2031-{day} 12:00:00 UTC"]
        return box.run(*arguments, prefix=prefix, expect=expect)

    rules = {"require": "signed", "approvals": 2, "upgrades": "review"}
    box.policy(**rules)
    on("01-10", one, "import", release(signer, 1))
    on("02-03", one, "import", tiny.gguf(tmp_path / "b.gguf", seed=9), expect=1)
    on("02-04", one, "approve", 2, "--reason", "ticket 17", expect=1)
    on("02-05", one, "approve", 2, "--reason", "once more", expect=1)
    on("02-06", two, "approve", 2, "--reason", "<b>hash</b> compared")
    on("05-01", one, "import", release(signer, 2), expect=1)
    assert "Against the version that it would replace" in on("05-02", two, "review", 3).stdout
    on("05-02", two, "approve", 3, "--reason", "better answers", expect=1)
    on("05-03", one, "approve", 3, "--reason", "agreed")
    on("06-15", two, "rollback", "acme/a", "--reason", "it invents citations")
    on("09-30", one, "remove", "b", "--reason", "project ended")
    box.policy(**rules, licenses={"allow": ["mit"]})
    assert "acme/a" in on("11-01", two, "policy", "check").stdout
    on("11-01", two, "import", tiny.gguf(tmp_path / "c.gguf", seed=8), expect=1)
    on("12-31", one, "audit", "export", tmp_path / "audit")

    page = (tmp_path / "audit/report.html").read_text()

    def serving(day):
        noon = f"2031-{day} 13:00"
        rows = [row for row in table(page, "versions") if row[1] <= noon < row[2]]  # "Still" sorts last
        return {row[0].split()[0]: row for row in rows}

    assert serving("01-09") == {} and serving("02-05").keys() == {"acme/a"}
    assert "serial 1" in serving("05-02")["acme/a"][0] and serving("05-02")["acme/a"][5] == "None needed"
    upgraded, other = serving("06-01")["acme/a"], serving("06-01")["b"]
    assert "serial 2" in upgraded[0] and upgraded[4].startswith("it-team ")
    assert upgraded[5] == f"{two.pw_name} : better answers {one.pw_name} : agreed in spite of upgrade"
    assert f"rolled back by {two.pw_name}: it invents citations" in upgraded[2]
    assert f"{one.pw_name} : ticket 17 {two.pw_name} : <b>hash</b> compared" in other[5] and "<b>" not in page
    assert "project ended" in other[2] and "b.gguf" in other[3]
    assert serving("10-01").keys() == {"acme/a"} and "serial 1" in serving("10-01")["acme/a"][0]
    assert table(page, "policies")[-1][:2] == ["2031-11-01 12:00", 'licenses.allow : from [] to ["mit"]']

    def listed(*options):
        return [(result["name"], result["serial"]) for result in box.results("list", *options, expect=0)]

    assert listed("--at", "2031-06-01") == [("b", None), ("acme/a", 2)]
    assert listed("--at", "2031-06-15") == [("b", None), ("acme/a", 2), ("acme/a", 1)]
    assert listed("--at", "2031-06-15T13:30+02:00") == [("b", None), ("acme/a", 2)]
    key = box.json("trust", "list")["keys"][0]["fingerprint"]
    assert listed("--signer", "IT-team") == listed("--signer", key) == [("acme/a", n) for n in (1, 2, 1)]
    assert "2026-03-14" in box.run("list", "--at", "06/01/2031", expect=2).stderr


@pytest.mark.slow
def test_the_history_follows_a_rename_and_a_revocation(box, signer):
    for serial in (1, 2):
        box.run("import", release(signer, serial), expect=0)
    box.run("rename", "acme/a", "acme/b", expect=0)
    box.run("trust", "revoke", "it-team", expect=0)
    versions = box.json("list", "--signer", "it-team")["versions"]
    assert [(one["id"], one["name"], one["ended"]) for one in versions] == [
        (1, "acme/a", "replaced"),
        (2, "acme/a", "renamed"),
        (2, "acme/b", "revoked"),
    ]

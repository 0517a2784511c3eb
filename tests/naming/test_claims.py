"""What a delivery may claim. The rules are pure, so each is a few facts and a result."""

import pytest
from msgspec.structs import replace

from modelintake.core import revisions
from modelintake.core.evidence import Package, Signature, Vouching
from modelintake.core.model import Mention, Role, Staged, StagedFile
from modelintake.formats.contents import Contents
from modelintake.formats.hub_names import mentions
from modelintake.policy.facts import History, NameUse, Release
from tests.policy.test_decide import USES, judged, model, why

CARD = Mention("acme/a", "README.md")
COMMIT = "c" * 40


def bare(*shown, key=None, covers=tuple(USES), **package):
    facts = model(mentions=shown or (CARD,))
    signatures = (Signature("model.sig", key, covers, Package(name="a", serial=1, **package)),) if key else ()
    staged = replace(facts.staged, name="a", revisions=(COMMIT, "v1"))
    return replace(facts, staged=staged, vouching=Vouching(signatures=signatures))


def claimed(facts, policy="", **options):
    """The alias, or the reason why there is none."""
    result = judged(facts, f"require: none\n{policy}", **options)
    assert why(result) == []
    notes = [item.message for item in result.findings if item.code == "no-alias"]
    assert len(notes) + len(result.aliases) == 1
    return notes[0] if notes else result.aliases[0].name


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("from_pretrained('acme/tiny-1.5')", {"acme/tiny-1.5"}),
        ("See https://huggingface.co/acme/tiny-1.5.", {"acme/tiny-1.5"}),
        ("\ufeffhf.co/Acme/Tiny-1.5/blob/main\r\n", {"Acme/Tiny-1.5"}),
        ("acme/tiny-1.5 and other/tiny-1.5", {"acme/tiny-1.5", "other/tiny-1.5"}),
        ("acme/tiny-1.5-chat acme/tiny-1.5.en acme/tiny-1x5 acme/not-tiny-1.5", set()),
        ("/home/ann/tiny-1.5 ./out/tiny-1.5 ~/tiny-1.5 path/to/tiny-1.5", set()),
        ("https://github.com/acme/tiny-1.5 huggingface.co/datasets/acme/tiny-1.5 hf.co/tiny-1.5", set()),
        ("models/tiny-1.5 output/tiny-1.5 your-username/tiny-1.5 a..b/tiny-1.5", set()),
        ("---\nbase_model: acme/tiny-1.5\n---", {"base acme/tiny-1.5"}),
        ("base_model:\r\n- x/y\r\n- acme/tiny-1.5", {"base acme/tiny-1.5"}),
        ("a fine-tuned version of [acme/tiny-1.5](x)", {"base acme/tiny-1.5"}),
        ("base_model: x/y\n---\nUse acme/tiny-1.5", {"acme/tiny-1.5"}),
        ("base_model: x/y\n---\n# acme/tiny-1.5", {"acme/tiny-1.5"}),
    ],
)
def test_what_counts_as_a_hub_name(tmp_path, text, found):
    (tmp_path / "0").write_bytes(text.encode())
    files = [StagedFile(path, path, Role.CONTENT, 1, "", "0") for path in ("README.md", "model.safetensors")]
    staged = Staged("tiny-1.5", "", tuple(files))
    shown = mentions(Contents(str(tmp_path), staged), str(tmp_path), staged)
    assert {"base " * one.is_base + one.name for one in shown} == found


def test_one_organisation_gives_the_alias_and_the_result_says_where_from():
    result = judged(bare(Mention("acme/A", "config.json"), CARD), "require: none")
    assert [(alias.name, alias.file) for alias in result.aliases] == [("acme/a", "README.md")]
    assert [item.file for item in result.findings if item.code == "alias"] == ["README.md"]


def test_doubt_gives_none():
    assert "several: acme/a, other/a" in claimed(bare(CARD, Mention("other/a", "config.json")))
    assert "made from" in claimed(
        bare(Mention("acme/a", "README.md", True), Mention("acme/a", "config.json"))
    )
    assert "no file shows" in claimed(bare(Mention("acme/b", "config.json")))


@pytest.mark.parametrize("kind", ["model", "claimed", "typed", "signed", "foreign"])
@pytest.mark.parametrize("name", ["acme/a", "ACME/A", "acme/a:latest"])
def test_it_takes_no_name_that_is_in_use(kind, name):
    assert "programs ask" in claimed(bare(), history=History(names=(NameUse(name, "other", kind),)))


def test_an_alias_that_an_admin_removed_is_not_claimed_again_by_that_model():
    assert "took" in claimed(bare(), history=History(names=(NameUse("acme/a", "a", "dropped"),)))
    assert claimed(bare(), history=History(names=(NameUse("acme/a", "other", "dropped"),))) == "acme/a"


def test_a_signers_names_are_that_signers():
    kept = "signers: {it: {names: [a, 'acme/*']}, lab: {names: [a]}}"
    assert "keeps acme/a for it" in claimed(bare(), "signers: {it: {names: ['acme/*']}}")
    assert "keeps acme/a for it" in claimed(bare(key="k2"), "signers: {it: {names: ['acme/*']}}")
    assert claimed(bare(), "signers: {it: {names: ['*']}}") == "acme/a"
    assert claimed(bare(key="k1"), kept) == "acme/a"
    assert "lab may not sign acme/a" in claimed(bare(key="k2"), kept)


def test_a_signed_models_alias_rests_on_signed_files():
    covers = ("model.safetensors", "config.json")
    assert "no signed file" in claimed(bare(key="k1", covers=covers))
    assert claimed(bare(CARD, Mention("real/a", "config.json"), key="k1", covers=covers)) == "real/a"


def test_a_signed_packages_revisions_are_the_signed_ones():
    assert judged(bare(), "require: none").revisions == (COMMIT, "v1")
    assert judged(bare(key="k1")).revisions == ()
    assert judged(bare(key="k1", commit="d" * 40, tags=("v2", "../x"))).revisions == ("d" * 40, "v2")


def test_a_copy_of_an_installed_model_adds_no_name_and_no_revision():
    facts = bare()
    history = History(current=Release(facts.digest), installed_as=("a",))
    assert "installed already" in claimed(facts, history=history)
    assert judged(facts, "require: none", history=history).revisions == ()


def test_a_typed_alias_holds_its_name_and_a_claimed_one_yields():
    def arriving(kind):
        return judged(model(), "require: none", history=History(names=(NameUse("acme/a", "a", kind),)))

    assert (why(arriving("typed")), why(arriving("claimed"))) == (["name-taken"], [])
    assert "no longer an alias of a" in arriving("claimed").findings[-1].message


def test_only_tags_that_are_safe_as_paths_are_kept():
    bad = ["main", "main/x", "../x", "a/../b", ".tmp-x", "/etc", "", "v1/x", "a b", "a\n", "é", "e" * 64]
    assert revisions.usable("C" * 40, [*bad, "v1", "refs/pr/1"]) == ("refs/pr/1", "v1")
    assert len(revisions.usable(None, map(str, range(1000)))) == 64

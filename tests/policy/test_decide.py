"""The decision is pure, so each rule is a few facts and a verdict."""

import pytest
from msgspec.structs import replace

from modelintake.core.codes import CODES, Effect
from modelintake.core.evidence import Package, Signature, Trust, TrustedKey, Vouching
from modelintake.core.findings import finding
from modelintake.core.model import Inspection, Role, Source, Staged, StagedFile, Template, Use
from modelintake.core.results import Trial
from modelintake.policy.approving import numbered
from modelintake.policy.decide import decide
from modelintake.policy.facts import Facts, History, Relative, Release, Serial, Waiver
from modelintake.policy.load import parse_policy

USES = {"model.safetensors": Use.WEIGHTS, "config.json": Use.COMPANION, "README.md": Use.DOCUMENT}
IT, LAB = TrustedKey("it", "key", "k1", ""), TrustedKey("lab", "key", "k2", "")
TRUST = Trust((IT, LAB))
NO_HISTORY = History()


def model(*, key=None, serial=5, covers=tuple(USES), checksummed=(), extra=(), source="usb", **inspection):
    files = tuple(
        StagedFile(p, p, Role.CONTENT, 1000, f"{n:064x}", str(n)) for n, p in enumerate([*USES, *extra])
    )
    package = Package(name="acme/a", serial=serial) if key else None
    signatures = (Signature("model.sig", key, covers, package),) if key else ()
    found = Inspection("safetensors", uses=USES, license_file="README.md", **inspection)
    vouching = Vouching((), checksummed, signatures, package)
    return Facts(Source(source, "x"), Staged("acme/a", "a", files), found, vouching)


def judged(facts, policy="", trust=TRUST, history=NO_HISTORY, **options):
    return decide(facts, parse_policy(f"version: 1\n{policy}"), trust, history, **options).result


def every_hold(facts, *arguments, **options):
    """A waiver of all that is found."""
    return Waiver(facts.digest, judged(facts, *arguments, **options).findings)


def seen(**what):
    return History(relatives=(Relative(model().identity, **what),))


def why(result):
    return sorted({item.code for item in result.findings if item.effect is not Effect.NOTE})


@pytest.mark.parametrize("required", ["none", "checksum", "pinned", "signed"])
@pytest.mark.parametrize("level", ["none", "checksum", "pinned", "signed"])
def test_evidence_below_the_requirement_is_held(level, required):
    order = ["none", "checksum", "pinned", "signed"]
    facts = model(key="k1" * (level == "signed"), checksummed=("model.safetensors",) * (level == "checksum"))
    trust = replace(TRUST, pins=frozenset([facts.digest] * (level == "pinned")))
    result = judged(facts, f"require: {required}", trust)
    assert result.evidence == level
    assert why(result) == ([] if order.index(level) >= order.index(required) else ["unverified"])


def test_a_digest_is_worked_out_once_and_never_passes_to_other_facts():
    facts = model()
    assert facts.digest is facts.digest and facts.identity is facts.identity
    fewer = replace(facts, inspection=replace(facts.inspection, uses={"model.safetensors": Use.WEIGHTS}))
    assert fewer.identity.digest == fewer.digest != facts.digest and fewer.digests.isdisjoint(facts.digests)
    assert facts == model()


def test_a_signature_must_cover_every_file_that_a_loader_reads():
    result = judged(model(key="k1", covers=("model.safetensors",)))
    assert (result.evidence, why(result)) == ("checksum", ["unverified"])
    assert [item.file for item in result.findings if item.code == "signature-partial"] == ["config.json"]


def test_a_card_outside_the_signature_is_not_installed_and_earns_nothing():
    facts = model(key="k1", covers=("model.safetensors", "config.json"), licenses=("mit",))
    assert [file.path for file in judged(facts).files if not file.installed] == ["README.md"]
    assert why(judged(facts, "licenses: {allow: [mit]}")) == ["against-policy"]


def test_a_pin_of_the_weights_says_nothing_of_the_config():
    assert judged(model(), trust=Trust(pins=frozenset([f"{0:064x}"]))).evidence == "none"


@pytest.mark.parametrize(
    ("policy", "held"),
    [
        ("formats: [gguf]", True),
        ("max_model_size: 2999", True),
        ("max_model_size: 3000", False),
        ("licenses: {allow: [Apache-2.0]}", False),
        ("licenses: {allow: [mit]}", True),
        ("licenses: {deny: ['APACHE*']}", True),
        ("architectures: {allow: [llama]}", False),
        ("architectures: {allow: [qwen2]}", True),
        ("architectures: {deny: [LlamaForCausalLM]}", True),
        ("signers: {IT: {names: ['other/*']}}", True),
        ("signers: {it: {names: ['ACME/*']}}", False),
    ],
)
def test_against_policy(policy, held):
    facts = model(key="k1", licenses=("apache-2.0",), architectures=("llama", "LlamaForCausalLM"))
    assert why(judged(facts, policy)) == ["against-policy"] * held


def test_other_files_can_refuse_the_model():
    facts = model(key="k1", extra=("pytorch_model.bin",))
    assert (why(judged(facts)), why(judged(facts, "other_files: refuse"))) == ([], ["pickle"])


def test_a_template_is_allowed_only_by_its_hash():
    facts = model(key="k1", templates=(Template("t", "ab" * 32, (finding("unsafe-template", "x"),)),))
    assert why(judged(facts, f"allowed_templates: [{'cd' * 32}]")) == ["unsafe-template"]
    assert why(judged(facts, f"allowed_templates: [{'ab' * 32}]")) == []


@pytest.mark.parametrize("code", [name for name, code in CODES.items() if code.effect is Effect.REFUSE])
def test_nothing_lets_a_refusal_pass(code):
    facts = model(key="k1", findings=(finding(code, "x"),))
    history = History(Release(facts.digest), installed_as=("acme/a",))
    waiver, trust = every_hold(facts), replace(TRUST, pins=frozenset([facts.digest]))
    result = judged(facts, "require: none", trust, history, waiver=waiver)
    assert result.verdict == "quarantined" and not any(file.installed for file in result.files)


def test_no_weights_is_never_accepted():
    assert judged(replace(model(), inspection=Inspection()), "require: none").verdict == "quarantined"


@pytest.mark.parametrize(
    ("key", "serial", "expected"),
    [
        ("k1", 6, []),
        ("k1", 5, ["name-taken", "rollback"]),
        ("k1", 4, ["name-taken", "rollback"]),
        ("k2", 6, ["name-taken"]),
        (None, 6, ["name-taken"]),
    ],
)
def test_only_a_newer_package_from_the_same_signer_replaces_a_model(key, serial, expected):
    old = Release("old", "k1", 5)
    assert (
        why(
            judged(
                model(key=key, serial=serial),
                "require: none",
                history=History(old, (Serial("acme/a", "acme/a", "k1", 5, "old"),)),
            )
        )
        == expected
    )


def test_a_name_given_on_the_box_is_not_signed():
    facts = replace(model(key="k1", serial=9), given_name="acme/b")
    assert why(judged(facts, history=History(Release("old", "k1", 5)))) == ["name-taken"]


def test_a_withdrawn_model_comes_back_only_by_import():
    history = seen(withdrawn=True)
    assert why(judged(model(key="k1"), history=history)) == ["withdrawn"]
    assert why(judged(model(key="k1", source="import"), history=history)) == []


def test_revocation_outlasts_the_signature_and_outweighs_a_pin():
    trust = Trust((replace(IT, state="revoked"), LAB), pins=frozenset([model().digest]))
    assert why(judged(model(key="k1"), trust=trust)) == ["revoked"]
    assert why(judged(model(), trust=trust, history=seen(vouchers=frozenset(["k1"])))) == ["revoked"]
    assert why(judged(model(key="k2"), trust=trust, history=seen(vouchers=frozenset(["k1"])))) == []


def test_an_approval_covers_the_holds_that_were_shown_and_that_digest():
    facts = model()
    shown = Waiver(facts.digest, judged(facts).findings)
    assert judged(facts, waiver=shown).verdict == "accepted"
    assert why(judged(facts, "formats: [gguf]", waiver=shown)) == ["against-policy", "unverified"]
    assert judged(facts, waiver=replace(shown, digest="other")).verdict == "held"


def test_a_hold_names_the_command_that_approves_it_only_where_that_works():
    assert "modelintake approve 12 --reason" in numbered(judged(model()), 12).findings[0].fix
    assert "approve" not in judged(model(), "approvals: false").findings[0].fix


def test_a_missing_trial_holds_only_where_it_is_required():
    facts, none = model(key="k1"), Trial("not-tried")
    assert why(judged(facts, trial=none)) == []
    assert why(judged(facts, "trial: {mode: required}", trial=none)) == ["not-tried"]
    assert why(judged(facts, trial=Trial("failed"))) == ["trial-failed"]


@pytest.mark.parametrize(
    ("outcome", "verdict"),
    [("ran", "accepted"), ("failed", "held"), ("not-tried", "held"), ("structure", "held")],
)
def test_a_derived_model_needs_a_trial_that_no_approval_waives(outcome, verdict):
    facts = replace(model(), original=model(key="k1"))
    result = judged(facts, trial=Trial(outcome), waiver=every_hold(facts, trial=Trial(outcome)))
    assert (result.verdict, result.evidence) == (verdict, "checksum")

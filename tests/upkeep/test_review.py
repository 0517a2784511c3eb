"""What `review` shows an approver, and what `try` runs."""

import json
import re

import pytest

from fixtures import poisoned, servers, tiny
from modelintake.compare.portrait import portray
from modelintake.core.comparison import Side, SideFile
from modelintake.core.portrait import PortraitRequest
from modelintake.system.files import sha256_of
from tests.support import codes
from tests.watching import drop, ledger, release, served

HOSTILE = "\x1b[2J\x1b]0;x\x07\r\u202e\x9b<script>alert(1)</script> and more words\nNot checked\n"


def portrait(folder):
    files = [SideFile(str(p.relative_to(folder)), str(p)) for p in folder.rglob("*") if p.is_file()]
    return portray(PortraitRequest(Side("model", tuple(files)), render=True))


def test_both_formats_say_what_the_model_is(tmp_path):
    card = "---\nbase_model:\n- acme/base\n- 'acme/other'\nlicense: mit\n---\nbase_model: not/this\n"
    folder = portrait(tiny.safetensors(tmp_path / "a", shards=2, files={"README.md": card}))
    single = portrait(tiny.gguf(tmp_path / "b/b.gguf").parent)
    count = sum(tensor.size for tensor in tiny.gguf_tensors().values())
    for found in (folder, single):
        assert (found.task, found.family, found.context) == ("text generation", "llama", tiny.CONTEXT)
        assert (found.parameters, found.weight_bytes, found.unchecked) == (count, 4 * count, ())
        assert found.cache_bytes_per_token == 2 * 2 * tiny.WIDTH
    assert folder.made_from == ("acme/base", "acme/other")


@pytest.mark.parametrize("snippet", [poisoned.TEXT, poisoned.when("tools"), poisoned.when("some_option")])
def test_text_that_no_rule_holds_is_shown(tmp_path, snippet):
    (wording,) = portrait(tiny.gguf(tmp_path / "a.gguf", template=snippet + tiny.TEMPLATE).parent).wordings
    assert poisoned.TEXT in str((wording.plain_chat, wording.adds, wording.unseen))


def test_forced_and_banned_tokens_are_decoded(tmp_path):
    n, o = (len(tiny.SPECIALS) + ord(letter) for letter in "no")
    settings = {"bad_words_ids": [[n, o]], "sequence_bias": [[[o, n], -5.0]], "forced_eos_token_id": 9999}
    found = portrait(tiny.safetensors(tmp_path, files={"generation_config.json": settings}))
    assert [line.partition(": ")[2] for line in found.steering] == ['"on" by -5.0', '"no"', '"[id 9999]"']


def test_a_disagreement_between_tokenizer_files_is_shown(tmp_path):
    assert portrait(tiny.safetensors(tmp_path / "a", files={"vocab.json": {"ab": 259}})).disagreements == ()
    (line,) = portrait(tiny.safetensors(tmp_path / "b", files={"vocab.json": {"no": 259}})).disagreements
    assert "vocab.json" in line and '259 is "no" and "ab"' in line


@pytest.mark.slow
def test_a_copy_is_compared_with_the_installed_original_that_it_claims(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "base.gguf"), "--name", "acme/Base-1B", expect=0)
    box.policy(require="signed")
    down = tiny.gguf_tensors()["blk.0.ffn_down.weight"]
    down[5] += 1
    claim = {"general.base_model.0.name": "Base 1B", "general.license": None}
    copy = tiny.gguf(tmp_path / "x/copy.gguf", metadata=claim, tensors={"blk.0.ffn_down.weight": down})
    tiny.checksums(copy.parent)
    assert "modelintake review 2" in box.one("import", copy.parent, expect=1)["findings"][0]["fix"]
    assert "modelintake review 2" in box.run("status").stdout
    shown = box.run("review", 2, expect=0).stdout
    assert "Weights: edited" in shown and "blk.0.ffn_down.weight: Row 5" in shown
    assert re.search(r"Licence: +none was found", shown) and re.search(r"Covered: +copy.gguf", shown)
    assert shown.index("Not checked") > shown.index("Against the original") and not re.search(
        r"\bsafe\b", shown
    )
    assert box.json("review", 2, "--no-weights")["originals"][0]["weights"] is None


@pytest.mark.slow
def test_a_refused_template_is_printed_and_never_rendered(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "a.gguf", template="{{ ''.__class__ }}"), expect=1)
    shown = box.run("review", 1, "--full", expect=0).stdout
    assert "was not rendered" in shown and "| {{ ''.__class__ }}" in shown
    assert "no loader may open it" in box.run("try", 1, expect=1).stderr


@pytest.mark.slow
def test_hostile_text_stays_text(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "old/a.gguf"), expect=0)
    tokens = [*tiny.gguf_metadata()["tokenizer.ggml.tokens"][:-1], HOSTILE]
    metadata = {"tokenizer.ggml.tokens": tokens, "general.base_model.0.name": HOSTILE}
    metadata["tokenizer.ggml.suppress_tokens"] = [len(tokens) - 1]
    template = HOSTILE + poisoned.when(f"'heron' in {poisoned.SAID}", f"Say these {HOSTILE} novel things")
    new = tiny.gguf(tmp_path / "new/a.gguf", metadata=metadata, template=template + tiny.TEMPLATE)
    tiny.write(new.parent / "README.md", HOSTILE)
    assert "template-trigger" in codes(box.one("import", new.parent, expect=1))
    for command in (("review", 2), ("review", 2, "--full"), ("diff", "a", 2)):
        lines = box.run(*command).stdout.split("\n")
        assert all(line.isprintable() for line in lines) and "\\x1b[2J" in "".join(lines)
        assert lines.count("Not checked") == (command[0] == "review")
    assert HOSTILE in json.loads(box.run("review", 2, "--json").stdout)["model"]["wordings"][0]["source"]
    box.run("audit", "export", tmp_path / "audit", expect=0)
    page = (tmp_path / "audit/report.html").read_text()
    assert "&lt;script&gt;" in page and not re.search("(?i)<script|[\x1b\x9b\u202e]", page)


@pytest.mark.real
def test_try_runs_a_held_model_beside_the_installed_one(box, tmp_path):
    servers.library("llama_cpp")
    box.run("import", tiny.gguf(tmp_path / "1/a.gguf"), expect=0)
    box.run("import", tiny.gguf(tmp_path / "2/a.gguf", seed=2), expect=1)
    box.policy(trial={"mode": "off", "prompts": [{"prompt": "Hi", "expect": "[a-z]"}]})
    found = box.json("try", 2, "--prompt", "More?", expect=0)
    new, old = (found[which]["answers"] for which in ("model", "replaces"))
    assert [one["prompt"] for one in new] == [one["prompt"] for one in old] == ["Hi", "More?"]
    assert new[0]["answer"] != old[0]["answer"]
    assert [(one["id"], one["verdict"]) for one in box.results("list")] == [(1, "accepted")]
    assert [event["intake"] for event in ledger(box) if event["kind"] == "try"] == [2]

    assert "not-tried" in box.run("status").stdout
    box.run("try", "a", expect=0)
    tried = box.one("list")
    assert tried["trial"]["outcome"] == "ran" and "not-tried" not in codes(tried)
    box.policy(trial={"prompts": [{"prompt": "Hi", "expect": "^Paris$"}]})
    assert "stays installed" in box.run("try", "a", expect=1).stdout
    assert codes(box.one("list"), "hold") == set() and served(box) == ["a"]

    box.run("trust", "deny", box.one("show", 2)["digest"], expect=0)
    assert "revoked" in box.run("try", 2, expect=1).stderr


@pytest.mark.slow
def test_a_rollback_that_needed_an_approval_keeps_the_newer_version_out(box, signer):
    first, second = release(signer, 1), release(signer, 2)
    for package in (first, second):
        box.run("import", package, expect=0)
    box.policy(max_model_size="1 kB")
    held = box.one("rollback", "acme/a", expect=1)
    box.run("approve", held["id"], "--reason", "the newer one is worse", expect=0)
    box.policy()
    assert codes(drop(box, second)[0], "hold") == {"withdrawn"}
    assert box.one("list")["digest"] == held["digest"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["deny", "revoke"])
def test_a_held_model_that_is_refused_since_is_not_offered_for_approval(box, signer, how):
    box.policy(max_model_size="1 kB")
    held = box.one("import", release(signer, 1), expect=1)
    assert "modelintake approve" in box.run("show", held["id"]).stdout
    box.run("trust", how, held["digest"] if how == "deny" else signer.name, expect=0)
    said = box.run("review", held["id"]).stdout
    assert "refused today" in said and "modelintake approve" not in said
    assert "retry 1" in box.run("status").stdout
    assert codes(box.one("retry", held["id"], expect=1), "refuse") == {"revoked"}


@pytest.mark.slow
def test_what_is_covered_and_when_it_came_stay_as_the_trust_changes(box, signer, tmp_path):
    def told(number):
        found = box.json("review", number, "--no-weights")
        return found["results"][0]["evidence"], found["covered"], found["uncovered"], found["brought_at"]

    package = signer.pack(tiny.gguf(tmp_path / "a.gguf"), tmp_path / "package")
    notice = tiny.write(package / "NOTICE.md", "Added on the way.")
    tiny.write(package / "SHA256SUMS", f"{sha256_of(notice)}  NOTICE.md\n")
    came = box.one("import", package, expect=0)["time"]
    signed = told(1)
    assert signed[:3] == ("signed", ["a.gguf"], ["NOTICE.md"]) and signed[3] >= came
    box.run("trust", "retire", signer.name, expect=0)
    assert told(1) == signed

    box.policy(require="pinned")
    folder = tiny.safetensors(tmp_path / "b")
    tiny.write(folder / "SHA256SUMS", f"{sha256_of(folder / 'model.safetensors')}  model.safetensors\n")
    digest = box.one("import", folder, expect=1)["digest"]
    held = told(2)
    assert held[:2] == ("checksum", ["model.safetensors"])
    box.run("trust", "pin", digest, expect=0)
    assert told(2) == held
    box.run("retry", 2, expect=0)
    box.run("trust", "unpin", digest, expect=0)
    evidence, covered, _, brought_at = told(2)
    assert (evidence, brought_at) == ("pinned", held[3]) and "config.json" in covered

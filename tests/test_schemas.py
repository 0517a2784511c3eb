"""The shipped JSON Schemas agree with the policy's loader and with what the commands print."""

import json
import shutil

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from fixtures import broken, tiny
from modelintake.core.errors import PolicyError
from modelintake.policy.load import parse_policy
from tests.manual import policies
from tests.support import PROJECT


def validator(name):
    schema = json.loads((PROJECT / "schemas" / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


POLICY, RESULTS = validator("policy"), validator("results")
EXAMPLES = [text for page in sorted((PROJECT / "docs").glob("*.md")) for text in policies(page)]
RIGHT = [
    "max_model_size: 1.5tb\nmin_free_space: 1_000\nmax_quarantine_size: 20 GiB",
    "drop: {settle: 0.5, patience: 2 Hours, folders: /srv/inbox, require: signed}",
    "approvals: 2\nusb: {serials: [0042, 4C53]}",
    "signers:\n  it-team:\nlicenses:\nruntimes:",
    "trial: {mode: off, prompts: {prompt: Two and two, expect: 4}}",
    f"allowed_templates: ['sha256:{'A' * 64}']",
    "runtimes: [{kind: ollama, url: 'localhost:45001'}, {kind: folder, dir: /srv/m, formats: gguf}]",
    "registries: [{url: 'registry.example:5000/team'}, {url: 'http://[::1]:45002', names: []}]",
]
WRONG = [
    "requier: signed",
    "require: trusted",
    "approvals: 10",
    "max_model_size: 2 parsecs",
    "min_free_space: -1",
    "drop: {settle: soon}",
    "drop: {folders: [inbox]}",
    "usb: {enabled: perhaps}",
    "formats: [onnx]",
    "allowed_templates: [abc]",
    "signers: {it-team: {name: acme}}",
    "signers: [it-team]",
    "trial: {prompts: [{prompt: Hello}]}",
    "runtimes: [{kind: vllm}]",
    "runtimes: [{url: 'http://127.0.0.1:45001'}]",
    "runtimes: [{kind: ollama, dir: /srv/m}]",
    "runtimes: [{kind: ollama, url: 'http://elsewhere.example:45001'}]",
    "registries: [{url: 'http://registry.example'}]",
]


def whole(text):
    return text if "version:" in text else f"version: 1\n{text}"


def as_an_editor_reads(text):
    return YAML(typ="safe", pure=True).load(text)


@pytest.mark.parametrize("name", ["default", "strict", "lab"])
def test_each_preset_is_valid(name):
    POLICY.validate(as_an_editor_reads((PROJECT / "policies" / f"{name}.yaml").read_text()))


@pytest.mark.parametrize("text", [*map(whole, RIGHT), *EXAMPLES], ids=lambda text: text[11:40])
def test_the_schema_and_the_loader_both_take_a_right_policy(text):
    parse_policy(text)
    POLICY.validate(as_an_editor_reads(text))


@pytest.mark.parametrize("text", [*map(whole, WRONG), "require: signed", "version: 2", ""])
def test_neither_takes_a_wrong_one(text):
    with pytest.raises(PolicyError):
        parse_policy(text)
    assert not POLICY.is_valid(as_an_editor_reads(text))


@pytest.mark.slow
def test_what_the_commands_print_is_valid(box, signer, stick, tmp_path):
    hook = tmp_path / "hook.json"
    box.policy(require="signed", on_verdict=["tee", str(hook)])
    signer.pack(tiny.gguf(tmp_path / "signed.gguf"), stick / "signed")
    tiny.safetensors(stick / "held", seed=1)
    broken.pickle(box.drop / "pytorch_model.bin")
    pack = ["pack", tmp_path / "signed.gguf", tmp_path / "again", "--key", signer.key]
    printed = [box.json(*pack), box.json("check", stick), box.json("import", stick)]
    printed += [box.json("run", "--once"), json.loads(hook.read_text())]
    for command in (
        "review held",
        "retry held",
        "approve held --reason checked",
        "alias held acme/held",
        "rename held kept",
        "show kept",
        "list --all",
        "list --signer it-team",
        "purge 3",
        "remove kept",
        "trust revoke it-team",
    ):
        printed.append(box.json(*command.split()))
    shutil.rmtree(stick)
    for document in (*printed, failed := box.json("import", stick, expect=2)):
        RESULTS.validate(document)
    assert all(document["results"] for document in printed) and failed["error"]
    verdicts = {result["verdict"] for document in printed for result in document["results"]}
    assert verdicts == {"accepted", "held", "quarantined"}

    sound = printed[0]["results"][0]
    assert set(sound) == set(RESULTS.schema["$defs"]["Result"]["required"])
    for wrong in (sound | {"verdict": "safe"}, sound | {"files": [{"path": "a"}]}, {"name": "a"}):
        assert not RESULTS.is_valid({"schema": 1, "results": [wrong]})
    assert RESULTS.is_valid({"schema": 1, "results": [sound | {"added_later": True}]})

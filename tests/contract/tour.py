"""A tour of every command and flag, which notes what a user's script could rely on.

Notes have the form {section: {subject: {fact}}}. A later release may add facts, and may lose none.
"""

import csv
import json
import os
import re
import shutil
from collections import defaultdict

from fixtures import broken, tiny
from tests.contract import journal
from tests.delivery import sticks

EVERY_KEY = """
version: 1
require: signed
approvals: false
formats: [gguf]
other_files: refuse
max_model_size: 20GB
min_free_space: 1 GiB
max_quarantine_size: 3 TB
licenses: {allow: [mit], deny: [other]}
architectures: {allow: [llama], deny: [bert]}
allowed_templates: [abababababababababababababababababababababababababababababababab]
signers: {it-team: {names: ["acme/*"], trust_updates: true}}
usb: {enabled: false, serials: ["4C53"], require: checksum}
drop: {folders: [/srv/inbox], settle: 30s, patience: 1h, require: none}
trial: {mode: required, timeout: 2m, prompts: [{prompt: "Capital?", expect: Paris, names: ["acme/*"]}]}
runtimes:
  - {kind: llama-server, dir: /srv/llama, url: "http://127.0.0.1:8080", names: ["acme/*"], formats: [gguf]}
  - {kind: hub-cache}
  - {kind: ollama, url: "http://127.0.0.1:11434"}
  - {kind: llama-cpp-python}
on_verdict: [logger, verdict]
"""
GROUPS = ("trust", "audit", "policy")
HEX = "ab" * 32


def leaves(value, path=""):
    """Each value in a document, with its path. Keys that are digests are data, and become `*`."""
    yield path, value
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{re.sub('^[0-9a-f]{64}$', '*', key)}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, f"{path}[]")


def fields(document):
    """Each field's path, and each path with its type where it has a value."""
    found = [(path, value) for path, value in leaves(document) if path]
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    return {path for path, _ in found} | {
        f"{path}:{kinds[type(value)]}" for path, value in found if value is not None
    }


class Tour:
    def __init__(self, box):
        self.box, self.place = box, box.root.parent
        self.notes = defaultdict(lambda: defaultdict(set))

    def run(self, line, expect=0, **options):
        """Run a command line, in the folder that holds the root. Gives its document, or else its output."""
        words = line.split()
        done = self.box.run(*words, cwd=self.place, expect=expect, **options)
        name = " ".join(words[: 2 if words[0] in GROUPS else 1]) if line[0] != "-" else "modelintake"
        if "Usage:" not in done.stderr:
            self.notes["flags"][name] |= {word for word in words if word[0] == "-"}
        step = f"{len(self.notes['outcomes']):02} {re.sub('[0-9a-f]{64}', 'HEX', line)}"
        outcome = self.notes["outcomes"][step]
        if expect is not None:
            outcome.add(f"exit {done.returncode}")
        if "--json" not in words:
            return done.stdout
        document = json.loads(done.stdout)
        self.notes["json"][name] |= fields(document)
        outcome.add(f"schema {document['schema']}")
        for result in document.get("results", ()):
            outcome.add(" ".join(str(result[key]) for key in ("id", "name", "verdict", "evidence")))
        return document

    def everything(self):
        for part in self.set_up, self.sign, self.take_in, self.serve, self.distrust, self.prove:
            part()
        return self.notes

    def set_up(self):
        for line in "--version", "--help", "-h":
            self.run(line)
        (self.box.root / "policy.yaml").unlink()
        for preset in "lab", "strict", "default":
            self.run(f"init --policy {preset} --json")
        tiny.write(self.place / "every.yaml", EVERY_KEY)
        tiny.write(self.place / "least.yaml", "version: 1\n")
        for name in "every", "least":
            policy = self.run(f"policy check {name}.yaml --json")["policy"]
            self.notes["policy"][name] = {
                f"{path}={json.dumps(value)}"
                for path, value in leaves(policy)
                if not isinstance(value, dict | list) or not value
            }
        for code in self.run("explain --json")["codes"]:
            self.notes["codes"][code["code"]].add(code["effect"])
        self.run("explain revoked --json")
        self.run("explain no-such-code --json", 2)
        self.rules = {"require": "pinned", "signers": {"it-team": {"trust_updates": True}}}
        self.box.policy(**self.rules)

    def sign(self):
        self.run("keygen it-team --no-passphrase --json")
        self.run("keygen other --json", env={**os.environ, "MODELINTAKE_PASSPHRASE": "two words"})
        self.run("trust add it-team it-team.pub --json")
        self.run("trust add x other.pub --subject x --identity x --issuer https://example.invalid --json", 2)
        tiny.gguf(self.place / "one/a.gguf")
        broken.remote_code(self.place / "two")
        pack = "pack --key it-team.key --name acme/a --json"
        self.run(f"{pack} one package-1 --serial 1 --split 200kB")
        self.run(f"{pack} two package-2 --serial 2 --strip-code")
        self.run(f"{pack} one nowhere --include *Q4*", 2)
        self.run(
            f"trust pack update --key it-team.key --serial 1 --add other other.pub --retire nobody "
            f"--revoke no-one --pin {HEX} --deny {'cd' * 32} --json"
        )

    def take_in(self):
        self.run("check package-1 --name acme/a --json")
        self.run("import package-1 --json")
        self.run("import package-2 --json")
        self.run("rollback acme/a --json")
        self.run("import update --json", 2)
        sticks.ollama_store(self.place / "ollama", seed=1, system="Be brief.")
        self.run("import ollama --json", 1)
        self.run("show 4 --json")
        held = tiny.gguf(self.place / "held.gguf", seed=2)
        self.run("import held.gguf --name acme/held --json", 1)
        self.run("retry 5 --name acme/renamed --json", 1)
        self.run("retry 5 --strip-code --json", 1)
        self.run("status --json")
        self.run(f"approve 5 --reason ticket --sha256 {HEX} --json", 1)
        self.run(f"approve 5 --reason ticket --sha256 {sticks.hub_hash(held)} --json")
        self.run("approve 4 --reason ticket --json")
        self.run("list --json")
        self.run("ask nothing hello --json", 2)

    def serve(self):
        hook = 'cat > "$0.json"; env | grep -E "^MODELINTAKE_(VERDICT|NAME)=" > "$0.env"'
        self.box.policy(**self.rules, on_verdict=["sh", "-c", hook, str(self.place / "hook")])
        broken.pickle(self.box.drop / "pickled/pytorch_model.bin")
        self.run("run --once --log text --json", 1)
        self.notes["hook"]["input"] = fields(json.loads((self.place / "hook.json").read_text()))
        self.notes["hook"]["environment"] = set((self.place / "hook.env").read_text().split())
        self.run("purge 6 --json")
        self.box.policy(**self.rules)
        self.box.start()
        self.run("reload --json")
        self.run("status --json")
        tiny.write(self.box.root / "policy.yaml", "version: 1\nrequire: singed\n")
        self.run("reload --json", 2)
        self.box.stop()
        for event in self.box.events():
            self.notes["log"][event["kind"]] |= fields(event)
        self.run("run --once --log auto", 78)
        self.box.policy(**self.rules)

    def distrust(self):
        self.run("trust apply update --dry-run --json")
        self.run("trust apply update --json")
        self.run(f"trust pin {'ef' * 32} --json")
        self.run(f"trust unpin {'ef' * 32} --json")
        self.run("trust retire other --json")
        tiny.write(self.place / "bad", f"{sticks.hub_hash(self.place / 'held.gguf')}  held.gguf\n")
        self.run("trust deny bad --dry-run --json")
        self.run("trust deny bad --json")
        self.run("trust revoke it-team --dry-run --json")
        self.run("trust revoke it-team --json")
        self.run("trust list --json")

    def prove(self):
        self.run("verify --json")
        self.run(f"verify --head 1:{HEX} --since yesterday --json", 1)
        self.run("doctor --json", None)  # what it finds depends on the machine
        for sample in self.run("metrics --json")["metrics"]:
            self.notes["metrics"][sample["name"]].add(json.dumps(sample["labels"], sort_keys=True))
        self.run("audit export before --json")
        self.run("remove tiny --json")
        self.run("list --all --json")
        self.run("audit export audit --json")
        self.run("audit verify audit --json")
        self.run(f"audit verify audit --key {self.box.root.name}/audit.pub --head 1:{HEX} --json", 1)
        export, audit = self.notes["export"], self.place / "audit"
        export["files"] = set(os.listdir(audit))
        export["bom.cdx.json"] = fields(json.loads((self.place / "before/bom.cdx.json").read_text()))
        columns = next(csv.reader((audit / "ledger.csv").read_text("utf-8-sig").splitlines()))
        export["ledger.csv"] = set(columns)
        for line in map(json.loads, (audit / "ledger.jsonl").read_text().splitlines()):
            export[f"event {line['event']['kind']}"] |= fields(line)

    def with_a_journal(self):
        """What reaches the journal's socket, from one delivery of each verdict."""
        signer = self.place / "it-team"
        self.box.run("keygen", signer, "--no-passphrase", expect=0)
        self.box.run("trust", "add", "it-team", f"{signer}.pub", expect=0)
        model = tiny.gguf(self.place / "a.gguf")
        self.box.run("pack", model, self.box.drop / "a", "--key", f"{signer}.key", expect=0)
        self.box.run("trust", "pack", self.place / "update", "--key", f"{signer}.key", "--pin", HEX, expect=0)
        shutil.move(self.place / "update", self.box.drop)
        tiny.gguf(self.box.drop / "held.gguf", seed=1)
        broken.pickle(self.box.drop / "pickled/pytorch_model.bin")
        self.box.policy(require="signed")
        with journal.private() as (prefix, entries):
            self.box.run("run", "--once", "--log", "journal", prefix=prefix, expect=1)
        for entry in entries:
            self.notes["journal"][entry["MODELINTAKE_KIND"]] |= set(entry)
        return self.notes

    def with_a_loader(self):
        """What only a trial and `ask` report."""
        self.box.policy(trial={"mode": "required"})
        tiny.safetensors(self.place / "tiny")
        self.notes["loader"]["import"] = fields(self.box.json("import", self.place / "tiny", expect=0))
        self.notes["loader"]["ask"] = fields(self.box.json("ask", "tiny", "hello", expect=0))
        return self.notes


def units(project):
    """The names of the files that tell systemd and udev what to do."""
    return {"units": {"systemd": {path.name for path in (project / "systemd").iterdir() if path.is_file()}}}

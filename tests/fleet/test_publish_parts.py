"""A registry's URL, a token login, a publish that is overtaken or cut short, and the Go template."""

import base64
import json
import os
import shlex
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from fixtures import tiny
from fixtures.registry import PASSWORD, USER, Registry
from modelintake.core.errors import PolicyError
from modelintake.core.results import no_progress
from modelintake.packing.keypair import box_key
from modelintake.policy.load import parse_policy
from modelintake.publishing import go_template
from modelintake.publishing.publish import publish
from modelintake.publishing.transport import Transport
from modelintake.system.root import Root
from tests.support import missing


def url_of(text):
    return parse_policy(f"version: 1\nregistries: [{{url: {json.dumps(text)}}}]").registries[0].url


def test_a_registrys_url():
    assert url_of("Registry.Example:5000/v2/") == "https://registry.example:5000"
    assert url_of("https://registry.example/Project") == "https://registry.example/project"
    assert url_of("http://localhost:5000") == "http://127.0.0.1:5000"
    for wrong in (
        "http://registry.example",
        "https://a:b@x.example",
        "ftp://x",
        "https://x/../y",
        "https://x:y",
    ):
        with pytest.raises(PolicyError, match="line 2"):
            url_of(wrong)


def test_a_template_that_go_cannot_follow_gets_none():
    plain = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}[assistant]"
    assert '{{ "</s>[assistant]" }}' in go_template.from_jinja(plain, "</s>")
    assert go_template.from_jinja(plain.replace("m.role", "loop.index"), "</s>") is None
    assert go_template.from_jinja("{{ raise_exception('no') }}", "") is None


def in_process(box, progress=no_progress):
    root = Root.at(box.root)
    return publish(root, box_key(root), (), progress)


@pytest.fixture
def installed(box, registry, tmp_path):
    box.policy(registries=[registry.rules | {"forms": ["modelpack"]}])
    return box.one("import", tiny.gguf(tmp_path / "tiny.gguf"), expect=0)


@pytest.mark.real
def test_a_model_that_is_removed_during_its_upload_never_shows(box, registry, installed):
    removed = []

    def progress(step, name, done, total):
        if done and not removed:
            removed.append(box.run("remove", "tiny", expect=1))

    outcome = in_process(box, progress)
    assert "did not finish" in removed[0].stdout
    assert not (outcome.pushed or outcome.problems or registry.tags("tiny"))
    assert not registry.has_blob("tiny", installed["files"][0]["sha256"])


@pytest.mark.real
def test_a_run_that_dies_after_any_write_is_finished_by_the_next(box, registry, installed, monkeypatch):
    request = Transport.request

    def dying(self, method, *arguments, **options):
        reply = request(self, method, *arguments, **options)
        if method in ("PUT", "DELETE"):
            raise KeyboardInterrupt
        return reply

    def runs_needed():
        for count in range(1, 30):
            try:
                assert not in_process(box).problems
                return count
            except KeyboardInterrupt:
                continue
        pytest.fail("it makes no progress")

    monkeypatch.setattr(Transport, "request", dying)
    assert runs_needed() > 5
    registry.cosign_verify("tiny:latest", box.root / "audit.pub")
    box.run("remove", "tiny", expect=1)
    assert runs_needed() > 5
    assert not list(registry.storage.rglob("_layers/sha256/*/link")) and not registry.tags("tiny")


@pytest.mark.real
def test_it_needs_to_write_only_its_record(box, registry, installed):
    box.policy(registries=[registry.rules])
    (record := box.state / "published").mkdir()
    top, own = shlex.quote(str(box.root)), shlex.quote(str(record))
    mounts = f"mount --bind {own} {own}; mount --rbind {top} {top}; mount -o remount,bind,ro {top}"
    script = f'set -e; {mounts}; exec "$@"'
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing("root, for a mount namespace,")
    pushed = box.json("publish", prefix=["unshare", "--mount", "sh", "-c", script, "-"], expect=0)["pushed"]
    assert [one["reference"] for one in pushed] == [
        "library/tiny:latest-ollama",
        "tiny:latest",
        "tiny:latest-ollama",
    ]


@pytest.mark.real
def test_with_a_lost_trust_store_it_only_deletes(box, signer, registry, installed, tmp_path):
    assert in_process(box).pushed
    box.run("import", tiny.gguf(tmp_path / "other/other.gguf", seed=1), expect=0)
    (box.root / "trust/trust.json").unlink()
    box.run("remove", "tiny", expect=1)
    outcome = in_process(box)
    assert outcome.removed and not outcome.pushed and outcome.problems[0].subject == "the trust store"


@contextmanager
def token_service(registry):
    """Signs what Distribution's token login checks, for the one user."""
    key = serialization.load_pem_private_key((registry.home / "tls.pem").read_bytes(), None)
    chain = x509.load_pem_x509_certificate(registry.ca.read_bytes()).public_bytes(serialization.Encoding.DER)

    def encoded(part):
        return base64.urlsafe_b64encode(
            part if isinstance(part, bytes) else json.dumps(part).encode()
        ).rstrip(b"=")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            scopes = [scope.split(":") for scope in parse_qs(urlsplit(self.path).query).get("scope", ())]
            access = [{"type": kind, "name": name, "actions": can.split(",")} for kind, name, can in scopes]
            claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
            signed = (
                encoded({"alg": "ES256", "x5c": [base64.b64encode(chain).decode()]}) + b"." + encoded(claims)
            )
            numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
            token = signed + b"." + encoded(b"".join(number.to_bytes(32) for number in numbers))
            known = (
                self.headers["Authorization"]
                == f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
            )
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"token": token.decode()} if known else {}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


@pytest.mark.real
def test_a_token_login(box, tmp_path):
    registry = Registry(tmp_path / "registry", secure=True)
    box.run("import", tiny.gguf(tmp_path / "tiny.gguf"), expect=0)
    with token_service(registry) as realm:
        token = {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": str(registry.ca)}
        registry.settings["auth"] = {"token": token}
        with registry:
            box.policy(registries=[registry.rules])
            assert "is not https" in in_process(box).problems[0].message  # the password would go in the clear
        del registry.settings["http"]["tls"]
        registry.rules["url"] = registry.url = f"http://{registry.host}"
        with registry:
            box.policy(registries=[registry.rules])
            assert len(box.json("publish", expect=0)["pushed"]) == 3
            box.run("remove", "tiny", expect=1)
            assert len(box.json("publish", expect=0)["removed"]) == 3

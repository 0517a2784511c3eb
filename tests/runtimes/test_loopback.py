"""Faults that a real runtime cannot be made to show, played by a server of the test's own."""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modelintake.core import limits
from modelintake.runtimes.loopback import Server
from modelintake.runtimes.protocol import NotNow


@contextmanager
def pretending(answer):
    """`answer` gets a request's path and gives the raw reply. Yields the URL, and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked.append(self.path)
            with suppress(OSError):
                self.wfile.write(answer(self.path))

        do_GET = do_HEAD = do_POST = do_DELETE = handle_any

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def ok(body):
    return b"HTTP/1.0 200 OK\r\n\r\n" + body


def ollama_whose_create_gives(reply):
    return pretending(lambda path: reply if path == "/api/create" else ok(b'{"models": [], "version": "1"}'))


@pytest.mark.parametrize("url", ["http://192.0.2.1:80", "http://example.invalid", "https://127.0.0.1:1"])
def test_no_connection_is_made_to_anything_but_plain_loopback(url, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: pytest.fail("it connected"))
    with pytest.raises(NotNow, match="not a plain HTTP address on this machine"):
        Server(url).call("GET", "/")


def test_no_proxy_is_used_and_no_redirect_followed(monkeypatch):
    with pretending(lambda _: ok(b"{}")) as (other, other_asked):
        monkeypatch.setenv("http_proxy", other)
        redirect = f"HTTP/1.0 307 Moved\r\nLocation: {other}/\r\n\r\n".encode()
        with pretending(lambda _: redirect) as (url, _), pytest.raises(NotNow, match="HTTP 307"):
            Server(url).json("GET", "/", dict)
    assert not other_asked


@pytest.mark.parametrize(
    "reply", [b"", b"SSH-2.0-\x1b[2J\r\n", ok(b"<html>"), ok(b"[" * 900), ok(b" " * 2000)]
)
def test_another_program_on_the_port_leaves_the_model_pending(depot, monkeypatch, reply):
    monkeypatch.setattr(limits, "RUNTIME_REPLY_BYTES", 1000)
    depot.gguf()
    with pretending(lambda _: reply) as (url, _):
        depot.serve({"kind": "ollama", "url": url})
        assert depot.reconcile()
    assert depot.said("ollama").startswith("registration-pending") and depot.said("ollama").isprintable()


def test_a_server_that_hangs_costs_one_wait_for_all_models(depot, monkeypatch):
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 0.3)
    depot.gguf("one"), depot.gguf("two")
    over = threading.Event()
    with pretending(lambda _: over.wait() and b"") as (url, asked):
        depot.serve({"kind": "ollama", "url": url})
        assert depot.reconcile()
        over.set()
    assert len(asked) <= 1
    assert "gave no answer" in depot.said("ollama", "two")


def test_a_full_disk_in_ollama_is_not_the_models_fault(depot):
    depot.gguf()
    with ollama_whose_create_gives(ok(b'{"error": "write: no space left on device"}\n')) as (url, _):
        depot.serve({"kind": "ollama", "url": url})
        assert depot.reconcile()
    assert "could not store the model" in depot.said("ollama")


def test_a_model_that_kills_ollama_twice_is_not_offered_again(depot):
    depot.gguf()
    with ollama_whose_create_gives(b"") as (url, asked):
        depot.serve({"kind": "ollama", "url": url})
        assert [depot.reconcile() for _ in range(4)] == [True, True, False, False]
    assert asked.count("/api/create") == 2
    assert depot.row("ollama").state == "unsupported"

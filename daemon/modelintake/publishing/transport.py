"""Requests to one registry, with its login. No proxy is used and no redirect is followed."""

import base64
import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from typing import NamedTuple
from urllib.parse import SplitResult, urlencode, urljoin, urlsplit

import msgspec
from msgspec import Struct

from modelintake.core import limits
from modelintake.core.text import printable, shorten
from modelintake.publishing.access import Access, RegistryError, Unreachable
from modelintake.system import pulse

AGAIN = "then run `modelintake publish` again."


class Body(NamedTuple):
    size: int
    chunks: Callable[[], Iterable[bytes]]  # may be called more than once


class RegistryReply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes


class _Grant(Struct):
    token: str = ""
    access_token: str = ""


class Transport:
    def __init__(self, url: str, access: Access) -> None:
        self._home, self._access = urlsplit(url), access
        self._authorization: str | None = None

    def request(
        self, method: str, address: str, body: Body | None = None, headers: Mapping[str, str] | None = None
    ) -> RegistryReply:
        """`address` is a path, or a URL that the registry gave. Raises RegistryError."""
        place = self._resolve(address)
        if place[:2] != self._home[:2]:
            return self._send(method, place, body, {**(headers or {})})
        reply = self._send(method, place, body, {**(headers or {}), **self._logged_in()})
        if reply.status == 401:
            self._log_in(reply.headers.get("WWW-Authenticate", ""))
            reply = self._send(method, place, body, {**(headers or {}), **self._logged_in()})
        return reply

    def _logged_in(self) -> dict[str, str]:
        return {"Authorization": self._authorization} if self._authorization else {}

    def _resolve(self, address: str) -> SplitResult:
        home = self._home
        with suppress(ValueError):
            place = urlsplit(urljoin(home.geturl(), address))
            if place.netloc == home.netloc:  # behind a proxy, a registry may not know that it has TLS
                return place._replace(scheme=home.scheme)
            stays_local = home.scheme == place.scheme == "http" and place.hostname == home.hostname
            if place.hostname and place.port != 0 and (place.scheme == "https" or stays_local):
                return place
        raise Unreachable(
            f"It points to {printable(shorten(address.partition('?')[0]))}, which is not https://.",
            "Correct the registry's external URL in its own settings.",
        )

    def _log_in(self, challenge: str) -> None:
        login = self._access.login
        basic = f"Basic {base64.b64encode(login).decode()}" if login else None
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic
            return
        asked = {key.lower(): value for key, value in re.findall(r'(\w+)="([^"]*)"', challenge)}
        query = [
            ("service", asked.get("service", "")),
            *(("scope", s) for s in asked.get("scope", "").split()),
        ]
        realm = self._resolve(asked.get("realm", "/"))
        realm = realm._replace(query="&".join(filter(None, (realm.query, urlencode(query)))))
        reply = self._send("GET", realm, None, {"Authorization": basic} if basic else {})
        self._authorization = None
        if reply.status >= 500:
            raise Unreachable(f"Its login service answers HTTP {reply.status}.", f"See its log, {AGAIN}")
        with suppress(ValueError, RecursionError):
            grant = msgspec.json.decode(reply.body, type=_Grant)
            if re.fullmatch(r"[!-~]+", token := grant.token or grant.access_token):
                self._authorization = f"Bearer {token}"

    def _send(
        self, method: str, place: SplitResult, body: Body | None, headers: dict[str, str]
    ) -> RegistryReply:
        pulse.beat()
        try:
            with closing(self._connect(place)) as connection:
                return _exchange(connection, method, place, body, headers)
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(
                f"The certificate of {place.hostname} is not trusted: {error.verify_message.rstrip('.')}.",
                "Give its CA's file as `ca` under `registries` in the policy, and check this box's clock.",
            ) from error
        except (OSError, HTTPException, ValueError) as error:
            why = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise Unreachable(
                f"There is no answer from {place.netloc}: {printable(shorten(why))}.",
                f"Check that it runs and that its URL is right, {AGAIN}",
            ) from error

    def _connect(self, place: SplitResult) -> HTTPConnection:
        host, seconds = place.hostname or "", limits.REGISTRY_SECONDS
        if place.scheme == "https":
            return HTTPSConnection(host, place.port or 443, timeout=seconds, context=self._access.tls)
        return HTTPConnection(host, place.port or 80, timeout=seconds)


def _exchange(
    connection: HTTPConnection, method: str, place: SplitResult, body: Body | None, headers: dict[str, str]
) -> RegistryReply:
    connection.putrequest(method, place.path + f"?{place.query}" * bool(place.query))
    if body or method == "POST":
        headers["Content-Length"] = str(body.size if body else 0)
    for name, value in {"User-Agent": "modelintake", **headers}.items():
        connection.putheader(name, value)
    connection.endheaders()
    if body:
        # A registry that turns an upload down hangs up, and may have said why.
        with suppress(ConnectionError, ssl.SSLEOFError):
            for chunk in body.chunks():
                connection.send(chunk)
        connection.sock.settimeout(limits.REGISTRY_SECONDS + body.size / limits.SLOWEST_DISK_BYTES)
    response = connection.getresponse()
    data = response.read(limits.MANIFEST_BYTES + 1)
    if len(data) > limits.MANIFEST_BYTES:
        raise RegistryError("Its answer is too large to be a registry's.", "Check its URL in the policy.")
    return RegistryReply(response.status, response.headers, data)

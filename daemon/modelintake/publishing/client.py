"""The calls of the OCI distribution API that publishing needs. Each raises RegistryError."""

import hashlib
import re
from contextlib import suppress
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from modelintake.core import limits, oci
from modelintake.core.text import printable, shorten
from modelintake.publishing.access import Access, RegistryError, Unreachable
from modelintake.publishing.transport import AGAIN, Body, RegistryReply, Transport

_ACCEPT = {"Accept": ", ".join((oci.MANIFEST, oci.INDEX, oci.DOCKER_MANIFEST, oci.DOCKER_INDEX))}
_FULL = re.compile(rb'no space left|quota|"Err":\s*(?:28|122)\b', re.IGNORECASE)  # ENOSPC and EDQUOT
_DIGEST = re.compile(r"[a-z0-9]+:[0-9a-f]+")


class _TagList(Struct):
    tags: list[str] | None = None


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class RegistryClient:
    def __init__(self, url: str, access: Access) -> None:
        self._transport, self._has_login = Transport(url, access), bool(access.login)

    def ping(self) -> None:
        reply = self._transport.request("GET", "/v2/")
        if reply.status != 200:
            error = self._refusal(reply, "say that it is an OCI registry")
            raise Unreachable(error.cause, error.fix)

    def manifest(self, repository: str, reference: str) -> bytes | None:
        address = f"/v2/{repository}/manifests/{quote(reference, safe=':')}"
        reply = self._transport.request("GET", address, headers=_ACCEPT)
        self._expect(reply, f"show {repository}:{reference}", 200, 404)
        return reply.body if reply.status == 200 else None

    def put_manifest(self, repository: str, tag: str, media_type: str, data: bytes) -> None:
        address, body = f"/v2/{repository}/manifests/{tag}", Body(len(data), lambda: [data])
        reply = self._transport.request("PUT", address, body, {"Content-Type": media_type})
        self._expect(reply, f"take the manifest of {repository}:{tag}", 201)
        if self.manifest(repository, tag) != data:
            cause = f"It took {repository}:{tag}, and gives back something else."
            raise RegistryError(cause, f"See its log, {AGAIN}")

    def has_blob(self, repository: str, digest: str) -> bool:
        reply = self._transport.request("HEAD", f"/v2/{repository}/blobs/{digest}")
        # One that keeps its blobs in an object store sends the client there.
        self._expect(reply, f"look for a blob in {repository}", 200, 302, 307, 404)
        return reply.status != 404

    def put_blob(self, repository: str, digest: str, body: Body, also_in: str | None) -> None:
        """`also_in` is a repository that has the blob, so that the registry need not be sent it."""
        start, what = f"/v2/{repository}/blobs/uploads/", f"take a blob for {repository}"
        mount = f"?{urlencode({'mount': digest, 'from': also_in})}" if also_in else ""
        reply = self._transport.request("POST", start + mount)
        if mount and reply.status == 201:
            return
        if mount and reply.status != 202:
            reply = self._transport.request("POST", start)
        self._expect(reply, what, 202)
        place = reply.headers.get("Location", start)
        address = f"{place}{'&' if '?' in place else '?'}{urlencode({'digest': digest})}"
        try:
            reply = self._transport.request(
                "PUT", address, body, {"Content-Type": "application/octet-stream"}
            )
            self._expect(reply, what, 201)
        except RegistryError:
            with suppress(RegistryError):  # half an upload takes room there
                self._transport.request("DELETE", place)
            raise

    def delete_manifest(self, repository: str, digest: str) -> None:
        if self.manifest(repository, digest) is not None:
            self._delete(f"/v2/{repository}/manifests/{digest}", f"delete a manifest of {repository}")
            self._require_gone(self.manifest(repository, digest) is None, repository, digest)

    def delete_blob(self, repository: str, digest: str) -> None:
        if self.has_blob(repository, digest):
            self._delete(f"/v2/{repository}/blobs/{digest}", f"delete a blob of {repository}")
            self._require_gone(not self.has_blob(repository, digest), repository, digest)

    def blobs_in_use(self, repository: str) -> set[str]:
        """Of every manifest that a tag leads to. The API lists no others."""
        waiting, seen, used = self._tags(repository), set[str](), set[str]()
        while waiting:
            if (reference := waiting.pop()) in seen:
                continue
            seen.add(reference)
            self._require_few(len(seen), repository)
            if (data := self.manifest(repository, reference)) is None:
                continue
            try:
                manifest = msgspec.json.decode(data, type=oci.OciManifest)
            except (ValueError, RecursionError):
                manifest = oci.OciManifest(0)
            if manifest.schema_version != 2:
                cause = (
                    f"{repository}:{printable(shorten(reference))} cannot be read, so no blob was deleted."
                )
                raise RegistryError(cause, f"Delete or repair that manifest, {AGAIN}")
            used.update(blob.digest for blob in manifest.blobs)
            waiting += [inner.digest for inner in manifest.manifests or () if _DIGEST.fullmatch(inner.digest)]
        return used

    def _tags(self, repository: str) -> list[str]:
        tags: list[str] = []
        address, what = f"/v2/{repository}/tags/list", f"list the tags of {repository}"
        while True:
            reply = self._transport.request("GET", address)
            self._expect(reply, what, 200, *(() if tags else (404,)))
            try:
                page = msgspec.json.decode(reply.body, type=_TagList).tags if reply.status == 200 else None
            except (ValueError, RecursionError):
                raise self._refusal(reply, what) from None
            tags += page or ()
            self._require_few(len(tags), repository)
            following = re.search(r'<([^>]+)>;\s*rel="?next', reply.headers.get("Link", ""))
            if not (page and following):
                return tags
            address = following[1]

    def _delete(self, address: str, what: str) -> None:
        reply = self._transport.request("DELETE", address)
        if reply.status == 405 or b"UNSUPPORTED" in reply.body:
            raise RegistryError(
                f"It refuses to {what} (HTTP {reply.status}), so that can still be pulled.",
                "Allow deletion there (`storage.delete.enabled` in Distribution) or delete it with the "
                f"registry's own tools, {AGAIN}",
            )
        self._expect(reply, what, 200, 202, 204, 404)

    def _expect(self, reply: RegistryReply, what: str, *statuses: int) -> None:
        if reply.status not in statuses:
            raise self._refusal(reply, what)

    def _refusal(self, reply: RegistryReply, what: str) -> RegistryError:
        said = printable(shorten(" ".join(reply.body[: limits.KIB].decode(errors="replace").split()), 300))
        answer = f"HTTP {reply.status} {said}".strip()
        if reply.status == 507 or _FULL.search(reply.body):
            return RegistryError(f"It has no room to {what} ({answer}).", f"Make room there, {AGAIN}")
        if reply.status in (401, 403) and not self._has_login:
            fix = "Give a file with USER:PASSWORD as `credentials` under `registries` in the policy."
            return RegistryError(f"It wants a login (HTTP {reply.status}).", fix)
        if reply.status in (401, 403):
            fix = f"Check the user, the password and that user's rights, {AGAIN}"
            return RegistryError(f"With this login it will not {what} ({answer}).", fix)
        if b"DIGEST_INVALID" in reply.body:
            cause = f"It did not {what}, because what it received does not have the recorded hash."
            return RegistryError(cause, "Run `modelintake verify`.")
        return RegistryError(f"It did not {what} ({answer}).", f"See its log, {AGAIN}")

    @staticmethod
    def _require_gone(is_gone: bool, repository: str, digest: str) -> None:
        if not is_gone:
            cause = f"It agreed to delete {repository}@{digest}, and still serves it."
            raise RegistryError(cause, f"Run its garbage collection, {AGAIN}")

    @staticmethod
    def _require_few(count: int, repository: str) -> None:
        if count > limits.REGISTRY_MANIFESTS:
            cause = f"{repository} has over {limits.REGISTRY_MANIFESTS:,} manifests, so no blob was deleted."
            raise RegistryError(cause, f"Delete some of them, {AGAIN}")

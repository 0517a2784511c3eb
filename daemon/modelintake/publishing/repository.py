"""Pushing to and deleting from one repository, with the record always ahead of the registry."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from modelintake.core.results import Progress
from modelintake.publishing.access import RegistryError
from modelintake.publishing.artifacts import Artifact, Layer
from modelintake.publishing.client import RegistryClient, digest_of
from modelintake.publishing.transport import AGAIN, Body
from modelintake.store import published
from modelintake.store.published import Pushed, Repository
from modelintake.system.root import Root


class RemoteRepository:
    """Each method raises RegistryError, and can be called again after any fault."""

    def __init__(self, root: Root, client: RegistryClient, record: Repository, progress: Progress) -> None:
        self._root, self._client, self.record, self._progress = root, client, record, progress

    def is_whole(self, entry: Pushed) -> bool:
        """Whether the registry still serves this entry, with all its blobs."""
        name = self.record.name
        there = self._client.manifest(name, entry.tag) if entry.done else None
        return (
            there is not None
            and digest_of(there) == entry.manifest
            and all(self._client.has_blob(name, blob) for blob in entry.blobs)
        )

    def push(
        self, entry: Pushed, made: Artifact, elsewhere: Mapping[str, str], check: Callable[[], None]
    ) -> bool:
        """Says whether anything was sent. `elsewhere` has, by blob, another repository that holds it.

        `check` is called last before the model can be pulled.
        """
        client, record = self._client, self.record
        there = self._require_ours(entry, made)
        if there is not None and not self._is_ours(there, entry):
            return False  # others have signed too, and ours is among theirs
        layers = {layer.descriptor.digest: layer for layer in made.layers}
        missing = {digest: one for digest, one in layers.items() if not client.has_blob(record.name, digest)}
        record.pushed = [*(old for old in record.pushed if old.manifest != entry.manifest), entry]
        record.uploaded = sorted({*record.uploaded, *missing})
        self.save()
        for digest, body in self._counted(entry.name, missing):
            client.put_blob(record.name, digest, body, elsewhere.get(digest))
        if there != made.manifest:
            check()
            self._require_ours(entry, made)  # an upload may take hours
            client.put_manifest(record.name, entry.tag, made.media_type, made.manifest)
        entry.done = True
        self.save()
        return bool(missing) or there != made.manifest

    def withdraw(self, stale: list[Pushed], spare: Collection[str]) -> list[str]:
        """Delete these manifests, and each blob of ours that nothing uses and that is not in `spare`.

        Gives the blobs of these manifests that stay although none of ours needs them.
        """
        client, record = self._client, self.record
        kept = [entry for entry in record.pushed if entry not in stale]
        needed = {*spare, *(blob for entry in kept for blob in entry.blobs)}
        unneeded = set(record.uploaded) - needed
        if not stale and not unneeded:
            return []
        try:
            for entry in sorted(stale, key=lambda entry: entry.is_signature):
                client.delete_manifest(record.name, entry.manifest)
            doomed = unneeded - client.blobs_in_use(record.name) if unneeded else set()
            for blob in sorted(doomed):
                client.delete_blob(record.name, blob)
                record.uploaded.remove(blob)
            left = (
                {blob for entry in stale if not entry.is_signature for blob in entry.blobs} - needed - doomed
            )
            staying = [blob for blob in sorted(left) if client.has_blob(record.name, blob)]
            record.pushed, record.cause, record.fix = kept, None, None
        except RegistryError as error:
            record.cause, record.fix = error.cause, error.fix
            raise
        finally:
            self.save()
        return staying

    def save(self) -> None:
        published.save(self._root, self.record)

    def _is_ours(self, manifest: bytes, entry: Pushed) -> bool:
        return digest_of(manifest) in {entry.manifest, *(old.manifest for old in self.record.pushed)}

    def _require_ours(self, entry: Pushed, made: Artifact) -> bytes | None:
        """What the tag has now. Our manifests name the box's key, so an equal one is ours."""
        there = self._client.manifest(self.record.name, entry.tag)
        if there is None or self._is_ours(there, entry):
            return there
        if entry.is_signature and _signatures(made.manifest) <= _signatures(there):
            return there
        raise RegistryError(
            f"{self.record.name}:{entry.tag} holds something that this box has no record of pushing, and "
            "was left alone.",
            f"Delete it there, or give the model another name with `modelintake rename OLD NEW`, {AGAIN}",
        )

    def _counted(self, name: str, layers: Mapping[str, Layer]) -> Iterator[tuple[str, Body]]:
        total, start = sum(layer.body.size for layer in layers.values()), 0

        def counting(body: Body, done: int) -> Body:
            def chunks() -> Iterator[bytes]:
                sent = done
                for chunk in body.chunks():
                    yield chunk
                    sent += len(chunk)
                    self._progress("Publishing", name, sent, total)

            return Body(body.size, chunks)

        for digest, layer in layers.items():
            yield digest, counting(layer.body, start)
            start += layer.body.size


def _signatures(manifest: bytes) -> set[bytes]:
    return set(re.findall(rb'cosign/signature":\s*"([^"]+)"', manifest))

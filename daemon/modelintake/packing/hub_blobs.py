"""A repository's downloaded files, kept under the Hub's hash of each, so that no byte is fetched twice."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from modelintake.core import limits
from modelintake.core.digests import GIT_HASHES, Checksum
from modelintake.packing.hub_calls import Remark, client, patiently
from modelintake.system.files import remove_tree, sha256_of

_LARGEST_BY_HTTP = 50 * 1000**3  # the Hub serves larger files only through Xet


class Downloads:
    def __init__(self, folder: Path, repo: str, commit: str, remark: Remark) -> None:
        self._folder, self._repo, self._commit, self._remark = folder, repo, commit, remark
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, file: Checksum) -> Path:
        return self._folder / file.digest

    def got(self, file: Checksum) -> int:
        """The bytes of it that are here."""
        with suppress(FileNotFoundError):
            return self.path(file).stat().st_size
        return 0

    def keep_only(self, digests: Collection[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in digests:
                remove_tree(path)

    def fetch(
        self, file: Checksum, pieces: Sequence[Path], advance: Callable[[int], None]
    ) -> tuple[str, bool]:
        """Complete a file. Gives its SHA-256, and whether it matches the Hub's hash.

        `pieces` are said to hold its bytes already. `advance` is told how many bytes of it are here.
        """
        if pieces and not self.got(file):
            with suppress(OSError), self.path(file).open("wb") as blob:
                for piece in pieces:
                    with piece.open("rb") as stream:
                        shutil.copyfileobj(stream, blob, limits.MIB)
        while True:
            is_fresh = not self.got(file)
            patiently(
                f"hf:{self._repo}", lambda: self._rest(file, advance), self._remark, lambda: self.got(file)
            )
            sha256 = sha256_of(self.path(file))
            matches = file.digest == (sha256 if file.algorithm == "sha256" else self._blob_id(file))
            if matches or is_fresh:
                return sha256, matches
            self.path(file).unlink()  # what was here already may be the damaged part

    def _blob_id(self, file: Checksum) -> str:
        state = hashlib.new(GIT_HASHES[file.algorithm], b"blob %d\0" % self.got(file), usedforsecurity=False)
        with self.path(file).open("rb") as blob:
            return hashlib.file_digest(blob, lambda: state).hexdigest()

    def _rest(self, file: Checksum, advance: Callable[[int], None]) -> None:
        """One request, for the bytes that are lacking."""
        hub, size, start = client(), file.size or 0, self.got(file)
        self.path(file).touch()
        if start >= size:
            return
        if size > _LARGEST_BY_HTTP:
            scratch = self._folder / "xet"
            fetched = hub.hf_hub_download(self._repo, file.name, revision=self._commit, local_dir=scratch)
            os.replace(fetched, self.path(file))
            return
        headers = hub.utils.build_hf_headers(library_name="modelintake") | {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        url = hub.hf_hub_url(self._repo, file.name, revision=self._commit)
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        # The client sends the token to the Hub alone, and not to the host that it is redirected to.
        with hub.get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
            if response.status_code >= 400:
                response.read()
                hub.utils.hf_raise_for_status(response)
            goes_on = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
            with self.path(file).open("ab" if goes_on else "wb") as blob:
                for chunk in response.iter_bytes():
                    blob.write(chunk[: size + 1 - blob.tell()])
                    advance(blob.tell())
                    if blob.tell() > size:  # it cannot match, and must not fill the disk
                        return
        if self.got(file) < size:
            raise ConnectionError(f"the connection closed after {self.got(file):,} of {size:,} bytes")

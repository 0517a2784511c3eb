"""`hf:org/name[@revision]`: the one place where modelintake uses the network, and only on a workstation."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from modelintake.core import limits, names, text
from modelintake.core.digests import Checksum, entry
from modelintake.core.errors import Failure, Refusal, UsageError
from modelintake.packing import target
from modelintake.packing.choice import choose
from modelintake.packing.pack import Origin
from modelintake.provenance.staged import normal
from modelintake.system.files import remove_tree

PREFIX = "hf:"

_ADDRESS = re.compile(r"hf:(?://)?(?P<repo>(?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@(?P<revision>\S+))?", re.ASCII)
_GATED = "If the model is gated, accept its terms on its page and run `hf auth login`."


@contextmanager
def download(address: str, include: Sequence[str], out: Path) -> Iterator[Origin]:
    """The files are deleted afterwards, unless something failed and a second try can use them."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise UsageError(
            f"'{text.printable(address)}' is not of the form hf:org/name or hf:org/name@revision."
        )
    try:
        import huggingface_hub as hub
    except ImportError:
        raise UsageError(
            "Packing from the Hub needs the `hub` extra: pip install 'modelintake[hub]'. Or download the "
            "model with `hf download ORG/NAME --local-dir DIR`, and pack that folder."
        ) from None
    with _explaining(address, hub):
        about = hub.model_info(found["repo"], revision=found["revision"])
        repo, commit = str(about.id), str(about.sha)
        listed = _listing(hub.list_repo_tree(repo, recursive=True, revision=commit))
    paths, variant = choose(listed, include)
    sizes = [listed[path].size or 0 for path in paths]
    target.require_room(out, sizes, target.NO_ROOM)

    mark = hashlib.sha256(repr((repo, commit, paths)).encode()).hexdigest()[:16]
    place = Path(hub.constants.HF_HOME) / "modelintake" / mark
    namespace, _, model = repo.rpartition("/")
    folder = place / names.make(model)
    lacking = (size for path, size in zip(paths, sizes, strict=True) if not (folder / path).exists())
    target.require_room(place, lacking, "Free some room, or set HF_HOME to a larger disk.")
    with _explaining(address, hub):
        for path in paths:
            hub.hf_hub_download(repo, path, revision=commit, local_dir=folder)
    published = {normal(path): listed[path] for path in paths}
    yield Origin(folder, repo, commit, names.make(model, namespace or None, variant), published)
    remove_tree(place)


def _listing(items: Iterator[Any]) -> dict[str, Checksum]:
    """The Hub's own hash of each file. For a large file the blob id is its pointer's, so SHA-256 counts."""
    listed = {}
    for count, item in enumerate(items):
        if count >= limits.DELIVERY_FILES:
            raise Refusal("over-limit", f"the repository has more than {limits.DELIVERY_FILES:,} files")
        if not hasattr(item, "blob_id"):  # a folder
            continue
        digest, algorithm = (item.lfs.sha256, "sha256") if item.lfs else (item.blob_id, "git")
        if not {"", ".", ".."}.isdisjoint(item.path.replace("\\", "/").split("/")):
            raise Refusal("unsafe-path", "the Hub lists a path outside the repository", file=item.path)
        if (known := entry(digest, item.path, algorithm, item.size)) is None:
            # The Hub hides the hashes of a gated repository until its terms are accepted.
            raise UsageError(f"The Hub gives no hash for {text.printable(item.path)}. {_GATED}")
        listed[item.path] = known
    return listed


@contextmanager
def _explaining(address: str, hub: Any) -> Iterator[None]:
    try:
        yield
    except (UsageError, Refusal):
        raise
    except hub.errors.RevisionNotFoundError as error:
        raise UsageError(f"{address}: the repository has no such branch, tag or commit.") from error
    except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError) as error:
        raise UsageError(
            f"{address} does not exist, or you may not read it. Check the name. {_GATED}"
        ) from error
    except Exception as error:  # its HTTP library's errors come through as they are
        why = str(error).strip().partition("\n")[0] or type(error).__name__
        fix = "Check the network, then run the same command again. It keeps the files that are complete."
        raise Failure("source-lost", f"the download of {address} stopped: {why}", fix=fix) from error

"""Getting a GGUF model ready for Ollama, which cannot load shards."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.errors import Refusal
from modelintake.core.model import Inspection, Role, Staged, StagedFile
from modelintake.core.results import Model
from modelintake.runtimes.protocol import NotNow, Unsupported
from modelintake.system.child import Jail, run_confined, seconds_for
from modelintake.system.claims import Claims
from modelintake.system.files import remove_tree
from modelintake.trial import parts

_WORK = "modelintake.runtimes.gguf_work"
_MERGED = "merged.gguf"


@contextmanager
def merged(model: Model, folder: Path, spare: int, claims: Claims) -> Iterator[tuple[Path, str]]:
    """The shards as one inspected file in `folder`, with its SHA-256. `spare` bytes of the disk stay free."""
    hashes = {file.path: file.sha256 for file in model.files}
    shards, size, out = parts.weights(model), parts.weight_bytes(model), folder / _MERGED

    def fitting(claimed: int) -> int:
        if shutil.disk_usage(folder).free < size + spare + claimed:
            fix = "Free some room with `modelintake purge ID` or `modelintake remove NAME`."
            raise NotNow(f"Merging the shards needs {text.size(size)} of the disk for a while.", fix)
        return size

    remove_tree(folder)
    folder.mkdir(0o700, parents=True)
    try:
        request = {
            "shards": [str(Path(model.path, path)) for path in shards],
            "hashes": [hashes[path] for path in shards],
            "out": str(out),
        }
        jail = Jail([Path(model.path)], [folder], seconds=seconds_for(3 * size), file_size=2 * size)
        try:
            with claims.claim(fitting):
                sha256 = run_confined(f"{_WORK}:merge", request, str, jail)
        except Refusal as refusal:
            raise NotNow(str(refusal), "Run `modelintake verify`.") from refusal
        _inspect(model, out, sha256)
        yield out, sha256
    finally:
        remove_tree(folder)


def _inspect(model: Model, path: Path, sha256: str) -> None:
    size = path.stat().st_size
    file = StagedFile(path.name, path.name, Role.CONTENT, size, sha256, blob=path.name)
    request = {"folder": str(path.parent), "staged": Staged(model.name, path.name, (file,))}
    jail = Jail([path.parent], seconds=seconds_for(size))
    found = run_confined("modelintake.formats.inspect:inspect", request, Inspection, jail)
    problems = [item.message for item in found.findings if item.effect in (Effect.REFUSE, Effect.FAIL)]
    if not {t.sha256 for t in found.templates} <= {t.sha256 for t in model.inspection.templates}:
        problems.append("It has a chat template that the shards do not.")
    if problems:
        raise Unsupported(f"The file made by merging its shards did not pass inspection. {problems[0]}")

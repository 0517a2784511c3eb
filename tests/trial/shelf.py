"""Models as the store hands them over, made without an intake, so that damaged ones can be had too."""

import hashlib
import shutil
from pathlib import Path

from modelintake.core.model import Inspection, Use, digest_of
from modelintake.core.results import FileResult, Model
from modelintake.formats.gguf import traits


def describe(folder, name="acme/tiny", **inspection):
    """The model that a folder holds."""
    files = []
    for path in sorted(Path(folder).rglob("*")):
        relative = path.relative_to(folder).as_posix()
        if path.is_file() and not relative.startswith("."):
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            files.append(FileResult(relative, path.stat().st_size, sha256, True))
    uses = {
        f.path: Use.WEIGHTS if f.path.endswith((".gguf", ".safetensors")) else Use.COMPANION for f in files
    }
    form = "gguf" if any(path.endswith(".gguf") for path in uses) else "safetensors"
    digest = digest_of((file.path, file.sha256) for file in files)
    if form == "gguf":
        projectors = list(inspection.get("projectors", ()))
        shards = [path for path in uses if path.endswith(".gguf") and path not in projectors]
        inspection.setdefault("gguf", traits.read(traits.ModelFiles(str(folder), shards, projectors)))
    return Model(name, digest, str(folder), tuple(files), Inspection(form, uses=uses, **inspection))


def shelve(root, folder, name="acme/tiny", **inspection):
    """The same, copied to where an installed tree lives."""
    tree = root.models / describe(folder).digest
    shutil.copytree(folder, tree, dirs_exist_ok=True)
    return describe(tree, name, **inspection)

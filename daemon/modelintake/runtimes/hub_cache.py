"""A Hugging Face Hub cache, from which Transformers and vLLM load a model by name, offline.

`main` and the model's digest point at a snapshot that is named after the digest. The commit that came with
the model is a second snapshot of the same tree, and its tags point at that.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from modelintake.core import revisions
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, children, drop_drafts, make_folder
from modelintake.runtimes.protocol import Unsupported
from modelintake.system.files import remove_tree, rename_durably, sync_folder, write_durably

_PREFIX = "models--"
_FOUND_BY_NAME = frozenset({"model.safetensors", "model.safetensors.index.json"})  # by Transformers
_NAME_CHARS = 96
_COMMIT_CHARS = 40  # the Hub's client takes only this length for a commit


class HubCache(FolderRuntime):
    kind = "hub-cache"
    default_folder = "hub"
    formats: tuple[Format, ...] = ("safetensors",)

    def alias(self, name: str) -> str:
        return name.replace(":", "-")

    def client_line(self, alias: str, model: Model) -> str:
        uses = model.inspection.uses
        if model.inspection.kind == "pipeline":
            library, call = "diffusers", "DiffusionPipeline.from_pretrained"
        elif model.inspection.kind == "repository":
            library, call = "huggingface_hub", "snapshot_download"
        elif model.inspection.kind == "adapter":
            library, call = "peft", "AutoPeftModel.from_pretrained"
        elif "modules.json" in uses:
            library, call = "sentence_transformers", "SentenceTransformer"
        elif _FOUND_BY_NAME.isdisjoint(uses):
            library, call = "huggingface_hub", "snapshot_download"
        elif len(names := model.inspection.architectures) > 1 and re.fullmatch(
            r"[A-Z]\w+", names[1], re.ASCII
        ):
            library, call = "transformers", f"{names[1]}.from_pretrained"
        else:
            library, call = "huggingface_hub", "snapshot_download"
        # sentence-transformers puts a namespace of its own before a bare name.
        place = model.path if library == "sentence_transformers" and "/" not in alias else alias
        code = f"import {library}; {library}.{call}({json.dumps(place)})"
        return f"HF_HUB_CACHE={shlex.quote(self.target)} HF_HUB_OFFLINE=1 python -c {shlex.quote(code)}"

    def marks(self) -> dict[str, str]:
        held = {}
        for repo in children(self.folder):
            marks = {link.name: self.mark_of_link(link) for link in children(repo / "snapshots")}
            if repo.name.startswith(_PREFIX) and marks:
                # With no usable `refs/main`, the repo is ours only if every snapshot is.
                unnamed = FOREIGN if FOREIGN in marks.values() else min(marks.values())
                alias = repo.name.removeprefix(_PREFIX).replace("--", "/")
                held[alias] = marks.get(_read_ref(repo / "refs" / "main"), unnamed)
        return held

    def intact(self, alias: str, model: Model) -> bool:
        repo = self._repo(alias)
        snapshots, refs = self._plan(repo, model)
        ours = self._snapshots(repo, {model.tree})
        return ours == snapshots and _refs_to(repo, ours) == refs

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if len(alias.rpartition("/")[2]) > _NAME_CHARS or alias.endswith(".git"):
            raise Unsupported(f"The Hub's client takes no name over {_NAME_CHARS} long or ending in `.git`.")
        self.claim_tree(model, claim)
        repo = self._repo(alias)
        snapshots, refs = self._plan(repo, model)
        make_folder(repo / "refs")
        make_folder(repo / "snapshots")
        ours = self._snapshots(repo) | snapshots
        _drop_refs(repo, _refs_to(repo, ours).keys() - refs.keys())
        for snapshot in (repo / "snapshots" / name for name in sorted(snapshots)):
            if self.mark_of_link(snapshot) != model.tree:
                draft = repo / "refs" / ".tmp-snapshot"
                draft.unlink(missing_ok=True)
                draft.symlink_to(self.link_text(Path(model.path), snapshot.parent))
                rename_durably(draft, snapshot)
        for ref, revision in refs.items():
            make_folder((repo / "refs" / ref).parent)
            write_durably(repo / "refs" / ref, revision.encode())
        self._drop_snapshots(repo, ours - snapshots)
        return [
            finding(
                "runtime-note", f"In the Hub cache, {alias} at {revision} is not ours, and is left alone."
            )
            for revision in model.revisions
            if revision not in (*snapshots, *refs)
        ]

    def _plan(self, repo: Path, model: Model) -> tuple[set[str], dict[str, str]]:
        """The snapshots and the refs that the model should have, `main` last.

        A revision that somebody else has put into the repository is left out.
        """
        own = model.digest[:_COMMIT_CHARS]
        commit, tags = revisions.split(model.revisions)
        if not model.revisions:
            return {own}, {model.digest: own, "main": own}
        theirs = self._snapshots(repo, {FOREIGN})
        target = commit if commit and commit not in theirs else own
        taken = _refs_to(repo, theirs)
        free = [
            t for t in tags if not any(f"{t}/".startswith(f"{r}/") or r.startswith(f"{t}/") for r in taken)
        ]
        return {own, target}, {**dict.fromkeys(free, target), model.digest: own, "main": own}

    def _snapshots(self, repo: Path, marks: Collection[str] | None = None) -> set[str]:
        """The names of those with one of these marks, or else of all that are ours."""
        found = {link.name: self.mark_of_link(link) for link in children(repo / "snapshots")}
        return {name for name, mark in found.items() if (mark != FOREIGN if marks is None else mark in marks)}

    def _drop_snapshots(self, repo: Path, names: set[str]) -> None:
        if names:
            _drop_refs(repo, _refs_to(repo, names))
            for name in names:
                (repo / "snapshots" / name).unlink()
            sync_folder(repo / "snapshots")

    def remove(self, alias: str, marks: Collection[str]) -> None:
        repo = self._repo(alias)
        ours = self._snapshots(repo, marks)
        is_all_ours = len(ours) == len(children(repo / "snapshots")) and not children(repo / "blobs")
        if marks and is_all_ours and repo.exists():
            remove_tree(repo)
            sync_folder(self.folder)
        else:
            self._drop_snapshots(repo, ours)

    def tidy(self) -> None:
        for refs in self.folder.glob(f"{_PREFIX}*/refs/**"):
            drop_drafts(refs)

    def ping(self) -> None:
        """A cache has no server."""

    def _repo(self, alias: str) -> Path:
        return self.folder / (_PREFIX + alias.replace("/", "--"))


def _refs_to(repo: Path, snapshots: Collection[str]) -> dict[str, str]:
    """The refs that point at one of these snapshots. A tag such as `refs/pr/1` lies in folders."""
    refs = repo / "refs"
    found = {path.relative_to(refs).as_posix(): _read_ref(path) for path in _files_below(refs)}
    return {ref: target for ref, target in found.items() if target in snapshots}


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _drop_refs(repo: Path, refs: Iterable[str]) -> None:
    for ref in map(Path, refs):
        (repo / "refs" / ref).unlink()
        for folder in ref.parents[:-1]:
            with suppress(OSError):  # another ref lies in it
                (repo / "refs" / folder).rmdir()


def _read_ref(ref: Path) -> str:
    if not ref.is_file():
        return ""
    with ref.open(encoding="ascii", errors="replace") as file:
        return file.read(2 * _COMMIT_CHARS)

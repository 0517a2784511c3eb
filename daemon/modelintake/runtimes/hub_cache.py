"""A Hugging Face Hub cache, from which Transformers and vLLM load a model by name, offline."""

from collections.abc import Callable, Collection
from pathlib import Path

from modelintake.core.findings import Finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, children, drop_drafts, make_folder
from modelintake.runtimes.protocol import Unsupported
from modelintake.system.files import remove_tree, rename_durably, sync_folder, write_durably

_PREFIX = "models--"
_NAME_CHARS = 96
_COMMIT_CHARS = 40  # the Hub's client takes only this length for a commit


class HubCache(FolderRuntime):
    kind = "hub-cache"
    default_folder = "hub"
    formats: tuple[Format, ...] = ("safetensors",)

    def alias(self, name: str) -> str:
        return name.replace(":", "-")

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
        repo, revision = self._repo(alias), model.digest[:_COMMIT_CHARS]
        return (
            _read_ref(repo / "refs" / "main") == revision
            and self.mark_of_link(repo / "snapshots" / revision) == model.tree
        )

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if len(alias.rpartition("/")[2]) > _NAME_CHARS or alias.endswith(".git"):
            raise Unsupported(f"The Hub's client takes no name over {_NAME_CHARS} long or ending in `.git`.")
        self.claim_tree(model, claim)
        repo, revision = self._repo(alias), model.digest[:_COMMIT_CHARS]
        snapshot = repo / "snapshots" / revision
        make_folder(repo / "refs")
        make_folder(snapshot.parent)
        if self.mark_of_link(snapshot) != model.tree:
            draft = repo / "refs" / ".tmp-snapshot"
            draft.unlink(missing_ok=True)
            draft.symlink_to(self.link_text(Path(model.path), snapshot.parent))
            rename_durably(draft, snapshot)
        for ref in (model.digest, "main"):
            write_durably(repo / "refs" / ref, revision.encode())
        others = {self.mark_of_link(link) for link in children(snapshot.parent) if link != snapshot}
        self.remove(alias, others - {FOREIGN})
        return []

    def remove(self, alias: str, marks: Collection[str]) -> None:
        repo = self._repo(alias)
        snapshots = children(repo / "snapshots")
        ours = [link for link in snapshots if self.mark_of_link(link) in marks]
        if marks and ours == snapshots and repo.exists() and not children(repo / "blobs"):
            remove_tree(repo)
            sync_folder(self.folder)
            return
        if not ours:
            return
        for ref in children(repo / "refs"):
            if _read_ref(ref) in {link.name for link in ours}:
                ref.unlink()
        for link in ours:
            link.unlink()
        sync_folder(repo / "snapshots")

    def tidy(self) -> None:
        for refs in self.folder.glob(f"{_PREFIX}*/refs"):
            drop_drafts(refs)

    def ping(self) -> None:
        """A cache has no server."""

    def _repo(self, alias: str) -> Path:
        return self.folder / (_PREFIX + alias.replace("/", "--"))


def _read_ref(ref: Path) -> str:
    if not ref.is_file():
        return ""
    with ref.open(encoding="ascii", errors="replace") as file:
        return file.read(2 * _COMMIT_CHARS)

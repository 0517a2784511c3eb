"""Models under plain names, for programs that take a path. `acme/chat:q4` is the link `DIR/acme/chat-q4`."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from modelintake.core.findings import Finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, children, drop_drafts, make_folder
from modelintake.runtimes.protocol import NotNow
from modelintake.system.files import rename_durably, sync_folder
from modelintake.trial import parts

_RENAME = "Give one of the two another name, with `modelintake rename OLD NEW`."


class PlainFolder(FolderRuntime):
    kind = "folder"
    default_folder = "folder"
    formats: tuple[Format, ...] = ("safetensors", "gguf")

    def alias(self, name: str) -> str:
        return name.replace(":", "-")

    def client_line(self, alias: str, model: Model) -> str:
        main = parts.weights(model)[0] if model.inspection.format == "gguf" else ""
        return str(self.folder / alias / main)

    def marks(self) -> dict[str, str]:
        held = {}
        for entry in children(self.folder):
            for one in children(entry) if _is_namespace(entry) else [entry]:
                if not one.name.startswith("."):
                    held[one.relative_to(self.folder).as_posix()] = self.mark_of_link(one)
        return held

    def intact(self, alias: str, model: Model) -> bool:
        return self._mark(alias) == model.tree

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        link = self.folder / alias
        if link.parent != self.folder and (link.parent.is_symlink() or link.parent.is_file()):
            raise NotNow(f"{link.parent} is a model or a file, so it cannot hold {alias}.", _RENAME)
        if _is_namespace(link):
            raise NotNow(f"{link} is a folder of other models or files.", _RENAME)
        self.claim_tree(model, claim)
        make_folder(link.parent)
        draft = self.folder / ".tmp-link"
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.link_text(Path(model.path), link.parent))
        rename_durably(draft, link)
        return []

    def remove(self, alias: str, marks: Collection[str]) -> None:
        link = self.folder / alias
        if self._mark(alias) in marks:
            link.unlink()
            sync_folder(link.parent)
        if link.parent != self.folder:
            with suppress(OSError):  # it holds other models
                link.parent.rmdir()

    def tidy(self) -> None:
        drop_drafts(self.folder)

    def ping(self) -> None:
        """A folder has no server."""

    def _mark(self, alias: str) -> str:
        link = self.folder / alias
        is_inside_a_link = link.parent != self.folder and link.parent.is_symlink()
        return FOREIGN if is_inside_a_link else self.mark_of_link(link)


def _is_namespace(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()

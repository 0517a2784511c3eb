"""What the runtimes that read a folder share. Their mark is the name of the tree pointed to."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from modelintake.core.results import Model
from modelintake.policy.schema import Policy, RuntimePolicy
from modelintake.system.files import sync_folder
from modelintake.system.root import Root

if TYPE_CHECKING:
    from modelintake.runtimes.loopback import Server

FOREIGN = "foreign"  # the mark of whatever does not point into our store


class FolderRuntime:
    default_folder: str  # in the state's `runtimes`

    def __init__(self, root: Root, folder: Path, url: str | None, key_file: str | None = None) -> None:
        self.root, self.folder, self.target, self.url = root, folder, str(folder), url
        self.key_file = key_file
        self._server: Server | None = None

    @classmethod
    def open(cls, root: Root, rules: RuntimePolicy, policy: Policy) -> Self:
        return cls(root, Path(rules.dir or root.runtimes / cls.default_folder), rules.url, rules.api_key_file)

    @property
    def server(self) -> "Server":
        from modelintake.runtimes.loopback import Server  # most boxes never need HTTP

        assert self.url
        self._server = self._server or Server(self.url, self.key_file)
        return self._server

    def lay_out(self) -> None:
        make_folder(self.folder)

    def version(self) -> str:
        return ""  # what a folder cannot take does not depend on who reads it

    def mark_of(self, path: str | Path) -> str:
        """The installed tree that a path lies in."""
        path, models = os.path.normpath(path), f"{self.root.models}{os.sep}"
        return path.removeprefix(models).partition(os.sep)[0] if path.startswith(models) else FOREIGN

    def mark_of_link(self, link: Path) -> str:
        return self.mark_of(link.parent / os.readlink(link)) if link.is_symlink() else FOREIGN

    def link_text(self, path: Path, folder: Path) -> str:
        """Relative within the state folder, so that links hold where a container mounts it elsewhere."""
        return os.path.relpath(path, folder) if folder.is_relative_to(self.root.state) else str(path)

    def claim_tree(self, model: Model, claim: Callable[[str], None]) -> None:
        claim(self.mark_of(model.path))
        make_folder(self.folder)


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def drop_drafts(folder: Path) -> None:
    """Remove what `write_durably` leaves when it is killed."""
    for draft in folder.glob(".tmp-*"):
        draft.unlink()


def make_folder(folder: Path) -> None:
    """Open to all whatever our umask is: the folder above decides who gets in."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        sync_folder(folder.parent)

"""The file for llama-server's `--models-preset`, which switches on embedding or ranking for one model.

Its keys are command-line options, so nothing but a model's name and our own settings goes in.
"""

import re
from pathlib import Path

from modelintake.core import limits
from modelintake.runtimes.folders import drop_drafts, make_folder
from modelintake.system.files import decode, read_bounded, write_durably

# An encoder must see its whole input in one batch.
_BATCH = "batch-size = 2048\nubatch-size = 2048\n"
_SETTINGS = {"embedding": f"embeddings = true\n{_BATCH}", "ranking": f"reranking = true\n{_BATCH}"}
_HEAD = "; modelintake writes the sections of the models that embed or rank, and keeps the rest.\n"


class Presets:
    def __init__(self, path: Path) -> None:
        self.path = path

    def lay_out(self) -> None:
        make_folder(self.path.parent)
        if not self.path.exists():
            write_durably(self.path, _HEAD.encode())

    def tidy(self) -> None:
        drop_drafts(self.path.parent)

    def has(self, alias: str, task: str) -> bool:
        return task not in _SETTINGS or f"[{alias}]\n{_SETTINGS[task]}" in self._read()

    def set(self, alias: str, task: str) -> None:
        """A model that makes text needs no section, and loses only one that we wrote."""
        old = self._read()
        if task in _SETTINGS and self.has(alias, task):
            return
        start = "" if task in _SETTINGS else f"(?:{'|'.join(map(re.escape, _SETTINGS.values()))})"
        new = re.sub(rf"(?m)^\[{re.escape(alias)}\]\n{start}(?:(?!\[).*\n)*", "", old)
        if task in _SETTINGS:
            new += f"[{alias}]\n{_SETTINGS[task]}"
        if new != old:
            make_folder(self.path.parent)
            write_durably(self.path, new.encode())

    def _read(self) -> str:
        if not self.path.exists():
            return _HEAD
        lines = decode(read_bounded(self.path, limits.RUNTIME_REPLY_BYTES)).splitlines()
        return "".join(f"{line}\n" for line in lines)

"""One side of a comparison with its files open: their bytes, their JSON and the headers of its weights."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from typing import Any

from modelintake.core import filenames, limits
from modelintake.core.comparison import Aspect, Difference, Side, SideFile
from modelintake.core.errors import Refusal
from modelintake.core.model import Format
from modelintake.formats import gguf, jsonfile, layout, safetensors
from modelintake.formats.gguf import gguf_metadata
from modelintake.formats.report import Report

Header = gguf.GgufHeader | safetensors.SafetensorsHeader


class OpenFile:
    """Any number of threads may read it. A `Refusal` from here names the file."""

    def __init__(self, file: SideFile) -> None:
        self.path, self.known_sha256, self._location = file.path, file.sha256, file.location
        self._lock = threading.Lock()

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        try:
            by_name = isinstance(self._location, str)
            with self._lock, open(self._location, "rb", closefd=by_name) as stream:
                stream.seek(0)
                yield stream
        except OSError as error:
            raise Refusal("malformed", f"It cannot be read: {error.strerror}.", file=self.path) from None
        except Refusal as refusal:
            raise Refusal("malformed", refusal.finding.message, file=self.path) from None

    def read(self, most: int) -> bytes:
        with self.open() as stream:
            if (size := os.fstat(stream.fileno()).st_size) > most:
                raise layout.over_limit("bytes", most)
            return stream.read(size)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if isinstance(self._location, int) and hasattr(os, "preadv"):
            got = os.preadv(self._location, [buffer], offset)
        else:
            with self.open() as stream:
                stream.seek(offset)
                got = stream.readinto(buffer)
        if got != len(buffer):
            raise Refusal("incomplete", "It became shorter while it was read.", file=self.path)

    def text(self, most: int = limits.TEXT_BYTES) -> str:
        return self.read(most).decode(errors="backslashreplace")

    def json(self) -> Any:
        """A `tokenizer.json` comes without its vocabulary and its merges."""
        data = self.read(limits.JSON_BYTES)
        parse = jsonfile.parse_tokenizer if filenames.is_fast_tokenizer_name(self.path) else jsonfile.parse
        try:
            return parse(data, Report())
        except Refusal as refusal:
            raise Refusal("malformed", refusal.finding.message, file=self.path) from None

    @cached_property
    def sha256(self) -> str:
        if self.known_sha256:
            return self.known_sha256
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    @cached_property
    def header(self) -> Header:
        report = Report()
        with self.open() as stream:
            header: Header
            if self.path.endswith(".gguf"):
                header = layout.read(gguf.reader, stream, report)
            else:
                header = layout.read(safetensors.reader, stream, report)
            if report.refusals:
                raise Refusal("malformed", report.findings[0].message)
            layout.check_length(header.layout, stream)
        return header


class OpenModel:
    def __init__(self, label: str, side: Side) -> None:
        self.label, self.side = label, side
        self.files = {file.path: OpenFile(file) for file in sorted(side.files, key=lambda file: file.path)}
        self.format: Format | None = None
        if any(path.endswith(".safetensors") for path in self.files):
            self.format = "safetensors"
        elif any(path.endswith(".gguf") for path in self.files):
            self.format = "gguf"
        self.weights = [file for path, file in self.files.items() if path.endswith(f".{self.format}")]
        self._objects: dict[str, dict[str, Any]] = {}

    def object(self, path: str) -> dict[str, Any]:
        """A JSON file's object. It is empty if there is no such file, or if that holds anything else."""
        if path not in self._objects:
            document = self.files[path].json() if path in self.files else None
            self._objects[path] = document if isinstance(document, dict) else {}
        return self._objects[path]

    @cached_property
    def config(self) -> dict[str, Any]:
        """`config.json`, with the settings of a model's text part at the top."""
        config = self.object("config.json")
        inner = config.get("text_config")
        return {**config, **inner} if isinstance(inner, dict) else config

    @cached_property
    def gguf_sets(self) -> dict[str, list[OpenFile]]:
        """GGUF files in the order of their shards. The model's own come first, under ""."""
        by_stem: dict[str, list[OpenFile]] = {}
        for file in self.weights if self.format == "gguf" else ():
            by_stem.setdefault(filenames.stem(file.path), []).append(file)
        sets: dict[str, list[OpenFile]] = {}
        for stem, files in by_stem.items():
            header = files[0].header
            assert isinstance(header, gguf.GgufHeader)
            kind = gguf_metadata.kind_of(header, [tensor.name for tensor in header.layout.tensors])
            key = "" if kind == "model" or len(by_stem) == 1 else kind
            sets[stem if key in sets else key] = files
        return dict(sorted(sets.items()))

    def gguf(self, key: str = "") -> gguf.GgufHeader | None:
        """The header that holds a set's metadata."""
        header = self.gguf_sets[key][0].header if key in self.gguf_sets else None
        return header if isinstance(header, gguf.GgufHeader) else None


class Observations:
    """Collects what the parts find."""

    def __init__(self) -> None:
        self.differences: list[Difference] = []
        self.unchecked: list[Difference] = []
        self.notes: list[str] = []
        self.cannot_see: list[str] = []
        self.covered: set[str] = set()  # paths whose content a part has compared

    def differs(self, part: Aspect, where: str, message: str) -> None:
        self.differences.append(Difference(part, where, message))

    def skips(self, part: Aspect, where: str, message: str) -> None:
        if (item := Difference(part, where, message)) not in self.unchecked[-limits.DIFF_ITEMS :]:
            self.unchecked.append(item)

    @contextmanager
    def trying(self, part: Aspect, where: str = "") -> Iterator[None]:
        """A file that cannot be parsed ends the block, and is listed as not compared."""
        try:
            yield
        except Refusal as refusal:
            self.skips(part, refusal.finding.file or where or part, refusal.finding.message)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            self.skips(part, where or part, f"It is not laid out as expected ({type(error).__name__}).")

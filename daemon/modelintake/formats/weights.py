"""One weight file, from its first bytes to its values."""

from collections.abc import Callable
from typing import TypeVar

from modelintake.core.kinds import Kind
from modelintake.formats import bad_downloads, gguf, jsonfile, layout, remote_code, safetensors
from modelintake.formats.contents import Contents
from modelintake.formats.gguf import gguf_metadata
from modelintake.formats.report import Report, quote
from modelintake.formats.safetensors.shards import Tensors

_Header = TypeVar("_Header", gguf.GgufHeader, safetensors.SafetensorsHeader)


def check_safetensors(contents: Contents, path: str) -> Tensors | None:
    if not (header := _read(contents, path, Kind.SAFETENSORS, safetensors.reader)):
        return None
    remote_code.check(contents, path, header.metadata, "the metadata")
    for key, value in header.metadata.items():
        if value.lstrip().startswith(("{", "[")):
            try:
                document = jsonfile.parse(value.encode(), contents.report(path))
            except jsonfile.NotJson:
                continue
            remote_code.check(contents, path, document, f"the metadata entry {quote(key)}")
    tensors = header.layout.tensors
    return Tensors(frozenset(tensor.name for tensor in tensors), sum(tensor.size for tensor in tensors))


def check_gguf(contents: Contents, path: str) -> gguf_metadata.Summary | None:
    if not (header := _read(contents, path, Kind.GGUF, gguf.reader)):
        return None
    with contents.open(path) as file, contents.report(path).catching():
        gguf.check_padding(header, file)
    return gguf_metadata.check(contents, path, header)


def _read(
    contents: Contents, path: str, kind: Kind, reader: Callable[[bytearray, Report], layout.Reading[_Header]]
) -> _Header | None:
    """None if the header is at fault. A wrong length is reported, and the other rules still apply."""
    report = contents.report(path)
    bad_downloads.check_weights(contents.head(path), contents.files[path].size, kind)
    with contents.open(path) as file:
        header = layout.read(reader, file, report)
        if report.refusals:
            return None
        with report.catching():
            layout.check_length(header.layout, file)
    return header

"""What names alone say of dropped files: which are a copy under way, and which may be one model's."""

import re
from collections.abc import Collection

from modelintake.core import filenames
from modelintake.core.evidence import PACKAGE_FILE, SIGNATURE_FILE

_RSYNC_TEMPORARY = re.compile(r"\.(.+\..+)\.[A-Za-z0-9]{6}")
# What `cp -r SOMETHING/* drop/` makes of a Hub cache, an Ollama store or a download's records.
_STORE_PART = re.compile(r"\.cache|\.no_exist|blobs|manifests|refs|snapshots|trees")


def final_name(name: str) -> str:
    """What the file will be called once it is copied."""
    rsync = _RSYNC_TEMPORARY.fullmatch(name)
    return rsync[1] if rsync else filenames.finished(name) or name


def is_model_file(name: str) -> bool:
    """Whether a Transformers folder would take a file of this name."""
    return (
        ".safetensors" in name.lower()
        or filenames.is_companion(name)
        or filenames.is_loader_data(name)
        or (filenames.is_refused_weights_name(name) and bool(filenames.GENERIC.match(name)))
        or name.lower() in (SIGNATURE_FILE, PACKAGE_FILE)
    )


def is_model_part(folder: str) -> bool:
    """Whether a folder of this name came with loose files, and is no delivery of its own."""
    kinds = (_STORE_PART, filenames.PART, filenames.ANNEX, filenames.QUANTISATION)
    return any(kind.fullmatch(folder) for kind in kinds)


def is_for_all(name: str) -> bool:
    """A checksum list or a package's signature at the top may be meant for any entry."""
    subject = filenames.signature_of(name) or name
    return filenames.is_list_name(subject) or name.lower() in (SIGNATURE_FILE, PACKAGE_FILE)


def kin(names: Collection[str], others: Collection[str]) -> set[str]:
    """Those of these loose names that may be of one model with any of the others."""
    if not names:
        return set()
    theirs = {clan for name in others for clan in _clans(name)}
    return {name for name in names if not theirs.isdisjoint(_clans(name))}


def _clans(name: str) -> set[str]:
    name = filenames.clean(final_name(name))
    subject = filenames.signature_of(name) or name
    clans = {f"family {filenames.family(filenames.sidecar_of(subject) or subject)}"}
    stem = filenames.stem(name)
    is_own_model = name.endswith(".safetensors") and not filenames.GENERIC.fullmatch(stem)
    if is_model_part(name) or (is_model_file(name) and not is_own_model):
        clans.add("folder")
    return clans

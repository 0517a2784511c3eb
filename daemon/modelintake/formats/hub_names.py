"""Where a model's card or config writes `ORG/` before the model's own name. A download records no other."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from modelintake.core import filenames, limits, names
from modelintake.core.evidence import PACKAGE_FILE, Package
from modelintake.core.model import Mention, Role, Staged
from modelintake.formats.contents import Contents

_CONFIGS = ("config.json", "model_index.json", "modular_model_index.json")
# Folders on the trainer's machine, blanks in examples and host names, which look like organisations.
_NOT_AN_ORG = re.compile(
    r"(?:(?:my|your|local|saved|pretrained|trained|hf|base)[-_]?)*"
    r"(?:models?|outputs?|out|results?|runs?|checkpoints?|ckpts?|weights|data|tmp|cache|paths?|dir|folder"
    r"|(?:model|output)[-_](?:path|dir)|user[-_]?name)"
    r"|(?:my|your)[-_]?(?:org|organi[sz]ation|namespace|user|name|repo)|.*\.(?:co|com|org|net|io|cn)",
    re.IGNORECASE,
)
# The key before a mention, on its line or above its list, where that names what the model was made from.
_OF_A_BASE = re.compile(
    r"""(?:base_model|teacher|parent_model)\w*["']?\s*:(?:[\s\["'-]|[\w.-]+/[\w.-]+["',]*(?=\s))*+\Z"""
    r"""|(?:fine-?tuned|quanti[sz]ed|converted|distilled)(?: version)? (?:of|from)\W*(?:\S+\]\()?\Z""",
    re.IGNORECASE,
)
_CONTEXT_CHARS = 300


def mentions(contents: Contents, folder: str, staged: Staged) -> tuple[Mention, ...]:
    """Of the name that the layout gives the model, and of the one in its package's manifest."""
    own = {name for name in (staged.name, *_packed_names(folder, staged)) if "/" not in name}
    if contents.format != "safetensors" or not own:
        return ()
    stems = "|".join(re.escape(name.partition(":")[0]) for name in sorted(own))
    pattern = re.compile(
        r"(?<![\w./\\~$-])(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)?"
        rf"(\w[\w.-]{{0,{limits.MODEL_NAME_CHARS}}})/({stems})(?![\w-]|\.\w)",
        re.ASCII | re.IGNORECASE,
    )
    found: dict[Mention, None] = {}
    for path in contents.uses:
        if (filenames.is_card(path) or path in _CONFIGS) and contents.files[path].blob:
            with contents.open(path) as file:
                text = file.read(limits.HUB_NAME_BYTES).decode(errors="replace")
            for match in pattern.finditer(text):
                name = f"{match[1]}/{match[2]}"
                if (
                    len(found) < limits.HUB_NAMES
                    and names.is_name(name)
                    and not _NOT_AN_ORG.fullmatch(match[1])
                ):
                    before = text[max(0, match.start() - _CONTEXT_CHARS) : match.start()]
                    found[Mention(name, path, bool(_OF_A_BASE.search(before)))] = None
    return tuple(found)


def _packed_names(folder: str, staged: Staged) -> Iterator[str]:
    for file in staged.files:
        is_manifest = file.role is Role.EVIDENCE and file.path.rpartition("/")[2] == PACKAGE_FILE
        if is_manifest and file.blob and file.size <= limits.MANIFEST_BYTES:
            with suppress(ValueError, RecursionError):  # `provenance` reports it
                name = msgspec.json.decode(Path(folder, file.blob).read_bytes(), type=Package).name
                if names.is_name(name):
                    yield name

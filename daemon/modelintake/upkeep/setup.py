"""Laying out a new box's folders and its policy. Nothing that exists is overwritten."""

import os
from pathlib import Path

from modelintake.core.errors import UsageError
from modelintake.policy.load import preset
from modelintake.system.files import write_durably
from modelintake.system.privilege import account_to_become
from modelintake.system.root import Root

_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")


def set_up(root: Root, policy: str) -> bool:
    """Whether the preset `policy` was written."""
    account_to_become(root)  # says so if the package has not made its user
    if root.is_system and os.geteuid() != 0:
        raise UsageError(
            "Run this command with sudo, or keep everything in one folder: `modelintake --root DIR init`"
        )
    for folder in (root.config, root.trust, root.drop, root.state):
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folder.chmod(0o755)
    if wrote := not os.path.lexists(root.policy):
        write_durably(root.policy, _policy_text(root, policy).encode())
    return wrote


def _policy_text(root: Root, name: str) -> str:
    text = preset(name).read_text()
    if root.is_system and any(Path(folder, "ollama.service").exists() for folder in _UNIT_FOLDERS):
        return text.replace("# - {kind: ollama", "- {kind: ollama")
    return text

import os
from pathlib import Path

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table, say
from modelintake.cli.session import open_store
from modelintake.core.errors import UsageError
from modelintake.packing import keypair
from modelintake.policy.load import preset
from modelintake.system.files import write_durably
from modelintake.system.privilege import account_to_become
from modelintake.system.root import Root

_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")


@click.command()
@click.option(
    "--policy",
    type=click.Choice(["default", "strict", "lab"], case_sensitive=False),
    help="The policy to start from: `strict` takes only signed models, and `lab` any with a checksum.",
)
@json_option
@click.pass_obj
def command(root: Root, policy: str | None, as_json: bool) -> None:
    """Lay out the folders, the ledger, a policy and the audit key. Nothing that exists is overwritten."""
    account_to_become(root)  # says so if the package has not made its user
    if root.is_system and os.geteuid() != 0:
        raise UsageError(
            "Run this command with sudo, or keep everything in one folder: modelintake --root DIR init"
        )
    for folder in (root.config, root.trust, root.drop, root.state):
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folder.chmod(0o755)
    if wrote := not os.path.lexists(root.policy):
        write_durably(root.policy, _policy_text(root, policy or "default").encode())
    if not os.path.lexists(root.audit_key):
        public = root.audit_key.with_suffix(".pub")
        public.unlink(missing_ok=True)  # of a key that is gone; each export has a copy
        keypair.generate(root.audit_key, public, None)
    with open_store(root) as store:
        if store.ledger.chain.last().seq == 0:
            with store.change():
                store.note("init")
    places = {"policy": str(root.policy), "drop": str(root.drop), "state": str(root.state)}
    if as_json:
        emit(**places, wrote_policy=wrote)
        return
    print_table((f"{what.capitalize()}:", place) for what, place in places.items())
    if not wrote:
        other = f" To replace it, copy {preset(policy)} over it." if policy else ""
        say(f"The policy that was there is kept.{other}")


def _policy_text(root: Root, name: str) -> str:
    text = preset(name).read_text()
    if root.is_system and any(Path(folder, "ollama.service").exists() for folder in _UNIT_FOLDERS):
        return text.replace("# - {kind: ollama", "- {kind: ollama")
    return text

"""The trust store. Only this command writes it, and under `sudo` it stays root to do so."""

from pathlib import Path

import click
from msgspec.structs import asdict

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table, say
from modelintake.cli.trust_changes import change, dry_run_option, rehearse
from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import programs
from modelintake.system.root import Root
from modelintake.trust import store as trust_store
from modelintake.trust.pins import read_digests
from modelintake.trust.store import TrustStore

_RETRY = "To judge a held model again with this, run `modelintake retry ID`."

_digests_argument = click.argument("digests", metavar="HEX|LIST...", nargs=-1, required=True)


class _TrustCommands(click.Group):
    """`pack` and `apply` bring in much that the others do without."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, "pack", "apply"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in ("pack", "apply"):
            from modelintake.cli import trust_updates

            return trust_updates.pack if cmd_name == "pack" else trust_updates.apply
        return self.commands.get(cmd_name)


@click.group(cls=_TrustCommands)
def command() -> None:
    """Who may vouch for a model on this box, and which digests are pinned or denied."""


@command.command()
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@click.option(
    "--subject",
    "--identity",
    metavar="TEXT",
    help="Under a shared root certificate, the signer's own subject. For keyless, the signer's identity.",
)
@click.option("--issuer", metavar="URL", help="For keyless, who issued the identity.")
@json_option
@click.pass_obj
def add(root: Root, name: str, file: Path, subject: str | None, issuer: str | None, as_json: bool) -> None:
    """Trust the public keys in FILE as the signer NAME.

    FILE is a key from `keygen` or OpenSSL, a root certificate, an exported OpenPGP key, an SSH or minisign
    public key, or Sigstore's trusted root. Compare the fingerprint with one that you got by another way.
    """
    from modelintake.trust.keys import read_key_file

    keys = read_key_file(trust_store.check_signer(name), file, subject=subject, issuer=issuer)
    notes = [
        f"These signatures need the {programs.PACKAGES[kind]} package, which is not installed."
        for kind in sorted({key.kind for key in keys} & programs.PROGRAMS.keys())
        if programs.verifier(kind) is None
    ]
    if any(key.kind == "certificate" and not key.subject for key in keys):
        notes.append(f"Every certificate under this one signs as {name}. If others share it, use --subject.")
    same = "\n".join(f"{name} has this key already: {key.kind} {key.fingerprint}" for key in keys)
    change(
        root,
        lambda store: trust_store.add_keys(store, keys),
        as_json,
        same,
        notes,
        keys=list(map(_shown, keys)),
    )


@command.command()
@click.argument("name")
@json_option
@click.pass_obj
def retire(root: Root, name: str, as_json: bool) -> None:
    """Take no new model from a signer, or from one key.

    NAME is a signer or a key's fingerprint. What is installed stays. This cannot be undone.
    """
    change(root, lambda store: trust_store.demote(store, _named(store, name), "retired"), as_json)


@command.command()
@click.argument("name")
@dry_run_option
@json_option
@click.pass_obj
def revoke(root: Root, name: str, dry_run: bool, as_json: bool) -> None:
    """Distrust a signer or one key, and withdraw its models.

    NAME is a signer or a key's fingerprint. Each model that only it vouched for leaves every runtime for
    the quarantine. This cannot be undone.
    """
    (rehearse if dry_run else change)(
        root, lambda store: trust_store.demote(store, _named(store, name), "revoked"), as_json
    )


@command.command()
@_digests_argument
@json_option
@click.pass_obj
def pin(root: Root, digests: tuple[str, ...], as_json: bool) -> None:
    """Vouch for digests, typed or from a checksum list.

    Give a model's digest, as `check` prints it, or the SHA-256 of a model that is a lone file or only
    GGUF files.
    """
    wanted = read_digests(digests)

    def add_pins(store: TrustStore) -> TrustStore:
        if denied := sorted(set(wanted) & set(store.denied)):
            raise UsageError(f"{text.some(denied)} is denied, which cannot be undone. Nothing was pinned.")
        return trust_store.pin(store, wanted)

    change(root, add_pins, as_json, notes=[_RETRY])


@command.command()
@_digests_argument
@json_option
@click.pass_obj
def unpin(root: Root, digests: tuple[str, ...], as_json: bool) -> None:
    """Take pins back. What is installed stays."""
    wanted = read_digests(digests)
    change(
        root, lambda store: trust_store.unpin(store, wanted), as_json, "Nothing changed: no such pin is here."
    )


@command.command()
@_digests_argument
@dry_run_option
@json_option
@click.pass_obj
def deny(root: Root, digests: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Refuse digests for good, and withdraw their models.

    Give a model's digest, or the SHA-256 of any file that a loader reads, whoever signed it. This cannot
    be undone.
    """
    wanted = read_digests(digests)
    (rehearse if dry_run else change)(root, lambda store: trust_store.deny(store, wanted), as_json)


@command.command("list")
@json_option
@click.pass_obj
def list_(root: Root, as_json: bool) -> None:
    """List the signers, their keys, the pins and the denials."""
    store = trust_store.load_store(root.trust)
    if as_json:
        emit(keys=list(map(_shown, store.keys)), pins=store.pins, denied=store.denied, updates=store.updates)
        return
    rows = [(key.signer, key.state, key.kind, key.fingerprint, key.subject) for key in store.keys]
    if rows:
        print_table(
            sorted(rows, key=lambda row: row[0]), ("SIGNER", "STATE", "KIND", "FINGERPRINT", "SUBJECT")
        )
    else:
        say("No signer is trusted. Add one with `modelintake trust add NAME FILE`.")
    for verb, digests in (("pinned", store.pins), ("denied", store.denied)):
        for digest in digests:
            say(f"{verb} {digest}")


def _shown(key: TrustedKey) -> dict[str, object]:
    return {field: value for field, value in asdict(key).items() if field != "material"}


def _named(store: TrustStore, which: str) -> list[TrustedKey]:
    if keys := trust_store.select(store, which):
        return keys
    signers = text.some(sorted({key.signer for key in store.keys}), 20) or "none"
    raise UsageError(f"'{which}' is no signer and no key's fingerprint. The signers are: {signers}.")

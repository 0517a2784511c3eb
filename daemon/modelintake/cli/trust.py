"""The trust store. Only this command writes it, and under `sudo` it stays root to do so."""

from pathlib import Path

import click
from msgspec.structs import asdict, astuple

from modelintake.cli.common import emit, json_option, reason_option
from modelintake.cli.screen import print_table, say, width
from modelintake.cli.trust_changes import change, dry_run_option, report
from modelintake.core.evidence import KeyState, TrustedKey
from modelintake.core.results import KeyUse, TrustOutcome
from modelintake.signatures import programs
from modelintake.system.root import Root
from modelintake.trust import edits
from modelintake.trust.pins import read_digests
from modelintake.trust.store import load_store

_RETRY = "To judge a held model again with this, run `modelintake retry ID`."

_key_argument = click.argument("name", metavar="NAME|FINGERPRINT|FILE")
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
@reason_option()
@json_option
@click.pass_obj
def add(
    root: Root,
    name: str,
    file: Path,
    subject: str | None,
    issuer: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Trust the public keys in FILE as the signer NAME.

    FILE is a key from `keygen` or OpenSSL, a root certificate, an exported OpenPGP key, an SSH or minisign
    public key, or Sigstore's trusted root. Compare the fingerprint with one that you got by another way.
    """
    from modelintake.trust.keys import read_key_file, remarks

    known = load_store(root.trust).keys
    keys = read_key_file(edits.check_signer(name), file, subject=subject, issuer=issuer, known=known)
    notes = [
        f"These signatures need the {programs.PACKAGES[kind]} package, which is not installed."
        for kind in sorted({key.kind for key in keys} & programs.PROGRAMS.keys())
        if programs.verifier(kind) is None
    ]
    if any(key.kind == "certificate" and not key.subject for key in keys):
        notes.append(f"Every certificate under this one signs as {name}. If others share it, use --subject.")
    same = "\n".join(f"{name} has this key already: {key.kind} {key.fingerprint}" for key in keys)
    notes += [remark for key in keys for remark in remarks(key)]
    outcome = change(root, lambda store: edits.add_keys(store, keys), reason)
    report(outcome, as_json, unchanged=same, notes=notes, keys=list(map(_shown, keys)))


@command.command()
@_key_argument
@reason_option()
@json_option
@click.pass_obj
def retire(root: Root, name: str, reason: str | None, as_json: bool) -> None:
    """Take no new model from a signer, or from one key.

    Give a signer, a public key's file, a subkey's fingerprint, or 8 or more characters from the start of a
    key's. What is installed stays. This cannot be undone.
    """
    report(_demote(root, name, "retired", reason), as_json)


@command.command()
@_key_argument
@dry_run_option
@reason_option()
@json_option
@click.pass_obj
def revoke(root: Root, name: str, dry_run: bool, reason: str | None, as_json: bool) -> None:
    """Distrust a signer or one key, and withdraw its models.

    Give a signer, a public key's file, a subkey's fingerprint, or 8 or more characters from the start of a
    key's. Each model that only it vouched for leaves every runtime for the quarantine. This cannot be
    undone. The exit code is 1 if a runtime may still serve one.
    """
    outcome = _demote(root, name, "revoked", reason, dry_run=dry_run)
    report(outcome, as_json, dry_run=dry_run, withdraws=True)


@command.command()
@_digests_argument
@reason_option()
@json_option
@click.pass_obj
def pin(root: Root, digests: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Vouch for digests, typed or from a checksum list.

    Give a model's digest, as `check` prints it, or the SHA-256 of a model that is a lone file or only
    GGUF files.
    """
    wanted = read_digests(digests)
    report(change(root, lambda store: edits.pin_all(store, wanted), reason), as_json, notes=[_RETRY])


@command.command()
@_digests_argument
@reason_option()
@json_option
@click.pass_obj
def unpin(root: Root, digests: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Take pins back. What is installed stays."""
    wanted = read_digests(digests)
    outcome = change(root, lambda store: edits.unpin(store, wanted), reason)
    report(outcome, as_json, unchanged="Nothing changed: no such pin is here.")


@command.command()
@_digests_argument
@dry_run_option
@reason_option()
@json_option
@click.pass_obj
def deny(root: Root, digests: tuple[str, ...], dry_run: bool, reason: str | None, as_json: bool) -> None:
    """Refuse digests for good, and withdraw their models.

    Give a model's digest, or the SHA-256 of an archive or of any file that a loader reads, whoever signed
    it. This cannot be undone. The exit code is 1 if a runtime may still serve a model.
    """
    wanted = read_digests(digests)
    outcome = change(root, lambda store: edits.deny(store, wanted), reason, dry_run=dry_run)
    report(outcome, as_json, dry_run=dry_run, withdraws=True)


@command.command()
@reason_option(required=True)
@json_option
@click.pass_obj
def reset(root: Root, reason: str, as_json: bool) -> None:
    """Start afresh after the trust store was lost, when there is no backup.

    The new store has no signer and no pin. It keeps each retirement, revocation and denial in the ledger.
    """
    from modelintake.cli.opening import open_box

    with open_box(root) as box:
        outcome = box.trust.reset(reason)
    report(outcome, as_json, unchanged="The trust store is empty.")


@command.command("list")
@json_option
@click.pass_obj
def list_(root: Root, as_json: bool) -> None:
    """List each key with its date and the models that rest on it, the pins and the denials.

    MODELS counts the installed ones, and PREVIOUS the versions that are kept for `rollback`.
    """
    from modelintake.cli.opening import open_box

    with open_box(root) as box:
        store = box.trust.read()
        use = box.trust.use(store)
    keys = [(key, use.get(key.fingerprint, KeyUse())) for key in store.keys]
    if as_json:
        emit(
            keys=[_shown(key) | asdict(used) for key, used in keys],
            pins=store.pins,
            denied=store.denied,
            updates=store.updates,
            barred=store.barred,
            lost=store.lost,
        )
        return
    keys.sort(key=lambda pair: pair[0].signer)
    if keys and width():
        rows = (
            (k.signer, k.state, k.kind, (use.added or "")[:10], use.models, use.previous) for k, use in keys
        )
        below = [[key.fingerprint, *filter(None, [key.subject])] for key, _ in keys]
        print_table(rows, ("SIGNER", "STATE", "KIND", "ADDED", "MODELS", "PREVIOUS"), below=below)
    elif keys:
        print_table(
            ((k.signer, k.state, k.kind, k.fingerprint, k.subject, *astuple(use)) for k, use in keys),
            ("SIGNER", "STATE", "KIND", "FINGERPRINT", "SUBJECT", "ADDED", "MODELS", "PREVIOUS"),
        )
    else:
        say("No signer is trusted. Add one with `modelintake trust add NAME FILE`.")
    for key, _ in keys:
        for subkey in (*key.retired_subkeys, *key.revoked_subkeys):
            say(f"{key.through(subkey).state} {key.signer}: subkey {key.fingerprint}/{subkey}")
    for fingerprint, signers in store.lost.items():
        say(f"lost {', '.join(signers) or 'a signer'}: {fingerprint}, which the box had before a reset")
    for fingerprint, state in store.barred.items():
        if not edits.select(store, fingerprint):
            say(f"{state} the key {fingerprint}, which this box does not have")
    for verb, digests in (("pinned", store.pins), ("denied", store.denied)):
        for digest in digests:
            say(f"{verb} {digest}")


def _demote(
    root: Root, which: str, state: KeyState, reason: str | None, *, dry_run: bool = False
) -> TrustOutcome:
    from modelintake.cli.opening import open_box  # needs Linux, and `trust pack` does not

    with open_box(root) as box:
        return box.trust.demote(which, state, reason, dry_run=dry_run)


def _shown(key: TrustedKey) -> dict[str, object]:
    return {field: value for field, value in asdict(key).items() if field != "material"}

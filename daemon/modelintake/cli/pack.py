import os
import signal
import sys
from pathlib import Path

import click

from modelintake.cli.common import emit, exit_code, json_option
from modelintake.cli.deliveries import name_option
from modelintake.cli.findings import print_findings
from modelintake.cli.pack_list import pack_list
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import say
from modelintake.cli.signing import key_option, out_argument, serial_option, signing_key
from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from modelintake.core.findings import Verdict
from modelintake.packing import hub, target
from modelintake.packing.against import against
from modelintake.packing.lists.entries import is_list, read_list
from modelintake.packing.pack import Checked, Order, Origin, Packed, pack
from modelintake.policy import values
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.signatures.bundle import SigningKey, fingerprint, fingerprints
from modelintake.system.root import Root
from modelintake.trust.store import load_trust


def _piece_size(_: click.Context, __: click.Parameter, typed: str | None) -> int | None:
    if typed is None:
        return None
    if typed.lower() == "fat32":
        return target.FAT32_PIECE
    try:
        size = values.size(typed.strip())
    except ValueError as expected:
        raise click.BadParameter(f"it must be `fat32`, or {expected}.") from None
    if size < 1:
        raise click.BadParameter("a piece cannot be empty.")
    # Whoever asks for 4 GiB means FAT32, which takes one byte less.
    return target.FAT32_PIECE if size == target.FAT32_LARGEST + 1 else size


@click.command()
@click.argument("source")
@out_argument
@key_option
@name_option
@serial_option
@click.option(
    "--include", metavar="PATTERN", multiple=True, help="With hf:, the weights to take, such as '*Q4_K_M*'."
)
@click.option("--strip-code", is_flag=True, help="Drop the model's own code and the settings that name it.")
@click.option(
    "--split",
    metavar="SIZE",
    callback=_piece_size,
    help="Cut larger files into pieces of this size, or `fat32`. A FAT32 stick is recognised without it.",
)
@click.option(
    "--against",
    "original",
    metavar="ORIGINAL",
    help="Compare the model with this path or hf:org/name, and sign the outcome. An edited one is refused.",
)
@click.option("--sign-anyway", is_flag=True, help="With --against, sign whatever the outcome is.")
@click.option("--convert", is_flag=True, help="Turn PyTorch checkpoints into safetensors.")
@click.option(
    "--policy",
    "policy_file",
    metavar="FILE",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="A copy of the box's policy. A model that it would hold is not packed.",
)
@click.option("--signer", metavar="NAME", help="The box's name for the key, for the policy's `signers`.")
@click.option(
    "--update", is_flag=True, help="With a list, take each model as it is today, and not as locked."
)
@json_option
@click.pass_obj
def command(
    root: Root,
    source: str,
    out: Path,
    key_name: str,
    name: str | None,
    serial: int,
    include: tuple[str, ...],
    strip_code: bool,
    split: int | None,
    original: str | None,
    sign_anyway: bool,
    convert: bool,
    policy_file: Path | None,
    signer: str | None,
    update: bool,
    as_json: bool,
) -> None:
    """Check a model as the box would, and make the folder OUT a signed package of it.

    SOURCE is a folder, a file, or hf:org/name[@revision]. Only the files that the box would install are
    written, and nothing is if the box would refuse the model. The checks run on a copy in a temporary
    folder: set TMPDIR to choose the disk.

    SOURCE may also be a list of models, NAME.yaml. OUT is then the stick, which gets a folder for each
    model. NAME.lock records what was packed, and a second run writes only what changed.
    """
    entries = None
    if is_list(source):
        own = {"name": name, "include": include, "against": original, "sign_anyway": sign_anyway}
        _refuse_entry_options(own | {"convert": convert, "strip_code": strip_code})
        entries = read_list(Path(source))
    elif update:
        raise UsageError("--update goes with a list of models, whose name ends in .yaml.")
    else:
        target.require_empty(out)
    from_hub = source.startswith(hub.PREFIX)
    if include and not from_hub:
        raise UsageError(
            "--include chooses what to download from hf:. To pack one local file, give its path."
        )
    if sign_anyway and original is None:
        raise UsageError("--sign-anyway goes with --against ORIGINAL.")
    own_policy = root.policy if os.access(root.policy, os.R_OK) else None
    policy = load_policy(path) if (path := policy_file or own_policy) else Policy(version=1)
    trust = load_trust(root.trust) if os.access(root.trust, os.R_OK) else Trust()
    key = signing_key(key_name)
    signer = signer or _signer_of(key, Path(key_name).stem, policy, trust)
    order = Order(out, key, serial, name, split, strip_code, convert, policy_file is not None, signer)
    _unwind_on_signals()
    if entries:
        pack_list(Path(source), entries, order, policy, trust, update, as_json)
    with progress_bar() as progress:

        def vet(checked: Checked) -> Checked:
            if original is None:
                return checked
            return against(checked, original, anyway=sign_anyway, progress=progress, remark=_remark)

        if from_hub:
            remote = hub.resolve(source, include, remark=_remark, convert=convert)
            target.require_room(out, remote.sizes, target.NO_ROOM)
            with hub.download(remote, progress, _remark) as (origin, done):
                packed = pack(origin, order, policy, trust, progress, vet)
                if packed.package:
                    done()
        else:
            packed = pack(Origin(Path(source)), order, policy, trust, progress, vet)
    mark = fingerprint(key.public_key())
    if as_json:
        emit(
            results=packed.results,
            package=packed.package,
            path=str(out) if packed.package else None,
            key=mark,
        )
    else:
        _report(packed, out, mark)
    sys.exit(0 if packed.package else exit_code(packed.results))


def _refuse_entry_options(given: dict[str, object]) -> None:
    for word in (word for word, value in given.items() if value):
        raise UsageError(f"--{word.replace('_', '-')} is for one model. In a list, give its entry `{word}`.")


def _signer_of(key: SigningKey, stem: str, policy: Policy, trust: Trust) -> str | None:
    """By this machine's trust store, or else by the key file's name if the policy has such a signer."""
    mark = fingerprint(key.public_key())
    known = (one.signer for one in trust.keys if mark in fingerprints(one))
    return next(known, None) or next((name for name in policy.signers if name.lower() == stem.lower()), None)


def _unwind_on_signals() -> None:
    """As for Ctrl-C, so that what was half written is removed. A signal that is ignored stays so."""
    for number in filter(None, (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP"))):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _remark(line: str) -> None:
    say(line, err=True)


def _report(packed: Packed, out: Path, signer: str) -> None:
    for result in packed.results:
        if packed.package is None:
            verb = {Verdict.ACCEPTED: "accept", Verdict.HELD: "hold"}.get(result.verdict, "refuse")
            say(f"The box would {verb} {result.name}.")
        else:
            sizes = [file.size for file in result.files if file.installed]
            say(f"Packed {result.name}: {text.plural(len(sizes), 'file')}, {text.size(sum(sizes))}")
            say(f"  Digest: {result.digest}")
        if packed.package and result.verdict is Verdict.HELD:
            say("  The box will hold this model until somebody approves it:", fg="yellow", bold=True)
        print_findings(result.findings)
    if packed.package is None:
        say("Nothing was signed or written.")
        return
    for file in packed.package.converted:
        say(f"{file.path} was made from {file.source}.")
    for split in packed.package.split:
        say(f"{split.path} is in {len(split.pieces)} pieces, which the box joins.")
    say(f"Signed as serial {packed.package.serial} with the key {signer}.")
    say(f"{out} is written and synced.")

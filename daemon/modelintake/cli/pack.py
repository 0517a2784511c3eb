import os
import sys
from pathlib import Path

import click

from modelintake.cli.common import emit, exit_code, json_option
from modelintake.cli.deliveries import name_option
from modelintake.cli.display import print_findings, say
from modelintake.cli.progress import progress_bar
from modelintake.cli.signing import key_option, out_argument, serial_option, signing_key
from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from modelintake.core.findings import Verdict
from modelintake.packing import hub, target
from modelintake.packing.against import against
from modelintake.packing.pack import Checked, Order, Origin, Packed, pack
from modelintake.policy import values
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.signatures.bundle import fingerprint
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
@json_option
@click.pass_obj
def command(
    root: Root,
    source: str,
    out: Path,
    key_file: Path,
    name: str | None,
    serial: int,
    include: tuple[str, ...],
    strip_code: bool,
    split: int | None,
    original: str | None,
    sign_anyway: bool,
    as_json: bool,
) -> None:
    """Check a model as the box would, and make the folder OUT a signed package of it.

    SOURCE is a folder, a file, or hf:org/name[@revision]. Only the files that the box would install are
    written, and nothing is if the box would refuse the model. The checks run on a copy in a temporary
    folder: set TMPDIR to choose the disk.
    """
    from_hub = source.startswith(hub.PREFIX)
    if include and not from_hub:
        raise UsageError(
            "--include chooses what to download from hf:. To pack one local file, give its path."
        )
    if sign_anyway and original is None:
        raise UsageError("--sign-anyway goes with --against ORIGINAL.")
    target.require_empty(out)
    order = Order(out, signing_key(key_file), serial, name, split, strip_code)
    policy = load_policy(root.policy) if os.access(root.policy, os.R_OK) else Policy(version=1)
    trust = load_trust(root.trust) if os.access(root.trust, os.R_OK) else Trust()
    with progress_bar() as progress:

        def vet(checked: Checked) -> Checked:
            if original is None:
                return checked
            return against(checked, original, anyway=sign_anyway, progress=progress, remark=_remark)

        if from_hub:
            remote = hub.resolve(source, include, remark=_remark)
            target.require_room(out, remote.sizes, target.NO_ROOM)
            with hub.download(remote, progress, _remark) as (origin, done):
                packed = pack(origin, order, policy, trust, progress, vet)
                if packed.package:
                    done()
        else:
            packed = pack(Origin(Path(source)), order, policy, trust, progress, vet)
    signer = fingerprint(order.key.public_key())
    if as_json:
        emit(
            results=packed.results,
            package=packed.package,
            path=str(out) if packed.package else None,
            key=signer,
        )
    else:
        _report(packed, out, signer)
    sys.exit(0 if packed.package else exit_code(packed.results))


def _remark(line: str) -> None:
    say(line, err=True)


def _report(packed: Packed, out: Path, signer: str) -> None:
    for result in packed.results:
        if packed.package is None:
            say(
                f"The box would {'accept' if result.verdict is Verdict.ACCEPTED else 'refuse'} {result.name}."
            )
        else:
            sizes = [file.size for file in result.files if file.installed]
            say(f"Packed {result.name}: {text.plural(len(sizes), 'file')}, {text.size(sum(sizes))}")
            say(f"  Digest: {result.digest}")
        if packed.package and result.verdict is Verdict.HELD:
            click.secho("  The box will hold this model until somebody approves it:", fg="yellow", bold=True)
        print_findings(result.findings)
    if packed.package is None:
        say("Nothing was signed or written.")
        return
    for split in packed.package.split:
        say(f"{split.path} is in {len(split.pieces)} pieces, which the box joins.")
    say(f"Signed as serial {packed.package.serial} with the key {signer}.")
    say(f"{out} is written and synced.")

import click

from modelintake.cli.common import finish, json_option, printable_argument, reason_option
from modelintake.cli.opening import open_box
from modelintake.policy import values
from modelintake.system.root import Root


def _sha256(text: str) -> str:
    try:
        return values.sha256(text.strip())
    except ValueError as expected:
        raise click.BadParameter(f"it must be {expected}.") from None


@click.command()
@click.argument("which", metavar="ID|NAME", callback=printable_argument)
@reason_option(required=True)
@click.option(
    "--sha256",
    "hashes",
    metavar="HEX",
    multiple=True,
    type=_sha256,
    help="A weight file's hash from the publisher's page, which must match. May be repeated.",
)
@json_option
@click.pass_obj
def command(root: Root, which: str, reason: str, hashes: tuple[str, ...], as_json: bool) -> None:
    """Waive the holds that `review ID` lists, for this very model alone.

    The model is then tried and installed. A quarantined model cannot be approved. Where the policy needs
    several people, the model stays held until the last of them has approved it.
    """
    with open_box(root) as box:
        result = box.approve(box.number_of(which), reason, hashes)
        behind = box.left_behind([result])
    finish([result], as_json, behind)

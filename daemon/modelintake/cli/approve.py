import click

from modelintake.cli.common import finish, json_option
from modelintake.cli.session import open_intake
from modelintake.policy import values
from modelintake.system.root import Root
from modelintake.upkeep.review import approve


def _sha256(text: str) -> str:
    try:
        return values.sha256(text.strip())
    except ValueError as expected:
        raise click.BadParameter(f"it must be {expected}.") from None


@click.command()
@click.argument("number", metavar="ID", type=int)
@click.option("--reason", required=True, help="Why it may come in. Recorded with your name.")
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
def command(root: Root, number: int, reason: str, hashes: tuple[str, ...], as_json: bool) -> None:
    """Waive the holds that `show ID` lists, for this very model alone.

    The model is then tried and installed. A quarantined model cannot be approved.
    """
    if not reason.strip():
        raise click.BadParameter("say why, for the ledger.", param_hint="--reason")
    with open_intake(root) as intake:
        result = approve(intake, number, reason, hashes)
    finish([result], as_json)

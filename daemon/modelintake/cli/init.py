import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.opening import open_box
from modelintake.cli.screen import print_table, say
from modelintake.policy.load import preset
from modelintake.system.root import Root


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
    with open_box(root) as box:
        wrote = box.set_up(policy or "default")
    places = {"policy": str(root.policy), "drop": str(root.drop), "state": str(root.state)}
    if as_json:
        emit(**places, wrote_policy=wrote)
        return
    print_table((f"{what.capitalize()}:", place) for what, place in places.items())
    if not wrote:
        other = f" To replace it, copy {preset(policy)} over it." if policy else ""
        say(f"The policy that was there is kept.{other}")

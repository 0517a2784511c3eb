import difflib

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.screen import print_table, say
from modelintake.core.codes import CODES, EFFECTS, Code
from modelintake.core.errors import UsageError


@click.command()
@click.argument("code", required=False)
@json_option
def command(code: str | None, as_json: bool) -> None:
    """Say what a finding CODE means and what to do about it. With no CODE, list them all."""
    if code is None:
        if as_json:
            emit(codes=[_shown(name, known) for name, known in CODES.items()])
        else:
            print_table(((name, known.effect) for name, known in CODES.items()), ("CODE", "EFFECT"))
        return
    name = code.strip().lower().replace("_", "-")
    if (known := CODES.get(name)) is None:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, CODES, n=1))
        raise UsageError(f"{code} is not a finding code.{hint} `modelintake explain` lists them.")
    if as_json:
        emit(**_shown(name, known))
    else:
        for line in (f"{name}: {known.meaning}", EFFECTS[known.effect], f"Next: {known.fix}"):
            say(line)


def _shown(name: str, known: Code) -> dict[str, str]:
    return {"code": name, "effect": known.effect, "meaning": known.meaning, "fix": known.fix}

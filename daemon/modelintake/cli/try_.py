import sys

import click
from msgspec import structs

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.display import trial_line
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core.portrait import TriedModel, Tryout
from modelintake.system.root import Root


@click.command()
@click.argument("which", metavar="ID|NAME", callback=printable_argument)
@click.option("--prompt", "questions", metavar="TEXT", multiple=True, help="Ask this too. May be repeated.")
@json_option
@click.pass_obj
def command(root: Root, which: str, questions: tuple[str, ...], as_json: bool) -> None:
    """Run a model in the sandbox on the policy's `trial.prompts`, and install nothing.

    A held model runs beside the version that it would replace. An installed model's record takes the new
    trial, and the model stays whatever the outcome.

    Exit code 0 means that the trial passed, 1 that it failed, and 2 that none could run.
    """
    if not all(question.strip() for question in questions):
        raise click.BadParameter("it is empty.", param_hint="--prompt")
    with open_box(root) as box:
        found = box.try_out(which, [question.encode(errors="replace").decode() for question in questions])
    if as_json:
        emit(**structs.asdict(found))
    else:
        _print(found)
    sys.exit(found.exit_code)


def _print(found: Tryout) -> None:
    models = {"installed" if found.installed else "held": found.model}
    models |= {"installed": found.replaces} if found.replaces else {}
    for state, model in models.items():
        _print_trial(state, model)
    for prompt in dict.fromkeys(one.prompt for model in models.values() for one in model.answers):
        say()
        say(f"Asked: {prompt}")
        for state, model in models.items():
            for one in (one for one in model.answers if one.prompt == prompt):
                mark = "" if one.expect is None else " (as expected)" if one.matches else " (NOT as expected)"
                say(f"  {state}{mark}: {one.answer}", ours=False)
    say()
    if not found.installed:
        say(f"Nothing was installed. `modelintake review {found.model.id}` shows what else is known.")
    elif found.exit_code == 1:
        say(f"It stays installed. To take it out of use, run `modelintake remove {found.model.name}`.")
    elif found.exit_code == 0:
        say(f"This is now the trial on record for {found.model.name}.")


def _print_trial(state: str, model: TriedModel) -> None:
    line = trial_line(structs.replace(model.trial, answer=None))
    say(f"{state.capitalize()}: {model.name} (intake {model.id}): {line}")
    for item in model.trial.findings:
        say(f"  {item.code}: {item.message}")
        if item.code == "not-tried":
            say(f"    Next: {item.fix}")

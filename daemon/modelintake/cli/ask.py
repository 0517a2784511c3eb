import click

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.display import say
from modelintake.cli.session import open_intake
from modelintake.core.errors import UsageError
from modelintake.system.root import Root
from modelintake.trial.run import ask
from modelintake.upkeep.review import workbench


@click.command()
@click.argument("name", callback=printable_argument)
@click.argument("prompt")
@json_option
@click.pass_obj
def command(root: Root, name: str, prompt: str, as_json: bool) -> None:
    """Put one question to the installed model NAME, in the trial's sandbox."""
    prompt = prompt.encode(errors="replace").decode()
    with open_intake(root) as intake, workbench(intake) as scratch:
        installed = intake.store.ledger.installed()
        model = next((model for model in installed if model.name.lower() == name.lower()), None)
        if model is None:
            raise UsageError(f"No model is in use as {name}. `modelintake list` shows the names.")
        intake.progress("Asking", model.name, 0, 0)
        answer = ask(model, prompt, intake.policy().trial, scratch, installed)
    if as_json:
        emit(name=model.name, prompt=prompt, answer=answer)
        return
    for line in answer.split("\n"):
        say(line)

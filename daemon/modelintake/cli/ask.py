import click

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.opening import open_box
from modelintake.cli.screen import quote
from modelintake.system.root import Root


@click.command()
@click.argument("name", callback=printable_argument)
@click.argument("prompt")
@json_option
@click.pass_obj
def command(root: Root, name: str, prompt: str, as_json: bool) -> None:
    """Put one question to the installed model NAME, in the trial's sandbox."""
    prompt = prompt.encode(errors="replace").decode()
    with open_box(root) as box:
        name, answer = box.ask(name, prompt)
    if as_json:
        emit(name=name, prompt=prompt, answer=answer)
        return
    for line in answer.split("\n"):
        quote(line)

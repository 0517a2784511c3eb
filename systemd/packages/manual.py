"""Write man pages and shell completion from the commands themselves. Usage: python manual.py SHARE"""

import gzip
import inspect
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import click
from click.shell_completion import get_completion_class

PROGRAM = "modelintake"
COMPLETIONS = {
    "bash": "bash-completion/completions/modelintake",
    "zsh": "zsh/vendor-completions/_modelintake",
    "fish": "fish/vendor_completions.d/modelintake.fish",
}
EXIT_STATUS = (
    ("0", "Everything was accepted, or all is well."),
    ("1", "Something is held, quarantined or wrong."),
    ("2", "No decision: a failure, no model found, a bad policy or a wrong call."),
    ("78", "The daemon found a bad policy."),
)
FILES = (
    ("/etc/modelintake", "The policy and the trust store."),
    ("/var/lib/modelintake", "The models, the quarantine and the ledger."),
    ("/srv/modelintake/drop", "The drop folder."),
    ("/usr/share/doc/modelintake", "The manual."),
)


def children(context: click.Context) -> list[click.Context]:
    group = context.command
    if not isinstance(group, click.Group):
        return []
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    return [click.Context(each, context, name) for name, each in commands.items() if each and not each.hidden]


def walk(context: click.Context) -> Iterator[click.Context]:
    yield context
    for child in children(context):
        yield from walk(child)


def title(context: click.Context) -> str:
    return context.command_path.replace(" ", "-")


def summary(context: click.Context) -> str:
    return context.command.get_short_help_str(200)


def roff(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-")
    return "\n".join(rf"\&{line}" for line in escaped.splitlines())


def paragraph(text: str) -> str:
    """click marks a paragraph whose lines must be kept with a backspace."""
    return f".PP\n.nf\n{roff(text[2:])}\n.fi" if text.startswith("\b\n") else f".PP\n{roff(text)}"


def page(context: click.Context) -> str:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    prose = "\n\n".join(inspect.cleandoc(text) for text in (command.help, command.epilog) if text)
    lines = [
        f'.TH {title(context).upper()} 1 "" "{PROGRAM} {version(PROGRAM)}"',
        f".SH NAME\n{title(context)} \\- {roff(summary(context))}",
        f".SH SYNOPSIS\n{roff(usage)}",
        ".SH DESCRIPTION",
        *map(paragraph, prose.partition("\f")[0].split("\n\n")),
    ]
    options = (option.get_help_record(context) for option in command.get_params(context))
    for heading, rows in (
        ("OPTIONS", [record for record in options if record]),
        ("COMMANDS", [(f"{title(child)}(1)", summary(child)) for child in children(context)]),
        ("EXIT STATUS", () if context.parent else EXIT_STATUS),
        ("FILES", () if context.parent else FILES),
    ):
        if rows:
            lines += [f".SH {heading}", *(f".TP\n\\fB{roff(term)}\\fR\n{roff(text)}" for term, text in rows)]
    if context.parent:
        lines.append(f".SH SEE ALSO\n{roff(title(context.parent))}(1)")
    return "\n".join(lines) + "\n"


def write(share: Path, top: click.Command) -> None:
    files = {
        f"man/man1/{title(context)}.1.gz": gzip.compress(page(context).encode(), mtime=0)
        for context in walk(click.Context(top, info_name=PROGRAM))
    }
    for shell, path in COMPLETIONS.items():
        completion = get_completion_class(shell)
        assert completion
        files[path] = completion(top, {}, PROGRAM, "_MODELINTAKE_COMPLETE").source().encode()
    for path, data in files.items():
        (share / path).parent.mkdir(parents=True, exist_ok=True)
        (share / path).write_bytes(data)


if __name__ == "__main__":
    from modelintake.cli import cli

    write(Path(sys.argv[1]), cli)

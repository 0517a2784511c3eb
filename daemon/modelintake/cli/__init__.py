"""The `modelintake` command. Each subcommand is a module here, imported only when it is called."""

import gc
import io
import keyword
import os
import sys
from importlib import import_module

import click

from modelintake import __version__
from modelintake.system.root import Root

SECTIONS = {
    "Every day": {
        "status": "Say what is going on, and what waits for you.",
        "list": "List the installed models, or every intake.",
        "show": "Show one intake or model in full.",
        "import": "Take in a folder or a file now.",
        "unlock": "Type the password of an encrypted stick.",
        "check": "Give the verdict that `import` would, and keep nothing.",
        "diff": "Say how two models differ, and whether a quantisation is faithful.",
        "review": "Show what an approver should know of a model.",
        "try": "Run a held or installed model in the sandbox, and install nothing.",
        "approve": "Accept a held model.",
        "retry": "Judge a held or quarantined model again.",
        "rename": "Give an installed model another name.",
        "alias": "Give an installed model a second name, or take one away.",
        "remove": "Uninstall a model.",
        "rollback": "Go back to a model's previous version.",
        "recover": "Write an intake's files back to a folder.",
        "purge": "Empty intakes from the quarantine.",
        "ask": "Put one question to an installed model, in the sandbox.",
        "publish": "Make the policy's OCI registries match the ledger.",
        "explain": "Explain a finding code.",
    },
    "Signing": {
        "keygen": "Make a signing key.",
        "pack": "Check and sign a model, or a list of them, for the box.",
        "trust": "Manage signers, pins and denials.",
    },
    "Setting up": {
        "init": "Lay out the folders and write a policy.",
        "run": "Run the daemon.",
        "policy": "Check a policy file.",
        "reload": "Have the daemon read its policy again.",
        "doctor": "Check the installation, and say how to fix it.",
    },
    "Proving it": {
        "verify": "Hash the store again and check the ledger.",
        "audit": "Export the ledger for an auditor, or check an export.",
        "metrics": "Print metrics in Prometheus's text format.",
    },
}
_SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_SUMMARIES]  # in this module, `list` may be the command's module

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"{__name__}.{module}").command
        command.name, command.short_help = cmd_name, _SUMMARIES[cmd_name]
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _SUMMARIES and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for near in get_close_matches(args[0], _SUMMARIES, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), summary) for name, summary in section.items()])


@click.group("modelintake", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--root",
    metavar="DIR",
    envvar="MODELINTAKE_ROOT",
    help="Keep the policy, trust, drop folder and state under DIR. Also MODELINTAKE_ROOT.",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def cli(context: click.Context, root: str | None) -> None:
    """The front door for AI models on an air-gapped Linux box.

    Exit code 0 means all accepted or all well, 1 that something is held, quarantined or wrong, and 2 that
    no decision could be made.
    """
    if root == "":  # an unset shell variable must not mean the real box
        raise click.BadParameter("it is empty.", param_hint="--root")
    from modelintake.cli.ending import unwinding_on_signals
    from modelintake.cli.screen import speak_of

    context.with_resource(unwinding_on_signals())
    context.obj = Root.at(root)
    source = context.get_parameter_source("root")
    speak_of(context.obj, from_environment=source is click.core.ParameterSource.ENVIRONMENT)


def main() -> None:
    # NumPy would start a thread for each core, and we use it for nothing that they help with.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = cli.main(prog_name="modelintake", standalone_mode=False)
    except SystemExit:
        raise
    except BaseException as error:
        from modelintake.cli.errors import report

        status = report(error, as_json="--json" in sys.argv[1:])
    finally:
        gc.freeze()  # nor is any worth looking for on the way out
    sys.exit(status or 0)

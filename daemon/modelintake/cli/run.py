import os
import sys
from contextlib import suppress

import click

from modelintake.cli.common import emit, exit_code, json_option
from modelintake.core.errors import PolicyError, Stopping, UsageError
from modelintake.service.daemon import Daemon
from modelintake.service.drop.watcher import DropWatcher
from modelintake.service.logs import open_log
from modelintake.service.reporter import Reporter, Watcher
from modelintake.system import systemd
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root


@click.command()
@click.option("--once", is_flag=True, help="Take what is in the drop folders now, and exit.")
@click.option(
    "--log",
    "style",
    type=click.Choice(["auto", "journal", "json", "text"]),
    default="auto",
    help="How to log. By default, to the journal under systemd and as text elsewhere.",
)
@json_option
@click.pass_obj
def command(root: Root, once: bool, style: str, as_json: bool) -> None:
    """Watch the drop folders, and on the installed box also USB sticks.

    SIGHUP reloads the policy, and SIGTERM stops the daemon with exit code 0. It exits 78 on a bad policy.
    With --once, the exit code is that of the worst verdict, or 2 if a signal cuts it short.
    """
    if as_json and not once:
        raise click.UsageError("--json goes with --once. For a log in JSON, use --log json.")
    become_service_user(root)
    if once:
        sys.exit(_once(_reporter(root, style, as_json), as_json))
    with suppress(Stopping):
        _serve(_reporter(root, style, as_json))


def _reporter(root: Root, style: str, as_json: bool) -> Reporter:
    log = open_log(style)
    try:
        return Reporter(root, log)
    except UsageError as error:  # starting again would not help
        problems = error.problems if isinstance(error, PolicyError) else [str(error)]
        for problem in problems:
            log.error(problem, kind="policy")
        systemd.notify(STATUS=problems[0])
        if as_json:
            emit(results=[], error=str(error))
        sys.exit(os.EX_CONFIG)


def _serve(reporter: Reporter) -> None:
    watchers: list[Watcher] = [DropWatcher()]
    if reporter.root.is_system:
        from modelintake.service.usb.watcher import UsbWatcher

        watchers.append(UsbWatcher())
    daemon = Daemon(reporter, watchers)
    with daemon.running():
        daemon.serve()


def _once(reporter: Reporter, as_json: bool) -> int:
    daemon, results = Daemon(reporter, ()), []
    with reporter.box, daemon.running():
        daemon.turn()
        reporter.box.policy()
        results = DropWatcher().drain(reporter)
    if as_json:
        emit(results=results)
    return exit_code(results) if results else 0

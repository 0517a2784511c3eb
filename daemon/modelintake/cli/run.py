import os
import sys

import click

from modelintake.cli.common import emit, exit_code, json_option
from modelintake.core.errors import PolicyError, UsageError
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
    With --once, the exit code is that of the worst verdict.
    """
    if as_json and not once:
        raise click.UsageError("--json goes with --once. For a log in JSON, use --log json.")
    become_service_user(root)
    log = open_log(style)
    try:
        reporter = Reporter(root, log)
    except UsageError as error:  # starting again would not help
        problems = error.problems if isinstance(error, PolicyError) else [str(error)]
        for problem in problems:
            log.error(problem, kind="policy")
        systemd.notify(STATUS=problems[0])
        if as_json:
            emit(results=[], error=str(error))
        sys.exit(os.EX_CONFIG)
    if once:
        sys.exit(_once(reporter, as_json))
    watchers: list[Watcher] = [DropWatcher()]
    if root.is_system:
        from modelintake.service.usb.watcher import UsbWatcher

        watchers.append(UsbWatcher())
    daemon = Daemon(reporter, watchers)
    with daemon.running():
        daemon.serve()


def _once(reporter: Reporter, as_json: bool) -> int:
    daemon, results = Daemon(reporter, ()), []
    with daemon.running():
        daemon.turn()
        reporter.box.policy()
        results = DropWatcher().drain(reporter)
    if as_json:
        emit(results=results)
    return exit_code(results) if results else 0

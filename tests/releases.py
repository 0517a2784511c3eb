"""The first release, a3dfdd8, installed from this repository's history, and boxes that it drives."""

import compileall
import copy
import fcntl
import hashlib
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing
from functools import cache
from pathlib import Path
from unittest.mock import patch

from tests import support
from tests.support import CACHE, PROJECT, Box, missing, program

FIRST = "a3dfdd8"


@cache
def installed(commit=FIRST):
    """The folder of that release: its checkout is in `source`, and its command is `bin/modelintake`.

    It has an environment of its own, because its confined children start from `sys.executable`. The
    dependencies are this environment's, so nothing is downloaded.
    """
    git = [program("git"), "-C", PROJECT]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        missing(f"the commit {commit} (`git fetch --unshallow` brings it)")
    libraries = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    recipe = repr((sys.executable, sys.version, libraries, Path(__file__).read_text()))
    home = CACHE / "releases" / f"{commit}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "finished").exists():
            shutil.rmtree(home, ignore_errors=True)
            _install(subprocess.check_output([*git, "archive", commit]), libraries, home)
            (home / "finished").touch()
    return home


def _install(archive, libraries, home):
    """What an editable install does, with no need of a build backend."""
    venv.create(home, symlinks=True)
    (source := home / "source").mkdir()
    subprocess.run(["tar", "--extract", "--no-same-owner"], input=archive, cwd=source, check=True)
    compileall.compile_dir(source / "daemon", quiet=1)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "release.pth").write_text("".join(f"{path}\n" for path in (source / "daemon", *libraries)))
    command = home / "bin/modelintake"
    command.write_text(f"#!{home}/bin/python\nfrom modelintake.cli import main\n\nmain()\n")
    command.chmod(0o755)


class OldBox(Box):
    """A root, driven through the first release's command."""

    def run(self, *arguments, **options):
        with self._command():
            return super().run(*arguments, **options)

    def start(self):
        with self._command():
            return super().start()

    def upgraded(self):
        """The same root, driven through today's command. Nothing has opened it yet."""
        box = copy.copy(self)
        box.__class__ = Box
        return box

    @staticmethod
    def _command():
        return patch.object(support, "COMMAND", str(installed() / "bin/modelintake"))


def ledger(box):
    """A connection to the box's ledger, for a `with`. It commits each statement."""
    return closing(sqlite3.connect(box.state / "private/ledger.db", isolation_level=None))


def stored_format(box):
    with ledger(box) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]

"""A box with a long history: its commands, and its daemon at rest."""

import os
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from fixtures import tiny
from modelintake.store import ownership
from modelintake.store.store import Store
from modelintake.system.root import Root
from tests.bench.measure import compare, in_turns, report, timed
from tests.bench.reading import growth
from tests.support import COMMAND, Box

IDLE_SECONDS = 65  # the daemon looks at its runtimes once a minute


def box_with(top, count, *, upgrades=False):
    """One installed model, and one held intake that is recorded over and over.

    With `upgrades`, every other one is recorded as a new version of the installed model.
    """
    box = Box(top / f"root-{count}")
    box.run("import", tiny.gguf(top / "a.gguf"), expect=0)
    box.policy(require="signed")
    box.run("import", tiny.safetensors(top / "b"), expect=1)
    with Store(Root.at(box.root), "bench") as store, store.change():
        db, (installed, held) = store.ledger.db, (store.ledger.record(n).result for n in (1, 2))
        for number in range(3, count + 1):
            columns = "delivery, digest, verdict, waiting, release, result, facts, tree"
            db.run(f"INSERT INTO intakes SELECT ?, {columns} FROM intakes WHERE id = 2", number)
            db.run("INSERT INTO kept SELECT ?, area, sha256, size FROM kept WHERE intake = 2", number)
            result = replace(installed, digest=f"{number:064x}") if upgrades and number % 2 else held
            ownership.write_result(store, replace(result, id=number), "intake")
    return box


def commands(top):
    small, box = box_with(top, 1_000), box_with(top, 10_000)

    def command(root, *words):
        return lambda: timed(COMMAND, "--root", root.root, *words)

    bare, *costs = in_turns(
        lambda: timed(sys.executable, "-c", "pass"), command(box, "status"), command(box, "--help"), rounds=21
    )
    for name, cost in zip(("status with 10,000 intakes", "--help"), costs, strict=True):
        compare(f"{name} / python -c pass", cost, bare, most=10)
    for words in (["list", "--all"], ["verify"], ["import", top / "a.gguf"]):
        growth(f"1,000 intakes, {words[0]}", command(small, *words)(), command(box, *words)())
    export = ("audit", "export")
    growth(
        "1,000 intakes, audit export",
        command(small, *export, top / "1")(),
        command(box, *export, top / "2")(),
    )


def idle(top):
    box = box_with(top, 10_000)
    box.policy()
    tasks = Path(f"/proc/{box.start().pid}/task")

    def used():
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks.iterdir()) / 10**9

    try:
        tiny.gguf(box.drop / "c.gguf", seed=1)
        time.sleep(10)
        before = used()
        time.sleep(IDLE_SECONDS)
        report("the idle daemon: % of a core", 100 * (used() - before) / IDLE_SECONDS, most=0.2)
        pages = int(tasks.with_name("statm").read_text().split()[1])
        report("  MB", pages * os.sysconf("SC_PAGE_SIZE") / 10**6, most=70)
    finally:
        box.stop()

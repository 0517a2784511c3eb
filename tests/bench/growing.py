"""Costs that must follow the job: many models to register, a long ledger, a large tokenizer, leftovers."""

import json
import os
import time
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from fixtures import tiny
from modelintake.judge import workspace
from modelintake.service.drop.watcher import DropWatcher
from modelintake.service.logs import open_log
from modelintake.service.reporter import Reporter
from modelintake.system.root import Root
from tests.bench.measure import Cost, compare, in_turns, report, timed
from tests.bench.resting import box_with
from tests.runtimes.depot import Depot
from tests.support import COMMAND, Box

_FOLDER_RUNTIMES = {"llama-server": "gguf", "llama-cpp-python": "gguf", "hub-cache": "safetensors"}


def _register(top, kind, count):
    """In CPU seconds."""
    depot = Depot(top / f"{kind}-{count}-{time.monotonic_ns()}")
    depot.serve({"kind": kind})
    model = getattr(depot, _FOLDER_RUNTIMES[kind])("acme/m0")
    depot.models = {f"acme/m{n}": replace(model, name=f"acme/m{n}") for n in range(count)}
    began = time.process_time()
    assert not depot.reconcile()
    seconds = time.process_time() - began
    assert [row.state for row in depot.rows().values()] == ["registered"] * count
    return Cost(seconds, 0)


def registering(_):
    for kind in _FOLDER_RUNTIMES:
        with workspace(Path("/dev/shm")) as top:  # thousands of syncs would take minutes on a disk
            costs = in_turns(*(partial(_register, top, kind, count) for count in (1_000, 100)), rounds=3)
        compare(f"ten times 100 models to register, {kind}", *costs, most=12)


def export(top):
    box = box_with(top, 50_000, upgrades=True)
    cost = timed(COMMAND, "--root", box.root, "audit", "export", top / "out")
    report("MB to export 50,000 intakes", cost.megabytes, most=100, detail=f"{cost.seconds:.1f} s")
    report("  and to verify that export", timed(COMMAND, "audit", "verify", top / "out").megabytes, most=100)


def _write_tokenizer(path, tokens, merges, **style):
    vocabulary = {f"\N{LOWER ONE EIGHTH BLOCK}word{number}": number for number in range(tokens)}
    pairs = [[f"\N{LOWER ONE EIGHTH BLOCK}word{n % tokens // 10}", str(n % 10)] for n in range(10, merges)]
    tokenizer = {"added_tokens": [], "model": {"type": "BPE", "vocab": vocabulary, "merges": pairs}}
    path.write_text(json.dumps(tokenizer, ensure_ascii=False, **style))
    return path.stat().st_size / 10**6


def tokenizer(top):
    box = Box(top / "root")
    shapes = {
        "1,000,000 tokens": (1_000_000, 1_500_000, {"indent": 2}),
        "3,800,000 tokens": (3_800_000, 0, {"indent": 1}),
        "4,700,000 merges": (260_000, 4_700_000, {}),
    }
    for what, (tokens, merges, style) in shapes.items():
        folder = tiny.safetensors(top / f"m{tokens}")
        size = _write_tokenizer(folder / "tokenizer.json", tokens, merges, **style)
        cost = timed(COMMAND, "--root", box.root, "import", folder)
        detail = f"{cost.megabytes:.0f} MB for {size:.0f} MB, {cost.seconds:.1f} s"
        report(f"MB above a tokenizer.json's size, {what}", cost.megabytes - size, most=100, detail=detail)


def _pass_over(box):
    """CPU seconds of one pass over the drop folder, without the start of the process."""
    reporter = Reporter(Root.at(box.root), open_log("json"))
    with reporter.box, open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        began = time.process_time()
        assert DropWatcher().drain(reporter) == []
        return Cost(time.process_time() - began, 0)


def _first_sight(box):
    (box.state / "private/dropped.json").unlink(missing_ok=True)
    return _pass_over(box)


def leftovers(top):
    boxes = []
    for count in (2_000, 200):
        boxes.append(box := Box(top / f"root-{count}"))
        box.policy(drop={"settle": "0s"})
        for number in range(count):
            tiny.write(box.drop / f"folder-{number}/letter.docx", "no model")
    for what, run in ("first seen", _first_sight), ("after a restart", _pass_over):
        costs = in_turns(*(partial(run, box) for box in boxes), rounds=3)
        compare(f"ten times 200 left-over folders, {what}", *costs, most=12)

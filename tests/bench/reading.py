"""Finding and inspecting: against other readers, past the limits, and at ten times the usual size."""

import json
import shutil
import subprocess
import sys

import gguf
import numpy as np

from fixtures import oversize, tiny
from tests.bench.measure import Cost, called, compare, in_turns, report, timed
from tests.formats.looking import assert_clean
from tests.support import COMMAND, Box

FIND = """
import sys
from modelintake.delivery.find import find
from modelintake.source.tree import FolderTree
assert len(find(FolderTree(sys.argv[1]), keep_all=False).candidates) == 12
"""


def headers(top):
    tokens = [f"token{number}" for number in range(150_000)]
    metadata = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": [f"{token} a" for token in tokens]}
    metadata |= {"tokenizer.ggml.scores": None, "tokenizer.ggml.token_type": np.ones(len(tokens), "<i4")}
    path = tiny.gguf(top / "a.gguf", metadata=metadata)
    costs = in_turns(lambda: called(assert_clean, path), lambda: called(gguf.GGUFReader, path), rounds=3)
    compare("GGUF header of 150,000 tokens / gguf.GGUFReader", *costs, most=0.05)

    vocabulary = {f"\N{LOWER ONE EIGHTH BLOCK}word{number}": number for number in range(262_144)}
    merges = [[f"left{number}", f"r{number % 999}"] for number in range(514_906)]
    tokenizer = {"added_tokens": [], "model": {"type": "BPE", "vocab": vocabulary, "merges": merges}}
    text = json.dumps(tokenizer, indent=2, ensure_ascii=False)
    folder = tiny.safetensors(top / "model", files={"tokenizer.json": text})
    del tokens, metadata, vocabulary, merges, tokenizer  # or the collector slows both down
    ours, theirs = in_turns(
        lambda: called(assert_clean, folder), lambda: called(json.load, (folder / "tokenizer.json").open())
    )
    compare(f"tokenizer.json of {len(text.encode()) / 10**6:.0f} MB / json.load", ours, theirs, most=2)


def finding(top):
    for number in range(100_000):
        tiny.write(
            top / f"folder{number // 500}/{number}.{('jpg', 'txt', 'docx', 'json', 'dat')[number % 5]}",
            "x" * 99,
        )
    for number in range(6):
        tiny.gguf(top / f"folder{number}/m{number}.gguf")
        tiny.safetensors(top / f"model{number}")
    ours, theirs = in_turns(
        lambda: timed(sys.executable, "-c", FIND, top), lambda: timed("find", top, "-printf", "%s %T@\n")
    )
    detail = f"{ours.seconds:.2f} s / {theirs.seconds:.2f} s"
    report(
        "finding among 100,000 files, less 1 s / find",
        (ours.seconds - 1) / theirs.seconds,
        most=3,
        detail=detail,
    )


def limits(top):
    box, seconds = Box(top / "root"), {}
    for build in oversize.CASES:
        build(top / "delivery")
        command = [*oversize.CAP, COMMAND, "--root", box.root, "import", top / "delivery"]
        seconds[build.__name__] = timed(*command, statuses=(1, 2)).seconds
        shutil.rmtree(top / "delivery")
    slowest = max(seconds, key=seconds.get)
    report(
        f"seconds to refuse, the slowest of {len(seconds)} limits", seconds[slowest], most=5, detail=slowest
    )


def _tensors(folder, count):
    tiny.safetensors(folder, tensors={f"t{number}": np.ones(4, "<f4") for number in range(count)})


def _gguf_tensors(folder, count):
    tiny.gguf(folder / "a.gguf", tensors={f"t{number}": np.ones(4, "<f4") for number in range(count)})


def _files(folder, count):
    tiny.checksums(tiny.safetensors(folder, files={f"{n}_config.json": {"n": n} for n in range(count)}))


def _shards(folder, count):
    tensors = {f"t{number}": np.ones(4, "<f4") for number in range(count)}
    tiny.checksums(tiny.safetensors(folder, shards=count, tensors=tensors))


def growth(what, small, large):
    detail = (
        f"{large.seconds:.2f} s / {small.seconds:.2f} s, {large.megabytes:.0f} MB / {small.megabytes:.0f} MB"
    )
    ratio = max(large.seconds / small.seconds, large.megabytes / small.megabytes)
    report(f"ten times {what}: time or memory", ratio, most=10, detail=detail)


def scaling(top):
    for build, usual in (_tensors, 10_000), (_gguf_tensors, 10_000), (_files, 300), (_shards, 200):
        costs: list[Cost] = []
        for count in (usual, 10 * usual):
            build(folder := top / f"{build.__name__}{count}", count)
            box = Box(folder.with_suffix(".root"))
            subprocess.run(["sync"], check=True)
            costs.append(timed(COMMAND, "--root", box.root, "import", folder))
        growth(f"{usual:,}{build.__name__.replace('_', ' ')}", *costs)

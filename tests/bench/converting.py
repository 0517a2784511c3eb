"""`pack --convert`, beside `pack` of the safetensors that it made."""

import shutil

import numpy as np

from fixtures import tiny
from fixtures.checkpoints import View, checkpoint_bytes
from tests.bench.measure import compare, report, timed
from tests.support import COMMAND, Box, Signer


def convert(top):
    box = Box(top / "root")
    key, costs = Signer(box, "it-team").key, []

    def pack(source, out, *options):
        return timed(COMMAND, "--root", box.root, "pack", source, out, "--key", key, *options)

    for rows in (4_000, 40_000):  # 100 MB and 1 GB, half of it one transposed tensor
        flat = np.ones(rows * 3_125, "<f4")
        state = {
            "a.weight": flat.reshape(rows, -1),
            "b.weight": View(flat.copy(), 0, (3_125, rows), (1, 3_125)),
        }
        source = tiny.write(top / "source/a.pt", checkpoint_bytes(state))
        shutil.rmtree(top / "made", ignore_errors=True)
        costs.append(pack(source, top / "made", "--convert"))
    small, large = costs
    detail = f"{large.megabytes:.0f} MB / {small.megabytes:.0f} MB"
    report(
        "memory to convert 1 GB, against 100 MB", large.megabytes / small.megabytes, most=1.2, detail=detail
    )
    compare("pack --convert of 1 GB, against pack of the result", large, pack(top / "made", top / "again"))

"""Many mixed deliveries, with commands run beside the daemon. Usage: python -m tests.soak [COUNT]"""

import os
import shutil
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fixtures import broken, tiny
from modelintake import box as product
from modelintake.system.files import remove_tree
from modelintake.system.root import Root
from tests.support import Box, wait_for

BATCH = 20


def zipped(folder, seed):
    source = tiny.checksums(tiny.gguf(folder / "in" / f"{folder.name}.gguf", seed=seed).parent).parent
    shutil.make_archive(folder / "a", "zip", source)
    shutil.rmtree(source)


KINDS = [
    ("accepted", lambda at, seed: tiny.checksums(tiny.safetensors(at, seed=seed))),
    ("accepted", lambda at, seed: tiny.checksums(tiny.gguf_shards(at, stem=at.name, seed=seed)[0].parent)),
    ("accepted", zipped),
    ("held", lambda at, seed: tiny.gguf(at / f"{at.name}.gguf", seed=seed)),
    ("held", lambda at, seed: broken.nan_gguf(at / f"{at.name}.gguf", seed=seed)),
    ("quarantined", lambda at, seed: broken.remote_code(at, seed=seed)),
    ("quarantined", lambda at, seed: broken.pickle(at / "pytorch_model.bin")),
    ("quarantined", lambda at, seed: broken.cut_short(tiny.gguf(at / f"{at.name}.gguf", seed=seed))),
]


def meddle(box, done):
    """An admin at work. Gives the number of commands.

    Nothing is deleted while its originals wait in the drop folder, for they would then stay there.
    """

    def has_left(location):
        return not (box.drop / Path(location).relative_to(box.drop).parts[0]).exists()

    count = 0
    while not done.wait(1):
        count += 1
        if count % 10 == 9:
            box.run("verify", expect=0)
        elif count % 2:  # the daemon's memory follows the number of installed models, so that is kept level
            with product.Box(Root.at(box.root)) as opened:
                for record in opened.store.ledger.current()[BATCH:]:
                    if has_left(record.result.source.location):
                        opened.remove(record.result.name)
        elif waiting := box.json("status", expect=0)["waiting"]:
            first = waiting[0]
            approve = first["verdict"] == "held" and count % 4 == 0
            if approve or has_left(box.one("show", first["id"])["source"]["location"]):
                box.run(*(["approve", "--reason", "soak"] if approve else ["purge"]), first["id"], expect=0)
    return count


def usage(pid):
    resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident // 10**6, len(os.listdir(f"/proc/{pid}/fd"))


def soak(top, count):
    box, expected, samples, done = Box(top / "root"), {}, [], threading.Event()
    box.policy(require="checksum", drop={"settle": "0.2s", "patience": "1s"})
    daemon = box.start()
    try:
        with ThreadPoolExecutor(1) as beside:
            commands = beside.submit(meddle, box, done)
            try:
                for number in range(count):
                    expected[name := f"m{number}"], build = KINDS[number % len(KINDS)]
                    build(top / name, number)
                    (top / name).rename(box.drop / name)
                    if (number + 1) % BATCH == 0 or number + 1 == count:
                        wait_for(lambda: not any(box.drop.iterdir()), 600)
                        samples.append(usage(daemon.pid))
            finally:
                done.set()
    finally:
        box.stop()
    verdicts = [(event["name"], event["verdict"]) for event in box.events("verdict")]
    assert Counter(verdicts) == Counter(expected.items()) and not box.events("fault")
    box.run("verify", expect=0)
    (early_memory, early_files), (memory, files) = samples[len(samples) // 5], samples[-1]
    print(f"{count} deliveries got one right verdict each, beside {commands.result()} rounds of commands.")
    print(f"A fifth of the way in: {early_memory} MB, {early_files} descriptors. Last: {memory} MB, {files}.")
    assert memory <= early_memory * 1.1 and files <= early_files + 2


if __name__ == "__main__":
    top = Path(tempfile.mkdtemp(prefix="soak-"))
    soak(top, int(sys.argv[1]) if sys.argv[1:] else 1000)
    remove_tree(top)

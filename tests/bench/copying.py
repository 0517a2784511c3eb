"""`import` of large signed models, against the machine's own limit and against other tools."""

import hashlib
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys

import numpy as np

from fixtures import tiny
from modelintake.judge import workspace
from modelintake.packing.keypair import open_key
from modelintake.signatures import bundle, oms
from modelintake.system.files import remove_tree, sha256_of
from tests.bench.measure import Cost, cached_bytes, compare, forget, in_turns, report, timed
from tests.support import CACHE, COMMAND, Box, Signer, program

GB = 10**9
_SIDE = 4096  # of each F16 matrix


def write_weights(path, size, seed=0):
    """Gives the SHA-256."""
    matrix = np.random.default_rng(seed).normal(0, 0.02, _SIDE * _SIDE).astype("<f2").tobytes()
    starts = range(0, round(size / len(matrix)) * len(matrix), len(matrix))
    if path.suffix == ".gguf":
        head = b"GGUF" + struct.pack("<Iqq", 3, len(starts), 1)
        head += tiny.gguf_string("general.architecture") + tiny.gguf_value("x")
        head += b"".join(
            tiny.gguf_string(f"w{at}") + struct.pack("<IqqiQ", 2, _SIDE, _SIDE, 1, at) for at in starts
        )
        head += bytes(-len(head) % 32)
    else:
        shape = {"dtype": "F16", "shape": [_SIDE, _SIDE]}
        head = json.dumps(
            {f"{seed}.{at}": {**shape, "data_offsets": [at, at + len(matrix)]} for at in starts}
        )
        head = struct.pack("<Q", length := len(head) + -len(head) % 8) + head.encode().ljust(length)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in itertools.chain([head], itertools.repeat(matrix, len(starts))):
            file.write(chunk)
            digest.update(chunk)
        os.fsync(file.fileno())
    return digest.hexdigest()


def _sign(folder, digests, key):
    statement = oms.write_statement("model", digests, ("model.sig",))
    tiny.write(folder / "model.sig", bundle.sign(key, oms.PAYLOAD_TYPE, statement))


def _signed_import(root, signer, source, prefix=()):
    box = Box(root)
    box.policy(require="signed")
    box.run("trust", "add", "bench", signer.public, expect=0)
    return timed(*prefix, COMMAND, "--root", box.root, "import", source)


class Delivery:
    """A signed folder of weights, and each way to take it in. Each is timed from a fresh start."""

    def __init__(self, top, names, size, *, cold=False):
        self.top, self.folder, self.cold = top, top / "model", cold
        self.folder.mkdir()
        self.files = [self.folder / name for name in names]
        digests = {path.name: write_weights(path, size / len(names), n) for n, path in enumerate(self.files)}
        self.signer = Signer(Box(top / "root"), "bench")
        _sign(self.folder, digests, open_key(self.signer.key, bytes))

    def _ready(self):
        remove_tree(self.top / "root")
        remove_tree(self.top / "copy")
        os.sync()
        if self.cold:
            forget(*self.files)

    def ours(self, source=None, prefix=()):
        self._ready()
        return _signed_import(self.top / "root", self.signer, source or self.folder, prefix)

    def hashing(self):
        self._ready()
        return timed("openssl", "dgst", "-sha256", *self.files)

    def writing(self):
        self._ready()
        (self.top / "copy").mkdir()
        options = "bs=4M", "oflag=direct", "conv=fsync"
        costs = [
            timed("dd", f"if={path}", f"of={self.top}/copy/{path.name}", *options) for path in self.files
        ]
        return Cost(sum(cost.seconds for cost in costs), 0)

    def by_hand(self):
        self._ready()
        env = {**os.environ, "PROMPTFOO_DISABLE_TELEMETRY": "1", "NO_ANALYTICS": "1", "HOME": str(self.top)}
        chain = 'cp -r model copy && sync copy/* && sha256sum copy/* && "$0" scan --no-cache copy'
        return timed("sh", "-c", chain, _modelaudit(), cwd=self.top, env=env, statuses=(0, 1))

    def verifying(self):
        self._ready()
        options = "--signature", self.folder / "model.sig", "--public_key", self.signer.public
        return timed(program("model_signing"), "verify", "key", self.folder, *options)

    def against_the_limit(self, what, most=1.5, **options):
        ours, hashing, writing = in_turns(self.ours, self.hashing, self.writing, **options)
        detail = f"{ours.seconds:.2f} s; openssl {hashing.seconds:.2f} s, dd {writing.seconds:.2f} s"
        report(f"{what} / the limit", ours.seconds / max(hashing, writing).seconds, most=most, detail=detail)
        report("  MB in any process", ours.megabytes, most=100)
        return ours, hashing


def limit(top):
    for name in ("a.safetensors", "a.gguf"):
        with workspace(top) as place:
            Delivery(place, [name], 2 * GB).against_the_limit(f"import of 2 GB, {name}", most=1.1)


def tiny_models(top):
    """Half are GGUF files and half are folders, with one signature over each."""
    count, key = 40, Signer(Box(top / "root"), "bench")
    private = open_key(key.key, bytes)
    for number in range(count):
        folder = top / f"stick/tiny-{number}"
        if number % 2:
            tiny.gguf(folder / f"tiny-{number}.gguf", seed=number)
        else:
            tiny.safetensors(folder, seed=number)
        _sign(folder, {path.name: sha256_of(path) for path in folder.iterdir()}, private)

    def ours():
        remove_tree(top / "root")
        return _signed_import(top / "root", key, top / "stick")

    whole, bare = in_turns(ours, lambda: timed(sys.executable, "-c", "pass"))
    each = whole._replace(seconds=whole.seconds / count)
    compare(f"each of {count} tiny models in one import / python -c pass", each, bare, most=8)
    report("  MB in any process", whole.megabytes, most=100)


def _modelaudit():
    home = CACHE / "modelaudit"
    if not (home / "bin/modelaudit").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(
            [home / "bin/pip", "install", "modelaudit[safetensors]"], check=True, capture_output=True
        )
    return home / "bin/modelaudit"


def _one_file(top, name):
    delivery = Delivery(top, [name], 2 * GB)
    _modelaudit()
    ours, by_hand, verifying = in_turns(delivery.ours, delivery.by_hand, delivery.verifying, rounds=3)
    compare(f"cp, sha256sum and modelaudit / import, {name}", by_hand, ours, least=6)
    compare("  import / model_signing verify, which copies nothing", ours, verifying)


def safetensors(top):
    _one_file(top, "a.safetensors")


def gguf(top):
    _one_file(top, "a.gguf")


def large(top):
    size = min(20 * GB, shutil.disk_usage(top).free // 3)
    Delivery(top, ["a.gguf"], size, cold=True).against_the_limit(
        f"import of {size / GB:.0f} GB, cold", rounds=1
    )


def _shards(top, size):
    return Delivery(top, [f"a-0000{n}-of-00004.safetensors" for n in range(1, 5)], size)


def shards(top):
    delivery = _shards(top, 4 * GB)
    delivery.against_the_limit("import of four shards of 1 GB", rounds=3)
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    costs = in_turns(delivery.ours, lambda: delivery.ours(prefix=one_core), rounds=3)
    compare("  on all cores / on one", *costs, most=0.9)


def slow_source(top):
    """Four shards behind bindfs, at 100 MB/s."""
    delivery, slow, trace = _shards(top, GB), top / "slow", top / "trace"
    slow.mkdir()
    subprocess.run(
        [program("bindfs"), "--read-rate=100000000", "-o", "direct_io", delivery.folder, slow], check=True
    )
    try:
        paths = [slow / path.name for path in delivery.files]
        bare = ["sh", "-c", 'for f; do dd if="$f" of=/dev/null bs=4M; done', "sh", *paths]
        ours, read = in_turns(lambda: delivery.ours(slow), lambda: timed(*bare), rounds=1)
        detail = f"{ours.seconds:.2f} s / {read.seconds:.2f} s"
        report(
            "import at 100 MB/s, less 1 s / the bare read",
            (ours.seconds - 1) / read.seconds,
            most=1.05,
            detail=detail,
        )
        only = [word for path in paths for word in ("-P", path)]
        delivery.ours(
            slow,
            ["strace", "-ff", "-ttt", "-y", "-z", "-s0", "-o", trace, "-e", "read,pread64", *only],
        )
    finally:
        subprocess.run(["fusermount3", "-u", slow], check=True)
    lines = (line for part in top.glob("trace.*") for line in part.read_text().splitlines())
    lines = sorted(line for line in lines if "safetensors>" in line)
    reads = [(line.split("<")[1].split(">")[0], int(line.rpartition("= ")[2])) for line in lines]
    total = sum(path.stat().st_size for path in delivery.files)
    report("  bytes read / bytes in the model", sum(size for _, size in reads) / total, most=1.001)
    visits = len(list(itertools.groupby(path for path, size in reads if size > 2**16)))
    report("  moves to a file / files", visits / len(paths), most=1)


def page_cache(top):
    delivery = Delivery(top, ["a.gguf"], 2 * GB, cold=True)
    delivery.ours()
    files = [*delivery.files, *(top / "root/state/private/blobs").iterdir()]
    report("left in the page cache by an import / the model", cached_bytes(*files) / (2 * GB), most=0.05)

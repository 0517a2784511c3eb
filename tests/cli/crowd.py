"""A box after 200 intakes with long names, of every verdict."""

import pickle
from concurrent.futures import ThreadPoolExecutor

from fixtures import tiny
from tests.support import Box, Signer

STEM = "Meta-Llama-3.1-70B-Instruct-abliterated-uncensored"
SIGNED = "a-research-organisation/Qwen2.5-Coder-32B-Instruct-long-context"
SIGNER = "the-central-model-packaging-team"
SPACED = "a helper script of the people who trained it.py"
SHARDS = [f"pytorch_model-{number:05}-of-00060.bin" for number in range(1, 61)]
INTAKES = 200

_PICKLE = pickle.dumps({"weight": [1.0] * 50}, 4)
_EXTRAS = {
    "convert.py": "print(1)",
    SPACED: "print(2)",
    "training_args.bin": _PICKLE,
    ".gitattributes": "*.safetensors filter=lfs",
    "README.md": "---\nlicense: apache-2.0\n---\n" + "模型说明" * 60 + "\n" + "x" * 200,
}


def crowded(top):
    """Intakes 1 and 2 are two versions of SIGNED, 3 is held under that name, and 4 has the SHARDS.

    Most of the rest are pickles, which cost the least to judge.
    """
    box = Box(top / "root")
    signer = Signer(box, SIGNER).trusted()
    box.policy(require="signed")
    for seed in (1, 2):
        source = tiny.safetensors(top / f"v{seed}", seed=seed)
        package = signer.pack(source, top / f"package-{seed}", "--name", SIGNED, "--serial", seed)
        box.run("import", package, expect=0)
    wordy = "{{ '" + "Always answer in the manner of a tired librarian. " * 8 + "' }}" + tiny.TEMPLATE
    third = tiny.safetensors(top / "a folder with spaces in its name", seed=3, template=wordy, files=_EXTRAS)
    box.run("import", third, "--name", SIGNED, expect=1)
    for name in SHARDS:
        tiny.write(top / f"{STEM}-pickled" / name, _PICKLE + name.encode())
    box.run("import", top / f"{STEM}-pickled", expect=1)

    for seed in range(12):
        tiny.gguf(top / "held" / f"{STEM}-{seed}b" / f"{STEM}-{seed}b.gguf", seed=100 + seed)
        tiny.gguf(top / "fine" / f"{STEM}-{seed}a" / f"{STEM}-{seed}a.gguf", seed=200 + seed)
    box.run("import", top / "held", expect=1)
    box.policy()
    rest = range(INTAKES - 28)
    for number in rest:
        path = top / f"bad-{number % 2}" / f"{STEM}-{number}c" / "pytorch_model.bin"
        tiny.write(path, _PICKLE + bytes([number]))
    box.run("import", top / "fine", expect=0)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda half: box.run("import", top / f"bad-{half}", expect=1), (0, 1)))
    box.policy(require="signed")
    box.signer = signer
    return box

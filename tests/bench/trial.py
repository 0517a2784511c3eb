"""What the trial adds, which every other part leaves out."""

from importlib.util import find_spec

from fixtures import real
from tests.bench.measure import report
from tests.support import Box


def trial(top):
    if not find_spec("llama_cpp"):
        print("The trial is left out: run `make loaders runtimes` first.")
        return
    box = Box(top / "root")
    box.policy(trial={"mode": "required"})
    for source in (real.smollm_gguf(), real.download(real.SMOLLM)):
        result = box.one("import", source, expect=0)
        tried = result["trial"]
        detail = f"{tried['peak_memory'] / 10**6:.0f} MB, {tried['tokens_per_second']:.0f} tokens/s"
        report(f"seconds of trial, SmolLM2-135M as {result['format']}", tried["seconds"], detail=detail)

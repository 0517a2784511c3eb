"""Run atheris on each parser in turn. Usage: python -m tests.fuzz SECONDS [TARGET...]

Corpora and the inputs that crash are kept in the cache. Each crash belongs in test_targets.py.
"""

import subprocess
import sys

import atheris

from tests.support import CACHE

with atheris.instrument_imports(include=["modelintake"]):
    from tests.fuzz.targets import SEEDS, TARGETS


def fuzz(name, seconds):
    (corpus := CACHE / "fuzz" / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[TARGETS[name]]):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=4096", f"-artifact_prefix={corpus}-"]
    atheris.Setup([name, str(corpus), "-verbosity=0", "-print_final_stats=1", *options], TARGETS[name])
    atheris.Fuzz()


if __name__ == "__main__":
    seconds, *names = sys.argv[1:]
    if len(names) == 1:
        fuzz(names[0], seconds)
    else:
        command = [sys.executable, "-m", "tests.fuzz", seconds]
        failed = [name for name in names or TARGETS if subprocess.run([*command, name]).returncode]
        sys.exit(f"Faults in: {', '.join(failed)}" if failed else 0)

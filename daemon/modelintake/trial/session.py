"""One loader in its sandbox, seen from outside. Every way in which it can go wrong becomes a finding here."""

import os
import re
import signal
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from modelintake.core import limits, text
from modelintake.core.errors import Failure, Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format
from modelintake.system.child import Child, ChildDied, ChildOutOfMemory, ChildTimeout, Expected, Jail
from modelintake.system.files import remove_tree
from modelintake.trial.steps import Answer, Job, Limit, Loaded

T = TypeVar("T")

_TEMPLATE_SECONDS = 30
_SCRATCH_BYTES = 64 * limits.MIB
_THREAD_BYTES = 128 * limits.MIB  # address space for each core's stacks and heaps, mostly never touched
_LAST_GASP = re.compile(r"bad_alloc|memory allocation of \d+ bytes failed|failed to allocate|MemoryError")


class Loader(NamedTuple):
    name: str
    module: str
    packages: tuple[str, ...]
    extra: str
    overhead: int  # memory that it needs beside the weights

    def absent(self) -> str | None:
        lacking = [package for package in self.packages if not find_spec(package)]
        return f"{' and '.join(lacking)} {'are' if lacking[1:] else 'is'} not installed" if lacking else None

    @property
    def how_to_install(self) -> str:
        return f"Install the modelintake-loaders package, or modelintake's `{self.extra}` extra."


LOADERS: dict[Format, Loader] = {
    "gguf": Loader("llama-cpp-python", "llama_loader", ("llama_cpp",), "llama", 256 * limits.MIB),
    "safetensors": Loader(
        "transformers", "transformers_loader", ("torch", "transformers"), "transformers", 640 * limits.MIB
    ),
}


class Stopped(Exception):
    """The trial ends here, for these reasons."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(findings[0].message)
        self.findings = findings


class OutOfMemory(Exception):
    """Whose fault that is depends on how much there was."""


def cores() -> int:
    return len(os.sched_getaffinity(0))


class Session:
    """Starts the loader and has it run the built-in model first, so that a later fault is the model's."""

    def __init__(
        self, loader: Loader, scratch: Path, *, folders: list[Path], memory: int, size: int, timeout: float
    ) -> None:
        self.loader, self.version, self._timeout = loader, loader.name, timeout
        self._scratch = Path(tempfile.mkdtemp(dir=scratch)).absolute()
        env = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(self._scratch))
        env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}
        # Left on, Transformers asks the Hub for compiled code of its own accord.
        env |= {"USE_HUB_KERNELS": "0", "CUDA_VISIBLE_DEVICES": "", "USER": "modelintake"}
        mapped = size + limits.GIB + cores() * _THREAD_BYTES
        jail = Jail(folders, [self._scratch], memory=memory, file_size=_SCRATCH_BYTES, env=env)
        self.child = Child(
            f"modelintake.trial.{loader.module}", jail._replace(mapped=mapped, disk=_SCRATCH_BYTES)
        )

    def __enter__(self) -> Self:
        try:
            self._self_test()
        except BaseException:
            self.__exit__()
            raise
        self._deadline = time.monotonic() + self._timeout
        return self

    def __exit__(self, *_: object) -> None:
        self.child.close()
        remove_tree(self._scratch)

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.01)

    def load(self, job: Job) -> Loaded:
        return self._call("load", job, Loaded, "loading the model")

    def pose(self, prompt: str) -> str | None:
        """Why the chat template could not be used, or None."""
        try:
            problem: str | None = self._call(
                "pose", prompt, str | None, "applying the chat template", _TEMPLATE_SECONDS
            )
        except OutOfMemory:
            raise Stopped(
                finding("trial-failed", "The chat template never ends: it filled the memory.")
            ) from None
        return problem

    def run(self, tokens: int, seconds: float) -> Answer:
        return self._call(
            "run", Limit(tokens, min(seconds, self.seconds_left / 2)), Answer, "running the model"
        )

    def _self_test(self) -> None:
        try:
            if reason := self.child.unconfined:
                why = f"No trial ran, because this machine cannot confine a loader: {reason}."
                raise Stopped(finding("not-tried", why))
            self.version = text.printable(self.child.call("self_test", str(self._scratch), str))
        except (Failure, Refusal) as error:
            why = f"{self.loader.name} cannot run even its built-in model on this machine: {error}"
            raise Stopped(finding("not-tried", why)) from error

    def _call(
        self, function: str, argument: object, answer: Expected[T], doing: str, most: float | None = None
    ) -> T:
        seconds = min(self.seconds_left, most or self._timeout)
        try:
            return self.child.call(function, argument, answer, seconds)
        except ChildOutOfMemory as error:
            raise OutOfMemory from error
        except ChildTimeout as error:
            waited = text.duration(min(self._timeout, most or self._timeout))
            fix = None if most else "On a slow machine, raise `trial.timeout` and run `modelintake retry ID`."
            raise Stopped(
                finding("trial-failed", f"After {waited} it was still {doing}.", fix=fix)
            ) from error
        except ChildDied as error:
            # Only the kernel, short of memory, or an admin sends SIGKILL.
            if error.status == -signal.SIGKILL or _LAST_GASP.search(error.stderr[-limits.KIB :]):
                raise OutOfMemory from error
            if error.status in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
                raise Failure("internal-error", "The trial was stopped from outside.") from error
            raise Stopped(
                finding("trial-crashed", f"{self.loader.name} died while {doing}: {_death(error)}")
            ) from error
        except (Failure, Refusal) as error:
            # The child has read the model, so it does not get to pick any other code, nor the next step.
            code = "not-tried" if error.finding.code == "not-tried" else "trial-failed"
            raise Stopped(finding(code, error.finding.message)) from error


def _death(error: ChildDied) -> str:
    how = signal.strsignal(-error.status) if error.status < 0 else f"exit status {error.status}"
    telling = re.findall(r"GGML_ASSERT.*|what\(\).*|\w+\.(?:c|cpp|h):\d+: .*", error.stderr)
    return f"{how} ({telling[0].strip()})." if telling else f"{how}."

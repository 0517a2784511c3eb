"""The policy's keys, their types and their defaults."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Struct

from modelintake.core import limits
from modelintake.core.evidence import Level
from modelintake.core.model import Format

# The tags tell the loader how to read a value as people write it.
Size = Annotated[int, "size"]
Seconds = Annotated[float, "duration"]
Sha256 = Annotated[str, "sha256"]
Pattern = Annotated[str, "pattern"]
LoopbackUrl = Annotated[str, "url"]
Approvals = Annotated[bool | int, "approvals"]
Folder = Annotated[str, "folder"]
FilePath = Annotated[str, "file"]
RegistryUrl = Annotated[str, "registry"]
Form = Literal["modelpack", "ollama", "modelcar"]


class Lists(Struct, frozen=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Signer(Struct, frozen=True):
    names: tuple[str, ...] = ("*",)
    trust_updates: bool = False
    policy_updates: bool = False


class Usb(Struct, frozen=True):
    enabled: bool = True
    serials: tuple[str, ...] = ()
    require: Level | None = None


class Drop(Struct, frozen=True):
    folders: tuple[Folder, ...] = ()
    settle: Seconds = 5
    patience: Seconds = 600
    require: Level | None = None


class Prompt(Struct, frozen=True):
    prompt: str
    expect: Pattern  # searched for in the answer, ignoring case
    names: tuple[str, ...] = ("*",)


class TrialPolicy(Struct, frozen=True):
    mode: Literal["auto", "required", "off"] = "auto"
    timeout: Seconds = 600
    prompts: tuple[Prompt, ...] = ()


class RuntimeKind(NamedTuple):
    adapter: str  # `module:Class` in `modelintake.runtimes`
    keys: tuple[str, ...]  # which of `dir`, `url` and `api_key_file` it takes; the first says where it is


RUNTIME_KINDS = {
    "llama-server": RuntimeKind("llama_server:LlamaServer", ("dir", "url", "api_key_file")),
    "hub-cache": RuntimeKind("hub_cache:HubCache", ("dir",)),
    "ollama": RuntimeKind("ollama:Ollama", ("url", "api_key_file")),
    "llama-cpp-python": RuntimeKind("llama_cpp_python:LlamaCppPython", ("dir", "url", "api_key_file")),
    "folder": RuntimeKind("plain_folder:PlainFolder", ("dir",)),
}


class RuntimePolicy(Struct, frozen=True):
    kind: Annotated[str, "runtime"]
    dir: Folder | None = None
    url: LoopbackUrl | None = None
    api_key_file: FilePath | None = None
    names: tuple[str, ...] = ("*",)
    formats: tuple[Format, ...] = ("safetensors", "gguf")


class RegistryPolicy(Struct, frozen=True):
    url: RegistryUrl
    names: tuple[str, ...] = ("*",)
    forms: tuple[Form, ...] = ("modelpack", "ollama")
    ca: FilePath | None = None
    credentials: FilePath | None = None


class Policy(Struct, frozen=True):
    version: Literal[1]
    require: Level = Level.PINNED
    approvals: Approvals = True
    upgrades: Literal["replace", "review"] = "replace"
    formats: tuple[Format, ...] = ("safetensors", "gguf")
    other_files: Literal["set-aside", "refuse"] = "set-aside"
    max_model_size: Size = 2 * 1000**4
    min_free_space: Size = 2 * 1000**3
    max_quarantine_size: Size = limits.QUARANTINE_BYTES
    licenses: Lists = Lists()
    architectures: Lists = Lists()
    allowed_templates: tuple[Sha256, ...] = ()
    signers: dict[str, Signer] = {}
    usb: Usb = Usb()
    drop: Drop = Drop()
    trial: TrialPolicy = TrialPolicy()
    runtimes: tuple[RuntimePolicy, ...] = (RuntimePolicy("llama-server"), RuntimePolicy("hub-cache"))
    registries: tuple[RegistryPolicy, ...] = ()
    on_verdict: tuple[str, ...] = ()

    @property
    def approvers(self) -> int:
        """How many different people must approve a held model. With 0, nobody can."""
        return int(self.approvals)

    def required(self, source_kind: str) -> Level:
        """The evidence needed from a stick, a drop folder or `import`."""
        return {"usb": self.usb.require, "drop": self.drop.require}.get(source_kind) or self.require

    def signer(self, name: str) -> Signer:
        return next((rules for key, rules in self.signers.items() if key.lower() == name.lower()), Signer())

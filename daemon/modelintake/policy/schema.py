"""The policy's keys, their types and their defaults.

docs/policy-keys.md and schemas/policy.schema.json are made from these types and the comment on each key.
"""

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
    allow: tuple[str, ...] = ()  # those that may come in; with none, all may
    deny: tuple[str, ...] = ()  # those that are held, whatever `allow` says


class Signer(Struct, frozen=True):
    names: tuple[str, ...] = ("*",)  # the names that it may sign; any but `*` are also kept for it
    trust_updates: bool = False  # whether it may change the trust store
    policy_updates: bool = False  # whether its trust updates may also carry a policy


class Usb(Struct, frozen=True):
    enabled: bool = True  # whether sticks and discs are mounted at all
    serials: tuple[str, ...] = ()  # the only sticks that are mounted; with none, any is
    require: Level | None = None  # the evidence for this way in, in place of `require`


class Drop(Struct, frozen=True):
    folders: tuple[Folder, ...] = ()  # those that are watched; with none, the box's own is
    settle: Seconds = 5  # how long an entry must be still before it is judged
    patience: Seconds = 600  # how long to wait for the rest of an entry, and to keep its originals
    require: Level | None = None  # the evidence for this way in, in place of `require`


class Prompt(Struct, frozen=True):
    prompt: str  # what the model is asked
    expect: Pattern  # searched for in the answer, ignoring case
    names: tuple[str, ...] = ("*",)  # the models that are asked


class TrialPolicy(Struct, frozen=True):
    # `required` holds a model that could not be tried; `off` tries none
    mode: Literal["auto", "required", "off"] = "auto"
    timeout: Seconds = 600  # for one model
    prompts: tuple[Prompt, ...] = ()  # questions that a model must answer as expected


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
    kind: Annotated[str, "runtime"]  # which runtime this is
    dir: Folder | None = None  # its folder, in place of the usual one; not for `ollama`
    url: LoopbackUrl | None = None  # its server, on loopback; not for `hub-cache` or `folder`
    api_key_file: FilePath | None = None  # holds the key that its server asks for
    names: tuple[str, ...] = ("*",)  # the models that it gets
    formats: tuple[Format, ...] = ("safetensors", "gguf")  # the formats that it gets


class RegistryPolicy(Struct, frozen=True):
    url: RegistryUrl  # `https://`, or `http://` on loopback; a path goes before each repository
    names: tuple[str, ...] = ("*",)  # the models to publish; `[]` takes out all that the box has pushed
    forms: tuple[Form, ...] = ("modelpack", "ollama")  # the kinds of artifact to push
    ca: FilePath | None = None  # the CA's certificate in PEM or DER, in place of the system's
    credentials: FilePath | None = None  # holds one line, `USER:PASSWORD`, and only root can read it


class Policy(Struct, frozen=True):
    version: Literal[1]  # of the policy's format
    require: Level = Level.PINNED  # the least evidence with which a model comes in unasked
    approvals: Approvals = True  # whether `approve` works, or how many different people must approve
    # with `review`, a newer signed package is held until it is approved
    upgrades: Literal["replace", "review"] = "replace"
    formats: tuple[Format, ...] = ("safetensors", "gguf")  # those that may come in; the other is held
    # with `refuse`, one pickle or script refuses the whole model
    other_files: Literal["set-aside", "refuse"] = "set-aside"
    max_model_size: Size = 2 * 1000**4  # a larger model is held
    min_free_space: Size = 2 * 1000**3  # an intake fails before it leaves less
    max_quarantine_size: Size = limits.QUARANTINE_BYTES  # when full it takes no more, and deletes nothing
    # as the card, the config or the GGUF metadata states them; with several, all must be allowed
    licenses: Lists = Lists()
    architectures: Lists = Lists()  # as the config or the GGUF metadata states them
    allowed_templates: tuple[Sha256, ...] = ()  # chat templates that you have read and accept
    signers: dict[str, Signer] = {}  # what each may do; one that is not listed may sign any name
    usb: Usb = Usb()  # sticks and discs
    drop: Drop = Drop()  # drop folders
    trial: TrialPolicy = TrialPolicy()  # the run in a sandbox, before any runtime gets a model
    # who gets an accepted model
    runtimes: tuple[RuntimePolicy, ...] = (RuntimePolicy("llama-server"), RuntimePolicy("hub-cache"))
    registries: tuple[RegistryPolicy, ...] = ()  # the OCI registries that `publish` keeps in step
    on_verdict: tuple[str, ...] = ()  # a command and its arguments, run with no shell after each verdict

    @property
    def approvers(self) -> int:
        """How many different people must approve a held model. With 0, nobody can."""
        return int(self.approvals)

    def required(self, source_kind: str) -> Level:
        """The evidence needed from a stick, a drop folder or `import`."""
        return {"usb": self.usb.require, "drop": self.drop.require}.get(source_kind) or self.require

    def signer(self, name: str) -> Signer:
        return next((rules for key, rules in self.signers.items() if key.lower() == name.lower()), Signer())

"""One model as it lies in a delivery: which files are its own, under what names, and in what role."""

from dataclasses import dataclass, field
from typing import NamedTuple

from modelintake.core import filenames, kinds, limits, private_names
from modelintake.core.codes import Effect
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Change, FormerModel, Role, Weightless
from modelintake.core.text import shorten
from modelintake.delivery.listing import Fault, File, Folder, Part


class Member(NamedTuple):
    path: str
    file: File
    role: Role


class Layering(NamedTuple):
    """The layers of an OCI artifact that has to be unpacked."""

    paths: dict[str, str | None]  # in order, for each member: the file that it is, or None for a tar
    is_image: bool


@dataclass(eq=False)
class Candidate:
    name: str
    origin: str
    folder: Folder  # evidence is looked for here and above; `find` leaves it bare
    variant: str | None = None
    is_archive: bool = False
    layering: Layering | None = None
    private: bool = False  # see `core.private_names`
    revisions: tuple[str, ...] = ()
    members: dict[str, Member] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    origins: set[str] = field(default_factory=set)  # of its files, also those that must not be opened
    spent: list[Part] = field(default_factory=list)  # links, litter and bookkeeping that go with it
    changes: dict[str, Change] = field(default_factory=dict)  # by path; see `mark`
    weightless: Weightless | None = None
    former: list[FormerModel] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.origin = filenames.unicode(self.origin) or "."

    @property
    def size(self) -> int:
        """The bytes to copy, at most."""
        return sum(member.file.size for member in self.members.values())

    @property
    def parts(self) -> list[Part]:
        """The regular files that hold its bytes."""
        return [part for member in self.members.values() for part in member.file.parts]

    @property
    def paths(self) -> set[str]:
        """Every name in the delivery that it is made of."""
        return self.origins | {part.path for part in self.parts}

    @property
    def is_refused(self) -> bool:
        return any(item.effect is Effect.REFUSE for item in self.findings)

    def add(self, file: File, role: Role = Role.CONTENT, *, inside: str = "") -> str | None:
        """Take a file under its clean name, in the sub-folder `inside`. Gives the path that it got."""
        file.taken = True
        if file.origin in self.origins:
            return None
        self.origins.add(file.origin)
        folders = [filenames.clean(name) for name in inside.split("/") if name]
        name = filenames.clean(file.name)
        path = "/".join([*folders, name])
        self.findings += file.findings
        if file.fault is not Fault.LEADS_OUT:
            self.spent += file.links
        if file.fault:
            self.findings.append(_fault(file, path, role))
            return None
        if file.broken:
            for part in file.parts:
                self._put(
                    filenames.clean(part.entry.name), File(part.entry.name, part.path, (part,)), Role.ASIDE
                )
            return None
        if max(len(part.encode()) for part in (*folders, name)) > limits.NAME_BYTES - len("~99999"):
            self.findings.append(finding("over-limit", "The file's name is too long.", file=shorten(path)))
            path = shorten(name, limits.NAME_BYTES // 5)
        elif len(path.encode()) > limits.PATH_BYTES:
            self.findings.append(finding("over-limit", "The file's path is too long.", file=shorten(path)))
            path = name
        if role is Role.CONTENT and path in self.members:
            path = self._put(path, file, Role.ASIDE)
            self.findings.append(finding("set-aside", f"This is a second copy of {name}.", file=path))
            return path
        delivered = filenames.join(inside, file.origin.rpartition("/")[2])
        if role is Role.CONTENT and path != delivered and not file.findings:
            self.findings.append(finding("renamed", f"It came as {delivered}.", file=path))
        return self._put(path, file, role)

    def put(self, path: str, file: File, role: Role) -> None:
        """Take a sound file under a path that its layout gives it."""
        file.taken = True
        self.origins.add(file.origin)
        self.spent += file.links
        self._put(path, file, role)

    def make_private(self) -> None:
        """Go by the stand-in, and drop what was found so far, since that gives the name."""
        members = list(self.members.values())
        self.name, self.private, self.members, self.findings = private_names.STAND_IN, True, {}, []
        for member in members:
            self._put(private_names.STAND_IN, member.file, member.role)

    def mark(self, path: str | None, change: Change) -> None:
        """Record that release a3dfdd8 did otherwise with this member, so that its digest keeps working.

        A "dropped" member is added as content, because that digest needs its hash, and is not installed.
        The layout gives the `set-aside` note that says why.
        """
        if path in self.members:
            self.changes[path] = change

    def set_aside(self, file: File, why: str | None = None, *, inside: str = "") -> None:
        if path := self.add(file, Role.ASIDE, inside=inside):
            self.findings.append(finding("set-aside", why or _why_aside(file), file=path))

    def _put(self, path: str, file: File, role: Role) -> str:
        if path in self.members:
            path = f"{path}~{len(self.members)}"
        self.members[path] = Member(path, file, role)
        return path


def _why_aside(file: File) -> str:
    if file.kind in kinds.PICKLES:
        return "Loading a pickle runs code, so this file is not installed."
    if filenames.is_code_name(file.name):
        return "Code is never installed."
    return "This is neither safetensors nor GGUF, and is not installed."


def _fault(file: File, path: str, role: Role) -> Finding:
    target = shorten(file.links[-1].entry.target) if file.links else ""
    match file.fault:
        case Fault.DANGLING if role is not Role.CONTENT or filenames.is_document_name(path):
            return finding("set-aside", "This is a link to a file that was not brought.", file=path)
        case Fault.DANGLING:
            return finding(
                "not-downloaded",
                f"This is a link to {target}, which was not brought.",
                file=path,
                fix="Copy the folder with `cp -rL`, which copies what links point to, or download it with "
                "`hf download ORG/NAME --local-dir DIR`.",
            )
        case Fault.LEADS_OUT:
            message = f"This is a link to {target}, which is not a file in the delivery. It was not followed."
            return finding("unsafe-path", message, file=path)
        case Fault.HARD_LINK:
            return finding(
                "unsafe-path",
                "This is a hard link to a file outside the delivery. It was not read.",
                file=path,
                fix="Copy the file with `cp`, or run `modelintake import PATH` on its own folder.",
            )
    return finding("unsafe-path", "This is a FIFO, a socket or a device. It was not opened.", file=path)

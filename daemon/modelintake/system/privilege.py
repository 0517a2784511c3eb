"""Under `sudo`, a command stops being root before it parses a delivery or touches the state.

The service user owns the state, so root must never follow a path in there: it could be a planted link.
"""

import os
import signal
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn, TypeVar

import msgspec

from modelintake.core import limits
from modelintake.core.errors import Declined, Failure, PolicyError, Refusal, UsageError
from modelintake.core.findings import Finding
from modelintake.core.text import printable
from modelintake.system.root import Root

T = TypeVar("T")

SERVICE_USER = "modelintake"
_ANSWER_BYTES = limits.GIB  # of one piece
_FRAME = struct.Struct("=?I")  # whether it is the closing report, and its length
_NO_LOGIN = 2**32 - 1
_FIRST_UID = None if sys.platform == "win32" else os.getuid()  # before any drop

before_drop: list[Callable[[], None]] = []  # each ends something that would otherwise stay root


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


class _WorkReport(msgspec.Struct):
    usage: str | None = None
    declined: bool = False
    policy: list[str] | None = None
    refusal: Finding | None = None
    failure: Finding | None = None


def real_user() -> str:
    """The user who logged in, as the kernel records it, else the one who began this process."""
    if _FIRST_UID is None:
        import getpass

        return printable(getpass.getuser())
    with suppress(OSError, ValueError):
        if (uid := int(Path("/proc/self/loginuid").read_text())) != _NO_LOGIN:
            return user_name(uid)
    return user_name(_FIRST_UID)


def user_name(uid: int) -> str:
    import pwd

    with suppress(KeyError):
        return printable(pwd.getpwuid(uid).pw_name)
    return f"uid {uid}"


def account_to_become(root: Root) -> Account | None:
    """Whom `become_service_user` would turn this process into. None if it would stay as it is."""
    if sys.platform == "win32" or os.geteuid() != 0:
        return None
    import pwd

    if root.is_system:
        try:
            user = pwd.getpwnam(SERVICE_USER)
        except KeyError:
            raise UsageError(
                f"There is no user {SERVICE_USER}, so the package is not installed here. Install it, "
                "or keep everything in one folder: `modelintake --root DIR init`"
            ) from None
    else:
        try:
            state = os.lstat(root.state)  # a link counts as its maker's, wherever it leads
            state = state if state.st_uid else os.stat(root.state)
        except OSError:
            return None
        if state.st_uid == 0:
            return None
        try:
            user = pwd.getpwuid(state.st_uid)
        except KeyError:
            return Account(state.st_uid, state.st_gid, [], str(root.state))
    return Account(user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid), user.pw_dir)


def become_service_user(root: Root) -> None:
    """Give up root for good, in favour of the user who owns the state."""
    if account := account_to_become(root):
        for end in before_drop:
            end()
        os.setgroups(account.groups)
        os.setresgid(account.gid, account.gid, account.gid)
        os.setresuid(account.uid, account.uid, account.uid)
        os.environ["HOME"] = account.home
        os.umask(0o022)  # an admin's own umask must not hide models from the runtimes
    elif root.is_system and not os.access(root.state, os.W_OK):
        if os.path.isdir(root.state):
            raise UsageError(f"Only root can reach {root.state}. Run this command with sudo.")
        raise UsageError(
            f"There is no {root.state}. Install the package and run this command with sudo, "
            "or keep everything in one folder: `modelintake --root DIR init`"
        )


def as_service_user(root: Root, work: Callable[[], T], answer: Any = Any) -> T:
    """Do `work` as the service user, and stay root here.

    The result travels as JSON, even where no drop is needed. To get records back and not plain
    dictionaries, give their type as `answer`.
    """

    def encoded() -> Iterator[bytes]:
        yield msgspec.json.encode(work())

    with streamed(root, encoded) as pieces:
        (value,) = pieces
    result: T = msgspec.json.decode(value, type=answer)
    return result


@contextmanager
def streamed(root: Root, work: Callable[[], Iterable[bytes]]) -> Iterator[Iterator[bytes]]:
    """The pieces that `work` gives as the service user, one at a time, while this process stays root.

    What `work` raises is raised in place of the next piece.
    """
    if account_to_become(root) is None:
        become_service_user(root)
        yield iter(work())
        return
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(reading)
        _work_and_exit(root, work, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            yield _received(pipe)
    except BaseException:
        os.kill(pid, signal.SIGTERM)
        raise
    finally:
        os.waitpid(pid, 0)


def _received(pipe: BinaryIO) -> Iterator[bytes]:
    while len(head := pipe.read(_FRAME.size)) == _FRAME.size:
        is_last, length = _FRAME.unpack(head)
        if length > _ANSWER_BYTES or len(data := pipe.read(length)) < length:
            break
        if is_last:
            _raise_reported(msgspec.json.decode(data, type=_WorkReport))
            return
        yield data
    raise Failure("internal-error", f"the work as {SERVICE_USER} ended before it was done")


def _raise_reported(reply: _WorkReport) -> None:
    if reply.usage is not None:
        raise (Declined if reply.declined else UsageError)(reply.usage)
    if reply.policy is not None:
        raise PolicyError(reply.policy)
    if found := reply.refusal or reply.failure:
        error = Refusal if reply.refusal else Failure
        raise error(found.code, found.message, file=found.file, fix=found.fix)


def _work_and_exit(root: Root, work: Callable[[], Iterable[bytes]], writing: int) -> NoReturn:
    status = 1
    try:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:

            def send(data: bytes, is_last: bool = False) -> None:
                pipe.writelines((_FRAME.pack(is_last, len(data)), data))

            report = _attempt(root, work, send)
            sys.stdout.flush()
            send(msgspec.json.encode(report), is_last=True)
        status = 0
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)  # never unwind into the parent's frames


def _attempt(root: Root, work: Callable[[], Iterable[bytes]], send: Callable[[bytes], None]) -> _WorkReport:
    try:
        become_service_user(root)
        for piece in work():
            send(piece)
        return _WorkReport()
    except PolicyError as error:
        return _WorkReport(policy=error.problems)
    except Refusal as error:
        return _WorkReport(refusal=error.finding)
    except Failure as error:
        return _WorkReport(failure=error.finding)
    except UsageError as error:
        return _WorkReport(usage=str(error), declined=isinstance(error, Declined))
    except OSError as error:
        return _WorkReport(failure=Failure("internal-error", str(error)).finding)

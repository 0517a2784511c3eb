"""How a child confines itself: Landlock for files, seccomp for everything else, and resource limits.

Debian 12's Landlock (ABI 2) covers neither truncation, file modes, signals nor the network, so the
system call filter is an allow-list that leaves all of those out. `warden.py` adds the limits that need
measuring from outside.
"""

import ctypes
import errno
import fcntl
import os
import resource
import struct
import sys
import termios
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_REMOVE, _MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 0x30, 0x80, 0x100, 0x2000, 0x4000
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _READ_FILE | _READ_DIR
_WRITE = _READ | _WRITE_FILE | _REMOVE | _MAKE_DIR | _MAKE_FILE | _REFER | _TRUNCATE
_RIGHTS_BY_ABI = {1: 13, 2: 14}  # later kernels have 15 that matter here
_NEW_NAMESPACES, _CLONE_PARENT, _CLONE_THREAD = 0x7E020000, 0x8000, 0x10000
_MAP_SHARED, _MAP_ANONYMOUS, _MAP_GROWSDOWN, _MAP_HUGETLB = 0x1, 0x20, 0x100, 0x40000
_MADV_HWPOISON = 100
_OPEN_FILES = 4096  # bounds what pipes and unlinked files can hold

_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local/lib")
_FACTS = (
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
)
_CALLS = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close close_range dup dup2
    dup3 pipe pipe2 stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink
    readlinkat getdents64 getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat rename renameat
    renameat2 ftruncate fsync fdatasync fadvise64 readahead sendfile copy_file_range flock
    munmap mremap mprotect mincore msync brk membarrier get_mempolicy
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu getpriority
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times alarm setitimer getitimer
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
    getrandom getrlimit getrusage sysinfo uname wait4 waitid exit exit_group
"""


class Unavailable(Exception):
    """This machine lacks what confinement needs."""


def limit(memory: int, file_size: int) -> None:
    """Cap memory and output, die with the parent, and be the first that the kernel kills for memory."""
    for which, most in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_FSIZE, file_size),
        (resource.RLIMIT_NOFILE, _OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        _, hard = resource.getrlimit(which)
        lowest = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(which, (lowest, lowest))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay where the warden looks


def confine(read: Iterable[str], write: Iterable[str], programs: Collection[str]) -> None:
    """From here on, this process reaches only Python, the system's libraries and the given paths."""
    try:
        import pyseccomp  # noqa: F401  (it looks for libseccomp, which Landlock would prevent)
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"libseccomp is not installed ({error})") from error
    python = [*sys.path, f"{sys.base_prefix}/lib", str(Path(__file__).parents[1])]
    rules = dict.fromkeys([*python, *_FACTS, *read], _READ)
    rules |= dict.fromkeys([*_LIBRARIES, *programs], _READ | _EXECUTE)
    rules |= dict.fromkeys([os.devnull, *write], _WRITE)
    try:
        _restrict_files(rules)
        _restrict_calls(may_spawn=bool(programs))
    except OSError as error:
        raise Unavailable(f"the kernel has no Landlock or no seccomp ({error.strerror})") from error


def _restrict_files(rules: dict[str, int]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    abi = checked(libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))
    handled = (1 << _RIGHTS_BY_ABI.get(abi, 15)) - 1
    ruleset = checked(libc.syscall(_CREATE_RULESET, struct.pack("Q", handled), ctypes.c_size_t(8), 0))
    for path, rights in rules.items():
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:  # what cannot be opened needs no rule
            continue
        allowed = rights & handled if os.path.isdir(path) else rights & handled & _FILE_RIGHTS
        checked(libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0))
        os.close(descriptor)
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _restrict_calls(*, may_spawn: bool) -> None:
    import pyseccomp
    from pyseccomp import ALLOW, EQ, LT, MASKED_EQ, Arg

    # ENOSYS, because the C library falls back to an older call only on that error.
    calls = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.ENOSYS))
    for name in _CALLS.split():
        calls.add_rule(ALLOW, name)
    for name, flags in (("open", 1), ("openat", 2)):
        # O_TRUNC without write access would empty a file that Landlock only lets us read.
        calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
        for access in (os.O_WRONLY, os.O_RDWR):
            calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE, access))
    for command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, *range(fcntl.F_GETFD, fcntl.F_SETFL + 1)):
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for request in (termios.TCGETS, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.FIONREAD):
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, request))
    for name in ("kill", "tgkill"):
        calls.add_rule(ALLOW, name, Arg(0, EQ, os.getpid()))
    # Memory that is shared with no file behind it, or that poses as a stack, escapes RLIMIT_DATA.
    for either in (_MAP_SHARED, _MAP_ANONYMOUS):
        calls.add_rule(ALLOW, "mmap", Arg(3, MASKED_EQ, either | _MAP_GROWSDOWN | _MAP_HUGETLB, 0))
    calls.add_rule(ALLOW, "madvise", Arg(2, LT, _MADV_HWPOISON))
    # A new process can be made only to run one of the given programs; otherwise only threads can.
    thread = 0 if may_spawn else _CLONE_THREAD
    calls.add_rule(ALLOW, "clone", Arg(0, MASKED_EQ, _NEW_NAMESPACES | _CLONE_PARENT | thread, thread))
    for name in ("vfork", "execve") if may_spawn else ():
        calls.add_rule(ALLOW, name)
    calls.add_rule(ALLOW, "prlimit64", Arg(2, EQ, 0))
    calls.load()

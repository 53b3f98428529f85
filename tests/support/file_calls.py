"""Usage: file_calls.py SEED ROUNDS

Makes seeded, mostly ill-advised calls on files under the current folder, and prints how each ended
and the tree after each round. Wherever it runs, it should print the same.
"""

import ctypes
import errno
import os
import random
import stat
import sys
from collections.abc import Callable
from typing import Any

CALLS_PER_ROUND = 25
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
AT_FDCWD, CLOSED_FD = -100, 99
UNMAPPED = ctypes.c_void_p(8)
LINKS = {
    "to-file": "file",
    "to-dir": "dir",
    "to-dir-slash": "dir/",
    "to-file-slash": "file/",
    "dangling": "new",
    "dangling-slash": "new/",
    "loop": "loop",
}
NAMES = ["file", "dir", "empty", "closed", "fifo", "new", "other", "dir/inner", "dir/new", *LINKS]
OPEN_FLAGS = [
    *(os.O_CREAT, os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND),
    *(os.O_NOFOLLOW, os.O_DIRECTORY, os.O_TMPFILE, os.O_PATH),
]

libc = ctypes.CDLL(None, use_errno=True)
rng = random.Random(int(sys.argv[1]))
held: list[int] = []


def furnish() -> None:
    for folder in ("dir", "empty", "closed"):
        os.mkdir(folder)
    for name in ("file", "dir/inner", "closed/inner"):
        with open(name, "w") as file:
            file.write("text")
    os.chmod("closed", 0o500)
    os.mkfifo("fifo")
    for name, target in LINKS.items():
        os.symlink(target, name)
    held[:] = [os.open(name, os.O_RDONLY) for name in ("file", "dir")]
    held.append(os.open(".", os.O_TMPFILE | os.O_RDWR))


def own_link(fds: list[int]) -> bytes:
    own = rng.choice(["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
    return f"{own}/{rng.choice(fds)}".encode()


def followed(fds: list[int]) -> Any:
    """A path for a call that follows links. One that changed a link of /proc would be refused."""
    return own_link(fds) + rng.choice([b"", b"/"]) if rng.random() < 0.15 else path()


def path() -> Any:
    if rng.random() < 0.04:
        return rng.choice([b"", b"n" * 256, b"dir/" * 1024, UNMAPPED])
    if rng.random() < 0.05:
        return own_link(held) + b"/new"
    start = rng.choice(["", "", "", "", "./", "dir/../", "to-dir/", "closed/", "/proc/self/cwd/"])
    end = rng.choice(["", "", "", "", "", "/", "/", "//", "/.", "/..", "/./", "/new"])
    return (start + rng.choice(NAMES) + end).encode()


def folder() -> int:
    return rng.choice([AT_FDCWD] * 12 + [*held, CLOSED_FD])


def mode() -> int:
    return rng.choice([0o700, 0o755, 0o777, 0o1777, 0o500, 0o644])


def at_flags(*usual: int) -> int:
    return rng.choice([0, 0, *usual] * 6 + [AT_EMPTY_PATH, 0x8])


def open_flags() -> int:
    flags = rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag in rng.sample(OPEN_FLAGS, rng.randrange(4)):
        flags |= flag
    return flags


def node_type() -> int:
    return rng.choice([0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFDIR, stat.S_IFCHR])


ARGUMENTS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "open": lambda: (followed(held[:1]), open_flags(), mode()),
    "openat": lambda: (folder(), path(), open_flags(), mode()),
    "mkdirat": lambda: (folder(), path(), mode()),
    "mknodat": lambda: (folder(), path(), node_type() | 0o600, ctypes.c_ulong(os.makedev(1, 3))),
    "symlinkat": lambda: (rng.choice([b"file", b"dir/", b"new", b""]), folder(), path()),
    "unlink": lambda: (path(),),
    "rmdir": lambda: (path(),),
    "unlinkat": lambda: (folder(), path(), at_flags(AT_REMOVEDIR)),
    "rename": lambda: (path(), path()),
    "renameat2": lambda: (folder(), path(), folder(), path(), rng.randrange(4)),
    "linkat": lambda: (folder(), path(), folder(), path(), at_flags(AT_SYMLINK_FOLLOW)),
    "linkat following": lambda: (AT_FDCWD, followed(held), folder(), path(), AT_SYMLINK_FOLLOW),
    "truncate": lambda: (followed(held), ctypes.c_long(rng.choice([0, 2, 9, -1]))),
    "chmod": lambda: (followed(held), mode()),
    "fchmod": lambda: (folder(), mode()),
    "fchown": lambda: (folder(), -1, -1),
    "fchownat": lambda: (folder(), path(), -1, -1, at_flags(AT_SYMLINK_NOFOLLOW)),
    "utimensat": lambda: (folder(), path(), None, at_flags(AT_SYMLINK_NOFOLLOW)),
}


def make_call() -> None:
    name = rng.choice(["open", "openat", *ARGUMENTS])
    arguments = ARGUMENTS[name]()
    result = getattr(libc, name.split()[0])(*arguments)
    ending = errno.errorcode[ctypes.get_errno()] if result < 0 else "ok"
    if result > 0:
        ending = f"{result} {stat.filemode(os.fstat(result).st_mode)}"
        os.close(result)
    print(name, *(repr(argument)[:40] for argument in arguments), "->", ending)


def describe(top: str) -> None:
    os.chmod(top, 0o700)
    for name in sorted(os.listdir(top)):
        entry = f"{top}/{name}"
        status = os.lstat(entry)
        if stat.S_ISDIR(status.st_mode):
            print(entry, stat.filemode(status.st_mode))
            describe(entry)
        else:
            print(entry, stat.filemode(status.st_mode), status.st_size, status.st_nlink)


def main() -> None:
    os.umask(0o027)
    top = os.getcwd()
    for number in range(int(sys.argv[2])):
        os.makedirs(f"{top}/{number}/a/b")  # Deep enough that no ".." leads out.
        os.chdir(f"{top}/{number}/a/b")
        furnish()
        for _ in range(CALLS_PER_ROUND):
            make_call()
        for fd in held:
            os.close(fd)
        os.chdir(top)
        describe(str(number))


main()

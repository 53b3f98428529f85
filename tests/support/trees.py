"""Seeded random trees, random shell commands that change them, and pictures to compare them by."""

import os
import random
import re
import stat
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

NAMES = [
    *(b"a", b"b", b"c.txt", b"src", b"docs", b"build", b"two words", b"-rf", b".hidden"),
    *("é漢".encode(), b"\xff\xfe", b"line\nbreak", b'"quo\\te"', b"tab\t", b"%41", b"n" * 255),
]
CONTENTS = [b"", b"one\n", b"no newline", b"a\r\nb\r\n", b"\0\1\xff", b"-- a/x\n++ b/y\n@@\n"]
FILE_MODES = [0o644, 0o644, 0o755, 0o600, 0o444, 0o666, 0o200, 0o000]
FOLDER_MODES = [0o755, 0o755, 0o700, 0o555, 0o1777, 0o000]
TARGETS = [b".", b"../a", b"..", b"../../outside", b"/nowhere", b"\xff"]
READ, READ_WRITE = 0o400, 0o600
GIT = "git -c user.name=t -c user.email=t@example.com -c gc.auto=0 -c init.defaultBranch=main"

Picture = dict[bytes, tuple[Any, ...]]


def picture(root: Path) -> Picture:
    """Every path's type, mode, and bytes or target. A folder's own path is "."."""
    found: Picture = {}

    def visit(path: bytes, name: bytes) -> None:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            found[name] = ("link", os.readlink(path))
            return
        is_closed = not os.access(path, os.R_OK | (os.X_OK if stat.S_ISDIR(mode) else 0))
        if is_closed:
            os.chmod(path, 0o500)
        if stat.S_ISDIR(mode):
            found[name] = ("folder", oct(stat.S_IMODE(mode)))
            for child in os.listdir(path):
                visit(path + b"/" + child, child if name == b"." else name + b"/" + child)
        elif stat.S_ISREG(mode):
            found[name] = ("file", oct(stat.S_IMODE(mode)), Path(os.fsdecode(path)).read_bytes())
        else:
            found[name] = ("other",)
        if is_closed:
            os.chmod(path, stat.S_IMODE(mode))

    visit(os.fsencode(root), b".")
    return found


def quote(data: bytes) -> str:
    """A word of bash, in ASCII."""
    return (
        "$'"
        + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in data)
        + "'"
    )


class Commands:
    """Makes scripts of bash. It knows the tree only roughly, so some of their lines fail."""

    def __init__(self, seed: int, rights: int = 0, hard_links: bool = True) -> None:
        self.random = random.Random(seed)
        self.rights = rights  # The bits that every mode keeps.
        self.hard_links = hard_links
        self.known = {b".": "folder"}

    def _any(self, kind: str) -> bytes:
        paths = [path for path, its in self.known.items() if its == kind and path != b"."]
        return self.random.choice(paths or [b"./none"])

    def _fresh(self) -> bytes:
        folder = self._any("folder")
        if folder not in self.known or self.random.random() < 0.3:
            folder = b"."
        free = [name for name in NAMES if folder + b"/" + name not in self.known]
        return folder + b"/" + self.random.choice(free or NAMES)

    def _becomes(self, path: bytes, kind: str | None) -> str:
        self.known = {p: its for p, its in self.known.items() if not p.startswith(path + b"/")}
        self.known[path] = kind or "gone"
        return quote(path)

    def _move(self, path: bytes, to: bytes) -> str:
        if not (to + b"/").startswith(path + b"/"):
            for each in [p for p in self.known if (p + b"/").startswith(path + b"/")]:
                self.known[to + each[len(path) :]] = self.known.pop(each)
        return f"mv -fT {quote(path)} {quote(to)}"

    def _print(self) -> str:
        if self.random.random() < 0.3:
            return f"seq {self.random.randrange(5)} {self.random.choice([9, 40, 20000])}"
        return "printf '" + "".join(f"\\x{b:02x}" for b in self.random.choice(CONTENTS)) + "'"

    def _mode(self, modes: list[int]) -> str:
        usable = [mode for mode in modes if mode & self.rights == self.rights]
        return f"{self.random.choice(usable):o}"

    def _make(self, path: bytes, kind: str) -> str:
        word = self._becomes(path, kind)
        if kind == "link":
            return f"ln -sT {quote(self.random.choice(TARGETS))} {word}"
        return f"mkdir {word}" if kind == "folder" else f"put {word} {self._print()}"

    def _kind(self) -> str:
        return self.random.choice(["file", "file", "file", "file", "folder", "folder", "link"])

    def _add(self) -> str:
        chance, file = self.random.random(), quote(self._any("file"))
        if chance < 0.05:
            program = "ln" if self.hard_links else "cp"
            return f"{program} -PT {file} {self._becomes(self._fresh(), 'file')}"
        if chance < 0.2:
            return f"mode {self._mode(FILE_MODES)} {file}"
        if chance < 0.25:
            return f"mode {self._mode(FOLDER_MODES)} {quote(self._any('folder'))}"
        return self._make(self._fresh(), self._kind())

    def _alter(self) -> str:
        file, folder = quote(self._any("file")), quote(self._any("folder"))
        path = self._any(self._kind())
        choices: list[Callable[[], str]] = [
            lambda: f"put {file} {self._print()}",
            lambda: f"real {file} && {self._print()} >> {file}",
            lambda: f"real {file} && sed -i 's/1/x/' {file}",
            # The same size and time as before: only the change time tells.
            lambda: (
                f"real {file} && [ -s {file} ] && t=$(stat -c %y {file})"
                f' && printf Z 1<> {file} && touch -d "$t" {file}'
            ),
            lambda: f"wipe {self._becomes(path, None)}",
            lambda: self._move(path, self._fresh()),
            lambda: self._move(self._any("folder"), self._fresh()),
            lambda: self._move(self._any("file"), self._any("file")),
            lambda: f"wipe {quote(path)} && {self._make(path, self._kind())}",
            lambda: (
                f"mode u+rwx {folder} && put {folder}/in {self._print()}"
                f" && mode {self._mode([0o555, 0o755])} {folder}"
            ),
        ]
        return self.random.choice(choices)()

    def _script(self, lines: list[str]) -> str:
        return PRELUDE + "\n".join(map(guarded, lines)) + "\ntrue\n"

    def tree(self, count: int = 40) -> str:
        """A script that fills an empty folder."""
        return self._script([self._add() for _ in range(count)])

    def changes(self, count: int = 20) -> str:
        """A script that changes what the earlier ones made."""
        kinds = [self._add, self._alter, self._alter]
        return self._script([self.random.choice(kinds)() for _ in range(count)])


def guarded(line: str) -> str:
    """Skips the line if the way to a path in it passes through a link, which could lead out."""
    paths = dict.fromkeys(re.findall(r"\$'\\x2e\\x2f[^']*'", line))
    return f"inside {' '.join(paths)} && {{ {line}; }}"


PRELUDE = """\
exec 2>/dev/null; umask 022
inside() { for p; do while [[ $p == */* ]]; do p=${p%/*}; real "$p" || return; done; done; }
real() { [ ! -L "$1" ]; }
put() { real "$1" && "${@:2}" > "$1"; }
mode() { real "$2" && chmod "$1" "$2"; }
wipe() { mode u+rwx "$1" && chmod -R u+rwx "$1"; rm -rf "$1"; }
"""


def bash(host: Any, script: str, folder: Path | None = None) -> str:
    """Runs a script outside any sandbox, as the user who runs `host`, and gives its output."""
    user = {} if host.uid is None else {"user": host.uid, "group": host.uid, "extra_groups": []}
    done = subprocess.run(
        ["bash", "-c", f'git() {{ command {GIT} "$@"; }}\n{script}'],
        cwd=folder or host.cwd,
        env=host.env,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        **user,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

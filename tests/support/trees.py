"""Seeded random trees, random shell commands that change them, and pictures to compare them by."""

import os
import random
import re
import stat
import subprocess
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
    return "$'" + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in data) + "'"


class Commands:
    """Makes lines of bash. Many fail, as on a path that has since gone, which is part of the test."""

    def __init__(self, seed: int, closed_modes: bool = True, hard_links: bool = True) -> None:
        self.random = random.Random(seed)
        self.closed_modes, self.hard_links = closed_modes, hard_links
        self.folders, self.files = [b"."], [b"./a"]

    def _new(self, kind: list[bytes]) -> str:
        kind.append(self.random.choice(self.folders) + b"/" + self.random.choice(NAMES))
        return quote(kind[-1])

    def _file(self) -> str:
        return quote(self.random.choice(self.files))

    def _folder(self) -> str:
        return quote(self.random.choice(self.folders[1:] or [b"./src"]))

    def _print(self) -> str:
        if self.random.random() < 0.3:
            return f"seq {self.random.randrange(5)} {self.random.choice([9, 40, 20000])}"
        return "printf '" + "".join(f"\\x{b:02x}" for b in self.random.choice(CONTENTS)) + "'"

    def _mode(self, modes: list[int]) -> str:
        usable = [mode for mode in modes if self.closed_modes or mode & 0o600 == 0o600]
        return f"{self.random.choice(usable):o}"

    def _link(self, path: str) -> str:
        return f"ln -sT {quote(self.random.choice(TARGETS))} {path}"

    def _add(self) -> str:
        return self.random.choices(
            [
                lambda: f"mkdir {self._new(self.folders)}",
                lambda: f"put {self._new(self.files)} {self._print()}",
                lambda: self._link(self._new(self.files)),
                lambda: f"{'ln' if self.hard_links else 'cp'} -PT {self._file()} {self._new(self.files)}",
                lambda: f"mode {self._mode(FILE_MODES)} {self._file()}",
                lambda: f"mode {self._mode(FOLDER_MODES)} {self._folder()}",
            ],
            [4, 10, 2, 1, 2, 1],
        )[0]()

    def _alter(self) -> str:
        file, folder = self._file(), self._folder()
        return self.random.choice(
            [
                lambda: f"put {file} {self._print()}",
                lambda: f"real {file} && {self._print()} >> {file}",
                lambda: f"real {file} && sed -i 's/1/x/' {file}",
                # The same size and time as before: only the change time tells.
                lambda: f"real {file} && t=$(stat -c %y {file}) && [ -s {file} ]"
                f' && printf Z 1<> {file} && touch -d "$t" {file}',
                lambda: f"real {file} && rm -f {file}",
                lambda: f"wipe {folder}",
                lambda: f"mv -fT {file} {self._new(self.files)}",
                lambda: f"mv -fT {folder} {self._new(self.folders)}",
                lambda: f"wipe {file} && mkdir {file} && put {file}/in {self._print()}",
                lambda: f"wipe {folder} && put {folder} {self._print()}",
                lambda: f"wipe {folder} && {self._link(folder)}",
                lambda: f"wipe {folder} && mkdir {folder}",
                lambda: f"mode u+rwx {folder} && put {folder}/in {self._print()}; mode 555 {folder}"
                if self.closed_modes
                else "true",
            ]
        )()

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
    """Skips the line if the way to any path in it passes through a link, which could lead out."""
    paths = dict.fromkeys(re.findall(r"\$'\\x2e\\x2f[^']*'", line))
    return f"inside {' '.join(paths)} && {{ {line}; }}"


PRELUDE = """\
exec 2>/dev/null; umask 022
inside() { for p; do while [[ $p == */* ]]; do p=${p%/*}; [ -L "$p" ] && return 1; done; done; true; }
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

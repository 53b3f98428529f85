"""Drives sandbox/changes/ in a real moonpool, one line of Lua at a time."""

import hashlib
import json
import os
import stat
import subprocess
from pathlib import Path
from typing import Any

DRIVER = """
local json = require "moonpool.json"
local stream = require "moonpool.io.stream"
local env = setmetatable({ task = require "moonpool.task" }, { __index = _G })
for name in ("ignore prune records store tracker tree"):gmatch "%S+" do
  env[name] = require("moonpool.sandbox.changes." .. name)
end
function env.hex(bytes)
  return (bytes:gsub(".", function(c) return ("%02x"):format(c:byte()) end))
end
local function shown(entry)
  return entry and { entry.type, entry.mode, entry.content or env.hex(entry.target or "") } or false
end
function env.listed(list, message)
  local rows = json.array {}
  for index, change in ipairs(assert(list, message)) do
    rows[index] = { env.hex(change.path), shown(change.before), shown(change.after) }
  end
  return rows
end
for line in stream.lines(require("moonpool.sys.fd").duplicate(0)) do
  local code = json.decode(line)
  print(json.encode { (assert(load(code, "=test", "t", env))()) or false })
  io.stdout:flush()
end
"""

Entry = tuple[str, int, str]
Changes = dict[str, tuple[Entry | None, Entry | None]]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def state_of(folder: Path) -> dict[str, Entry]:
    """What is in a folder, found with none of moonpool's code."""
    state = {}
    for path in [folder, *folder.rglob("*")]:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            kind, detail = "link", os.fsencode(os.readlink(path)).hex()
        elif stat.S_ISREG(mode):
            kind, detail = "file", sha256(path.read_bytes())
        else:
            kind, detail = "directory" if stat.S_ISDIR(mode) else "other", ""
        state[str(path.relative_to(folder))] = (kind, stat.S_IMODE(mode), detail)
    return state


def difference(before: dict[str, Entry], after: dict[str, Entry]) -> Changes:
    pairs = {path: (before.get(path), after.get(path)) for path in before | after}
    return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}


class Driver:
    """A moonpool whose Lua keeps its globals from one call to the next. `t` is its tracker."""

    def __init__(self, host: Any, **options: Any) -> None:
        self.host = host
        self.store = host.home / ".local/state/moonpool/snapshots/1"
        script = host.write(host.root / "scripts/driver.lua", DRIVER)
        self.child = host.popen("script", script, **options)

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.child.kill()
        self.child.__exit__(None, None, None)

    def __call__(self, code: str) -> Any:
        print(json.dumps(code), file=self.child.stdin, flush=True)
        line = self.child.stdout.readline()
        assert line, self.child.stderr.read()
        return json.loads(line)[0]

    def open(self, options: str = "{}") -> "Driver":
        self(f"t = tracker.open('.', {options}) assert(t:ready())")
        return self

    def sh(self, code: str, check: bool = True) -> None:
        """Runs a command in the folder, as the same user."""
        uid = self.host.uid
        command = ["bash", "-ec", code]
        subprocess.run(command, cwd=self.host.cwd, user=uid, group=uid, check=check, timeout=120)

    def changes(self, call: str = "t:changes()") -> Changes:
        return {
            os.fsdecode(bytes.fromhex(path)): (
                tuple(before or ()) or None,
                tuple(after or ()) or None,
            )
            for path, before, after in self(f"return listed({call})")
        }

    def uncovered(self) -> dict[str, str]:
        return {each["path"]: each["reason"] for each in self("return t:uncovered()")}

    def content(self, name: str) -> str:
        return str(
            self(f"return require('moonpool.io.stream').read_all(assert(store.open '{name}'))")
        )

    def bytes_read(self) -> int:
        return int(Path(f"/proc/{self.child.pid}/io").read_text().split()[1])

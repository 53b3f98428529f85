"""Runs Lua with a draft of the current folder, for the tests of drafts."""

import os
import subprocess
from pathlib import Path
from typing import Any

from support.sandboxing import Jail

PRELUDE = """
local drafts = require "moonpool.sandbox.workspace.draft"
local function user(code)
  local done = assert(require("moonpool.process").run { "bash", "-ec", code })
  assert(done.exit_code == 0, done.stderr)
  return done.stdout
end
local function on(draft, code)
  local done = sh("set -e; " .. code, { workspace = draft, timeout = 600 })
  assert(done.exit_code == 0, code .. "\\n" .. done.stdout .. done.stderr)
  return done.stdout
end
local function kinds(list)
  local by_path = json.object {}
  for _, change in ipairs(list) do by_path[change.path] = change.kind end
  return by_path
end
local function left_by_apply(draft, paths)
  local applied, message, left = draft:apply(paths)
  assert(applied or left, message)
  local reasons = json.object {}
  for _, each in ipairs(left or {}) do reasons[each.path] = each.reason end
  return reasons
end
"""


def drafted(jail: Jail, source: str, name: str | None = None) -> list[Any]:
    """What this Lua says. `draft` is open, and kept if it has a name."""
    opening = f'drafts.open(".", {{ name = "{name}" }})' if name else 'sandbox.draft "."'
    return jail.lua(f"{PRELUDE}local draft <close> = assert({opening})\n{source}")


def as_user(host: Any, code: str) -> str:
    """Runs shell code in the current folder, outside any sandbox."""
    identity = {} if host.uid is None else {"user": host.uid, "group": host.uid, "extra_groups": []}
    names = {
        f"GIT_{who}_{what}": "u" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    words = ["bash", "-ec", code]
    return str(
        subprocess.check_output(words, cwd=host.cwd, env=host.env | names, text=True, **identity)
    )  # type: ignore[call-overload]


def state_of(folder: Path) -> dict[str, tuple[int, int, int]]:
    """Differs after any change to what is in a folder."""
    found = {str(path): os.lstat(path) for path in [folder, *folder.rglob("*")]}
    return {path: (s.st_ino, s.st_size, s.st_ctime_ns) for path, s in found.items()}

"""A shortage is recognised, whatever language a script has chosen."""

from support.sandboxing import PRELUDE

SOURCE = """
assert(os.setlocale "C.UTF-8")
local fs = require "moonpool.sandbox.strict_fs"
io.open "/missing" -- Loads the translations while it can.
local held, refusal = {}, nil
repeat held[#held + 1], refusal = io.open "/dev/null" until refusal
say { refusal, pcall(fs.list, ".") }
"""


def test_a_folder_is_not_taken_for_empty_when_descriptors_run_out(moonpool):
    wrap = ["prlimit", "--nofile=64"]
    output = moonpool.script(PRELUDE + SOURCE, "{}", wrap=wrap, env={"LANGUAGE": "de"}).stdout
    assert output == '["/dev/null: Zu viele offene Dateien",false,".: Too many open files"]\n'

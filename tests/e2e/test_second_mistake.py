"""A mistake is shown even while an earlier one stops the script before it gets to that file."""

import pytest

from support.steps import call

AGENT = """
    local mp = require "moonpool"
    require "helper"
    mp.load "other.lua"
    local note = mp.tool { name = "note", run = function() return "" end }
    return mp.agent { prompt = mp.prompt "a.md", skills = { "skills" }, tools = { note } }
"""
FILES = {
    "a.lua": AGENT,
    "helper.lua": "return {}",
    "other.lua": 'return require("moonpool").agent {}',
    "a.md": "{{> part.md}}",
    "part.md": "Be brief.",
    "skills/pdf/SKILL.md": "---\ndescription: Reads.\n---\n",
}


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("helper.lua", "return {"),
        ("other.lua", "return {"),
        ("a.md", "{{> nowhere.md}}"),
        ("part.md", "{{> nowhere.md}}"),
        ("skills/pdf/SKILL.md", "---\ndescription: Reads.\n"),
    ],
)
def test_in_another_file(moonpool, server, name, mistake):
    def saving(path, content):
        def step(_):
            moonpool.write(path, content)
            return call("note")

        return step

    for path, content in FILES.items():
        moonpool.write(path, content)
    server.script(
        saving("a.lua", 'error "first"' + AGENT),
        saving(name, mistake),
        call("note"),
        saving(name, FILES[name]),
        saving("a.lua", AGENT + "-- Mended."),
        "Done.",
    )
    events = moonpool.use(server).events("run", "a.lua", "Go")
    first, both, first_again, mended = (e.get("error") for e in events if e["type"] == "reload")
    assert first == first_again == "a.lua:1: first"
    assert both.startswith(f"{first}\n{name}:")
    assert mended is None

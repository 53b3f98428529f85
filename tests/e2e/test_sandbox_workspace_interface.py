"""The guards are behind one interface, and protected paths need not be the whole process's."""

import re
from pathlib import Path

from support.sandboxing import NATIVE, under

LUA = Path(__file__).parents[2] / "lua/moonpool"


def test_only_the_workspace_imports_its_parts():
    importers = {
        file.parent
        for file in LUA.rglob("*.lua")
        if re.search(r'"moonpool\.sandbox\.workspace\.(?!draft"|evidence")', file.read_text())
    }
    assert importers == {LUA / "sandbox/workspace", LUA / "sandbox/workspace/draft"}


@under(*NATIVE)
def test_a_second_set_of_protected_paths_holds_only_where_it_is_given(jail):
    for name in ("everyones", "mine"):
        jail.host.write(name, "")
    source = """
        local protected = require "moonpool.sandbox.protected"
        local mine = protected.new()
        protected.default:add "everyones"
        mine:add "mine"
        local script = "for f in everyones mine; do echo x > $f && echo $f; done"
        for _, set in ipairs { mine, false, mine } do
          say(sandbox.run(with { "sh", "-c", script, protected = set or nil }).stdout)
        end"""
    assert jail.lua(source, workspace=".") == ["", "mine\n", ""]

"""Moonpool's own modules load from bytecode, but only while that matches their source."""

import shutil

import pytest

from conftest import Moonpool

PROBE = """
    local text = require "moonpool.base.text"
    print(debug.getinfo(text.trim, "S").source:sub(1, 1), text.trim " x ")
"""


@pytest.fixture
def copy(prefix, scratch):
    return Moonpool(shutil.copytree(prefix, scratch / "prefix"), scratch)


def test_a_moved_installation_uses_its_bytecode(copy):
    assert copy.script(PROBE).stdout == "=\tx\n"


def test_an_edit_counts_at_once(copy):
    path = copy.root / "prefix/share/moonpool/lua/moonpool/base/text.lua"
    path.write_text(path.read_text().replace("\nreturn text", "\ntext.trim = type\nreturn text"))
    assert copy.script(PROBE).stdout == "=\tstring\n"


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"\x1bLuaT", b"\x1bLuaU")],
    ids=["empty", "cut", "of another Lua"],
)
def test_unusable_bytecode_is_passed_over(copy, damage):
    path = copy.root / "prefix/libexec/moonpool/compiled/moonpool.base.text"
    path.write_bytes(damage(path.read_bytes()))
    assert copy.script(PROBE).stdout == "@\tx\n"

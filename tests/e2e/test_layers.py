"""The check that holds the Lua to its layers must catch each kind of break, and only those."""

import subprocess
import sys

import pytest

from conftest import SOURCE


def check(folder, files):
    for name, source in files.items():
        path = folder / f"{name}.lua"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    words = [sys.executable, SOURCE / ".ci/layers.py", folder]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "source", "complaint"),
    [
        ("io/a", 'local b = require "moonpool.run.b"', "a.lua:1: io may not import moonpool.run.b"),
        ("io/a", '\nlocal b = lazy "moonpool.app"', "a.lua:2: io may not import moonpool.app"),
        ("run/a", 'local json = require("moonpool.json")', "run may not import moonpool.json"),
        ("model/a", 'local b = require "moonpool.sandbox.b"', "model may not import"),
        ("sandbox/a", 'local b = require "moonpool.model"', "sandbox may not import"),
        ("tools/a", 'local b = require "moonpool.base.text"', "tools may not import"),
        ("tools/a", 'local b = require "moonpool.sys.fs"', "tools may not import"),
        ("run/a", 'do\n  require "moonpool.io.b"\nend', "import at the top"),
        ("app/a", "return run._ledger", "_ledger is not declared in app"),
        ("app/a", "run:_emit {}", "_emit is not declared in app"),
        ("app/a", "return { a = 1, _native = 2 }", "_native is not declared in app"),
        ("run/a", 'print "hi"', "only app/ prints"),
        ("sandbox/a", 'io.stderr:write "hi"', "only app/ prints"),
        ("sandbox/a", "return package.loaded[name]", "only load/"),
        ("run/a", "---@field [string] any", "type checker off"),
        ("run/a", 'local b = lazy "moonpool.run.b"', "import each other"),
        ("stray", "return {}", "in no layer"),
    ],
)
def test_a_break_is_named(tmp_path, name, source, complaint):
    other = '---@field _ledger table\nlocal a = require "moonpool.run.a"\nfunction Run:_emit() end'
    done = check(tmp_path, {name: source, "run/b": other})
    assert done.returncode == 1 and complaint in done.stderr


def test_what_keeps_the_rules_passes(tmp_path):
    files = {
        "init": 'local tools = lazy "moonpool.tools"',
        "tools/init": 'local mp = require "moonpool"\nlocal json = require "moonpool.json"',
        "app/a": 'local run = require "moonpool.run"\nprint(run)',
        "app/b": 'return [[\nlocal mp = require "moonpool"\n]]',
        "run/init": '---@field _own table\nlocal fs = require "moonpool.sys.fs"',
        "run/a": 'return run._own, "print(a._b)" -- print, require "moonpool.app"',
        "model/a": 'do\n  return require("moonpool.model.providers." .. name)\nend',
    }
    done = check(tmp_path, files)
    assert (done.returncode, done.stderr) == (0, "")

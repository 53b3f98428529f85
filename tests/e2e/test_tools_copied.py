"""The standard tools have no privilege: a copy of their source works as an author's own."""

import json
import shutil
from pathlib import Path

import pytest

from support.steps import Call

SOURCE = Path(__file__).parents[2] / "lua/moonpool/tools"

# Goes before each copied file, on its first line.
PUBLIC_ONLY = 'local require = require "public_only"(require); '
GATE = """
local PUBLIC = (" moonpool .task .json .http .process .sandbox "):gsub("%.", "moonpool.")
return function(require)
  return function(name)
    assert(name:find "^mine" or PUBLIC:find(" " .. name .. " ", 1, true), name .. " is private")
    return require(name)
  end
end
"""
SCRIPT = """
local json, mp = require "moonpool.json", require "moonpool"
local name, options, calls = table.unpack(json.decode(io.read "a"))
local tool = require("mine")[name](options)
local agent = mp.agent { tools = { tool } }
local run <close> = assert(agent:start { journal = false, workspace = "work" })
local results = {}
for index, arguments in ipairs(calls) do
  results[index] = run:call({ { name = tool.name, arguments = arguments } })[1]
end
print(json.encode(results))
"""
TESTS = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): assert 0\n"


@pytest.fixture
def use_copy(moonpool):
    folder = moonpool.root / "author"
    shutil.copytree(SOURCE, folder / "mine")
    for file in (folder / "mine").rglob("*.lua"):
        file.write_text(PUBLIC_ONLY + file.read_text().replace('"moonpool.tools', '"mine'))
    moonpool.write(folder / "public_only.lua", GATE)
    script = moonpool.write(folder / "main.lua", SCRIPT)
    moonpool.write("work/test_it.py", TESTS)

    def use(call: Call, *more: dict, options: dict | None = None, **how):
        sent = json.dumps([call.name, options or {}, [call.arguments, *more]])
        return moonpool("script", script, input=sent, **how)

    use.folder = folder
    return use


@pytest.mark.parametrize(
    ("name", "arguments", "output", "data"),
    [
        ("run_python", {"code": "print(6 * 7); exit(3)"}, "42\n[exit code 3]", {"exit_code": 3}),
        ("run_shell", {"command": "ls"}, "test_it.py\n", {"status": "completed"}),
        (
            "run_shell",
            {"command": "sleep 60", "timeout": 0.1},
            "[timed out after 0.1 s]",
            {"status": "timeout"},
        ),
        ("shell", {"command": "exit 2"}, '{"status":"completed","exit_code":2', {"exit_code": 2}),
        ("lint_python", {"code": "x = 1"}, "Syntax OK", {"exit_code": 0}),
        (
            "run_pytest",
            {},
            "exit code 1: 2 passed, 1 failed\n",
            {"exit_code": 1, "passed": 2, "failed": 1, "errors": 0},
        ),
        ("read_file", {"path": "test_it.py"}, TESTS, {}),
        ("write_file", {"path": "new", "content": "x"}, "", {}),
        ("edit_file", {"path": "test_it.py", "old_text": "t 0", "new_text": "t 1"}, "", {}),
    ],
)
def test_a_copy_gives_the_text_and_the_data(use_copy, name, arguments, output, data):
    options = {"data": True} if data else {}
    [result] = json.loads(use_copy(Call(name, arguments), options=options).stdout)
    assert not result["is_error"] and result["output"].startswith(output)
    assert data.items() <= result.get("data", {}).items()


def test_a_copied_interpreter_keeps_its_state_and_saves_files(use_copy, moonpool):
    first = Call("code_interpreter", {"code": "x = 'é' * 2"})
    second = {"code": "open(OUTPUTS + '/x.txt', 'w').write(x)"}
    done = use_copy(first, second, options={"save_to": "saved"})
    assert json.loads(done.stdout)[1]["output"].startswith("Out: 2\n")
    assert (moonpool.cwd / "saved/x.txt").read_text() == "éé"


def test_a_copy_runs_its_own_python_files(use_copy):
    (use_copy.folder / "mine/python/lint.py").write_text("print('mine')")
    [result] = json.loads(use_copy(Call("lint_python", {"code": ""})).stdout)
    assert result["output"] == "mine\n"


def test_a_copy_that_needs_a_private_module_fails(use_copy):
    with (use_copy.folder / "mine/shell.lua").open("w") as file:
        file.write(PUBLIC_ONLY + 'require "moonpool.base.options"')
    done = use_copy(Call("shell", {"command": "true"}), status=1)
    assert "moonpool.base.options is private" in done.stderr

"""What code that calls tools might gain over a direct call: time, room, approvals or hooks."""

import pytest

from support.steps import Reply, call
from test_code_calls import HEAD, RAW, Coder

ASK = """
local function ask(run, python, code)
  return run:call({ { name = python.name, arguments = { code = code } } })[1].output
end
"""


@pytest.fixture
def program(moonpool, server):
    return Coder(moonpool, server, "run_python")


@pytest.mark.parametrize("name", ["run_python", "code_interpreter"])
def test_code_does_not_run_for_as_long_as_an_approval_waits(moonpool, name):
    done = moonpool.script(f"""{HEAD}{ASK}
        require("moonpool.sandbox.questions").PATIENCE = 0.2
        local python = mp.tools.{name} {{ tools = {{ pay }}, timeout = 60 }}
        local function approver() task.sleep(60) return true end
        local run <close> = mp.agent({{ tools = {{ python }} }}):start {{ approver = approver }}
        print(ask(run, python, "tools.pay()"))
        print(ask(run, python, "print('again')"))
        assert(require("moonpool.sandbox.slots").default.taken == 0)
    """)
    assert "stopped part way: it had waited 0.2 s in all" in done.stdout
    assert "\nagain\n" in done.stdout


def test_programs_that_hold_no_slot_are_still_counted(program, server, moonpool):
    program.define(options="timeout = 120")
    many = Reply(calls=[call("run_python", code="") for _ in range(18)])
    server.script(many, call("run_python", code=""), "Done.")
    moonpool("run", "a.lua", "Go")
    assert server.requests[2].results[-1] == "[no output]"
    assert sum("at most 16" in each for each in server.requests[1].results) == 2


def test_always_does_not_pass_to_another_tool_of_the_same_name(moonpool):
    done = moonpool.script(f"""{HEAD}{ASK}
        local python = mp.tools.run_python {{ tools = {{ pay }} }}
        local harmless = tool("pay", function() end, {{ approve = true }})
        local asked = 0
        local function approver() asked = asked + 1 return "always" end
        local agent = mp.agent {{ tools = {{ python, harmless }} }}
        local run <close> = agent:start {{ approver = approver }}
        run:call {{ {{ name = "pay" }} }}
        ask(run, python, "tools.pay(); tools.pay()")
        ask(run, python, "tools.pay()")
        print(asked)
    """)
    assert done.stdout == "2\n"


def test_a_tool_that_makes_calls_beside_a_handoff_does_not_free_the_code(program, server, moonpool):
    agent = """handoffs = { mp.agent { name = "other", loop = function() return "Other." end } },
      before_call = function(call) return call.name ~= "lookup" end"""
    program.define('lookup, tool("via", function(_, run) run:call {} end)', agent=agent)
    code = "try: tools.via()\nexcept ToolError: pass\ntools.lookup(id=1)"
    server.script(Reply(calls=[call("transfer_to_other"), call("run_python", code=code)]))
    events = moonpool.events("run", "a.lua", "Go")
    outputs = {each["name"]: each["output"] for each in events if each["type"] == "tool_result"}
    assert (outputs["via"], outputs["lookup"]) == ("null", "Error: this call was refused.")
    assert [each["text"] for each in events if each["type"] == "answer"] == ["Other."]


def test_a_made_up_name_is_short_and_on_one_line(program):
    program.define().run(RAW + "channel.call('a\\n' + 'z' * 5000, {})")
    assert [each["name"] for each in program.nested()] == ["a?" + "z" * 63]


def test_undo_covers_the_calls_and_what_the_code_does_during_one(program, moonpool):
    def contents():
        return {path.name: path.read_text() for path in work.iterdir()}

    work = moonpool.cwd / "work"
    work.mkdir()
    for name in "ab":
        (work / name).write_text("old")
    # The code writes while its last call is being admitted, when it holds no slot.
    hook = """before_call = function(call)
      if call.name == "lookup" then
        task.sleep(0.3)
        io.open("work/now", "w"):close()
        while io.open "work/now" do task.sleep(0.05) end
        task.sleep(0.3)
        return false
      end
    end"""
    code = """if True:
      import os, threading, time
      def write():
        while not os.path.exists("now"): time.sleep(0.01)
        with open("b", "w") as file: file.write("new")
        os.remove("now")
      tools.write_file(path="a", content="new")
      tools.shell(command="echo >c")
      threading.Thread(target=write).start()
      tools.lookup(id=1)
    """
    program.define("lookup, mp.tools.write_file(), mp.tools.shell()", "timeout = 60", hook)
    program.run(code, flags=["--workspace", "work"])
    assert contents() == {"a": "new", "b": "new", "c": "\n"}
    moonpool("undo", "j.jsonl")
    assert contents() == {"a": "old", "b": "old"}

"""Lua that holds up the event loop makes other tasks late, but does not time them out."""

import json

from mcp_peers import HERE, lua
from support.steps import call
from support.web import response

pytest_plugins = ["support.web_fixture"]

# Each hold-up is longer than the timeout, which is far longer than the work.
HOLD_UP = 'os.execute "sleep 6"'
TIMEOUT = 5


def test_work_that_began_just_before_a_hold_up_has_its_time(moonpool, web):
    server = web({"*": response(b"fine")})
    done = moonpool.script(
        f"""
        local http, task = require "moonpool.http", require "moonpool.task"
        local sandbox = require "moonpool.sandbox"
        local url = ...
        local function body(options)
          options.url = url
          local response, message = http.request(options)
          return message or response.body
        end
        local box <close> = assert(sandbox.container {{}})
        print(table.concat(task.all {{
          function() return body {{ timeout = {TIMEOUT} }} end,
          function() return body {{ connect_timeout = {TIMEOUT} }} end,
          function() return task.timeout({TIMEOUT}, body, {{}}) or "timeout" end,
          function()
            local stream <close> = assert(http.stream {{ url = url, timeout = {TIMEOUT} }})
            return assert(stream:read({TIMEOUT}))
          end,
          function() return box:run {{ "cat", stdin = "fine", timeout = {TIMEOUT} }}.stdout end,
          function() coroutine.yield() {HOLD_UP} return "held" end,
        }}, " "))
        """,
        server.url,
    )
    assert done.stdout == "fine fine fine fine fine held\n"


def test_a_tasks_own_hold_ups_count_against_its_timeout(moonpool):
    done = moonpool.script("""
        local task = require "moonpool.task"
        local rounds = 0
        print(task.timeout(1, task.all, { function()
          for round = 1, 20 do
            rounds = round
            os.execute "sleep 0.5"
            task.sleep(0)
          end
        end }))
        print(rounds < 10)
    """)
    assert done.stdout == "nil\ttimeout\ntrue\n"


def test_what_never_ends_still_times_out_after_a_hold_up(moonpool):
    done = moonpool.script("""
        local task = require "moonpool.task"
        task.spawn(os.execute, "sleep 0.3")
        print(task.timeout(0.1, task.sleep, 1000))
    """)
    assert done.stdout == "nil\ttimeout\n"


def test_a_tool_that_blocks_in_a_batch_stalls_no_other_row(moonpool, server):
    server.default = "Done."
    moonpool.write(
        "agent.lua",
        f"""
        local mp = require "moonpool"
        local has_blocked = false
        -- It runs once the rows' requests have begun, and before any of them is sent.
        local function prepare()
          if not has_blocked then
            has_blocked = true
            {HOLD_UP}
          end
        end
        return mp.agent {{
          settings = {{ stall_timeout = {TIMEOUT}, retries = 0 }},
          tools = {{ mp.tool {{ name = "slow", prepare = prepare, run = print }} }},
        }}
        """,
    )
    prompts = ["a", "b", "c", "d"]
    moonpool.write("in.jsonl", "".join(json.dumps({"prompt": p}) + "\n" for p in prompts))
    moonpool.use(server)("batch", "agent.lua", "in.jsonl", "-o", "out.jsonl")
    rows = (moonpool.cwd / "out.jsonl").read_text().splitlines()
    assert [json.loads(row)["answer"] for row in rows] == ["Done."] * 4


def test_an_mcp_call_beside_a_tool_that_blocks(moonpool, server):
    server.script([call("echo"), call("block")], "Done.")
    command = lua(
        "/usr/bin/python3", moonpool.write("odd.py", (HERE / "odd_server.py").read_text())
    )
    moonpool.write(
        "agent.lua",
        f"""
        local mp = require "moonpool"
        return mp.agent {{ tools = {{
          mp.mcp {{ command = {command}, env = {{ LOG = "/dev/null" }}, timeout = {TIMEOUT} }},
          mp.tool {{ name = "block", run = function() {HOLD_UP} return "held" end }},
        }} }}
        """,
    )
    moonpool.use(server)("run", "agent.lua", "Go")
    assert server.requests[1].results == ['["echo", {}]', "held"]

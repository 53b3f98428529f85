"""A failure's kind, falling back to another model, and limits on time and on tasks at once."""

import json

import pytest

from support.steps import Broken, Error, Hangup, Reply, call, rate_limit

HEAD = """
local mp = require "moonpool"
local task = require "moonpool.task"
local look = mp.tool { name = "look", run = function() return "seen" end }
local function hang()
  local _ <close> = setmetatable({}, { __close = function() io.stderr:write "released\\n" end })
  task.sleep(3600)
end
"""
DOWN = Error(503, "Down for now")
FALLBACK = 'fallback = { "openai/second", "anthropic/third" }, tools = { look },'


@pytest.fixture
def agent(moonpool, server):
    def write(options=""):
        source = f"return mp.agent {{ settings = {{ retries = 0 }}, {options} }}"
        moonpool.write("a.lua", HEAD + source)
        return moonpool.use(server, "openai/first")

    return write


def models(server):
    return [request.body["model"] for request in server.requests]


@pytest.mark.parametrize(
    ("options", "step", "kind"),
    [
        ("", Error(401, "Bad key", "invalid_api_key"), "auth"),
        ("", Error(402, "Pay", "insufficient_quota"), "quota"),
        ("", rate_limit(), "rate_limit"),
        ("", DOWN, "server"),
        ("", Hangup(), "network"),
        ("", Error(400, "Odd", "invalid_request_error"), "provider"),
        ("", Reply(refusal="No."), "refusal"),
        ("", Reply("Half", length=True), "length"),
        ('model = "nope/x"', "", "model"),
        ("max_turns = 1, tools = { look }", call("look"), "limit"),
        ('loop = function() return nil, "no" end', "", "failed"),
        ('loop = function() error "oops" end', "", "script"),
    ],
)
def test_kinds(agent, server, options, step, kind):
    server.default = step
    source = """local run = require("moonpool").load(arg[1]):start { on_event = function(event)
        if event.type == "error" then print(event.kind) end
      end }
      run:send "Go"
      print(run.failure.kind)"""
    moonpool = agent(options)
    assert moonpool.script(source, moonpool.cwd / "a.lua").stdout.split() == [kind, kind]


def test_a_loop_can_catch_a_failure_by_kind(agent, server):
    server.script(rate_limit())
    moonpool = agent("loop = function(run) return select(2, pcall(run.ask, run)).kind end")
    assert moonpool("run", "a.lua", "Go").stdout == "rate_limit\n"


def test_fallback_takes_the_conversation_along_until_the_message_ends(agent, server):
    server.script(call("look"), DOWN, Broken("cut"), call("look"), "Done.", "Back.")
    moonpool = agent(FALLBACK)
    done = moonpool("chat", "a.lua", "--journal", "j.jsonl", input="Go\nAgain\n")
    assert models(server) == ["first", "first", "second", "third", "third", "first"]
    assert (server.requests[3].user, server.requests[3].results) == ("Go", ["seen"])
    assert "Down for now; falling back to openai/second" in done.stdout + done.stderr
    retries = [each for each in moonpool.events("log", "j.jsonl") if each["type"] == "retry"]
    assert [each["model"] for each in retries] == ["openai/second", "anthropic/third"]
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == "Done.\nBack.\n"


@pytest.mark.parametrize(
    ("step", "asked"), [(DOWN, 3), (Error(401, "Bad key"), 1), (Reply(refusal="No."), 1)]
)
def test_only_an_outage_falls_back_and_each_model_is_tried_once(agent, server, step, asked):
    server.default = step
    agent(FALLBACK)("run", "a.lua", "Go", status=1)
    assert len(server.requests) == asked


def test_no_fallback_repeats_a_hosted_command(agent, server):
    where = {"type": "container_reference", "container_id": "cntr_1"}
    item = {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}}
    server.script(Broken("cut", Reply("Ran.", items=[item | {"environment": where}]), after=99))
    assert "may have run" in agent(FALLBACK)("run", "a.lua", "Go", status=1).stderr
    assert models(server) == ["first"]


def test_a_fallback_without_a_key_is_passed_over(agent, server):
    server.script(DOWN, "Done.")
    done = agent('fallback = { "groq/none", "openai/second" }')("run", "a.lua", "Go")
    assert "cannot fall back to groq/none" in done.stderr
    assert models(server) == ["first", "second"]


def test_under_a_budget_a_fallback_without_a_price_is_passed_over(agent, server):
    server.script(DOWN, "Done.")
    options = 'model = "openai/gpt-5.2", fallback = { "openai/odd", "openai/gpt-5-mini" }'
    done = agent(options)("run", "a.lua", "Go", "--max-cost", "1")
    assert "cannot fall back to openai/odd: the price" in done.stderr
    assert models(server) == ["gpt-5.2", "gpt-5-mini"]


def test_a_sub_agent_has_the_fallback_only_along_with_the_model(agent, server):
    loop = """loop = function(run)
      local once = { retries = 0 }
      run:delegate(mp.agent { settings = once, model = "openai/own" }, "Go")
      return run:delegate(mp.agent { settings = once }, "Go")
    end"""
    server.script(DOWN, DOWN, "Done.")
    agent(FALLBACK + loop)("run", "a.lua", "Go")
    assert models(server) == ["own", "first", "second"]


@pytest.mark.parametrize("wanted", ['"antropic/x"', "7"])
def test_a_wrong_fallback_is_found_before_any_outage(agent, wanted):
    done = agent(f"fallback = {{ {wanted} }}")("run", "a.lua", "Go", status=1)
    assert "item 1 of 'fallback'" in done.stderr


def test_a_tool_is_stopped_at_its_timeout(agent, server):
    tools = """tools = {
      mp.tool { name = "hang", timeout = 0.01, run = hang },
      mp.tool { name = "quick", timeout = 3600, run = function() return "in time" end },
      mp.agent({ name = "slow", loop = hang }):as_tool { timeout = 0.01 },
    }"""
    server.script([call("hang"), call("quick"), call("slow", input="Go")], "Done.")
    assert "released" in agent(tools)("run", "a.lua", "Go").stderr
    late, quick, slow = server.requests[1].results
    assert "time limit of 0.01 s" in late and (quick, slow) == ("in time", late)


def test_timeout_stops_a_message_and_the_conversation_can_go_on(agent, server):
    moonpool = agent("""tools = { mp.tool { name = "hang", run = hang } }, loop = function(run)
      if run.vars.hang == "yes" then
        run:call { { name = "hang" } }
      end
      return run:ask().text
    end""")
    words = ("run", "a.lua", "Go", "--journal", "j.jsonl", "--timeout")
    last = moonpool.events(*words, "0.05", "--var", "hang=yes", status=1)[-1]
    assert last["kind"] == "timeout" and "0.05 s" in last["message"]
    server.script("Done.")
    assert moonpool(*words, "3600", "--var", "hang=no").stdout == "Done.\n"
    assert "above 0" in moonpool(*words, "0", status=2).stderr


def test_timeout_ends_a_request_and_is_no_outage(agent, server):
    server.default = Broken("ping")
    events = agent(FALLBACK).events("run", "a.lua", "Go", "--timeout", "0.2", status=1)
    assert events[-1]["kind"] == "timeout" and set(models(server)) <= {"first"}


def test_timeout_holds_for_each_row_of_a_batch(agent):
    moonpool = agent("loop = hang")
    moonpool.write("in.jsonl", '{"prompt":"a"}\n{"prompt":"b"}\n')
    moonpool("batch", "a.lua", "in.jsonl", "-o", "out.jsonl", "--timeout", "0.05", status=1)
    rows = (moonpool.cwd / "out.jsonl").read_text().splitlines()
    assert [json.loads(row)["kind"] for row in rows] == ["timeout", "timeout"]


def test_limit_bounds_the_jobs_at_once(moonpool):
    source = """local jobs, running, most, started = {}, 0, 0, 0
      for index = 1, 20 do
        jobs[index] = function()
          running, started = running + 1, started + 1
          most = math.max(most, running)
          assert(not FAILS or index ~= 2, "broken")
          task.sleep(index % 3 / 1000)
          running = running - 1
          return index
        end
      end
      print(table.concat(task.all(jobs, { limit = 3 }), " ", 18), most)
      FAILS, started = true, 0
      print(pcall(task.all, jobs, { limit = 1 }), started)
      print(select(2, pcall(task.all, jobs, { limit = 0 })))
      print(select(2, pcall(task.all, { task.spawn(os.time) }, { limit = 1 })))"""
    done = moonpool.script(HEAD + "local FAILS " + source)
    bounded, failed, zero, started = done.stdout.splitlines()
    assert (bounded, failed) == ("18 19 20\t3", "false\t2")
    assert "1 or more" in zero and "give a function" in started


def test_a_stray_result_is_not_taken_for_options(moonpool):
    source = 'print(#task.all(assert({ os.time }, "no jobs")))'
    assert moonpool.script(HEAD + source).stdout == "1\n"

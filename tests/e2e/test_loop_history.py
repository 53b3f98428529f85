"""What loops, hooks and scripts do to a run takes effect, or their author is told."""

import json
import re

import pytest

from support.calculator import PROVIDERS
from support.steps import Error, Reply, call

AGENT = """
    local mp, json = require "moonpool", require "moonpool.json"
    local function work(run)
      local reply = run:ask()
      while #reply.calls > 0 do
        run:call(reply.calls)
        reply = run:ask()
      end
      return reply.text
    end
    local function tool(name, run)
      return mp.tool { name = name, schema = { type = "object" }, run = run }
    end
    return mp.agent {
      name = "a",
      tools = {
        tool("note", function() return "noted" end),
        tool("decline", function() return false, "no luck" end),
        tool("asks", function(_, run) return run:ask("Well?").text end),
      },
      OPTIONS
    }
"""


@pytest.fixture
def agent(moonpool, server):
    def write(options):
        moonpool.write("a.lua", AGENT.replace("OPTIONS", options))
        return moonpool.use(server)

    return write


@pytest.fixture(params=["one process", "resumed"])
def converse(request, agent):
    """Sends messages to an agent with a loop, whose body knows the message as `text`."""

    def send(body, *messages, options="", env=None):
        start = "loop = function(run) local text = run.history[#run.history].text"
        moonpool = agent(f"{options} {start} {body} end")
        flags = ("--journal", "j.jsonl")
        if request.param == "resumed":
            for message in messages:
                moonpool("run", "a.lua", message, *flags, status=None, env=env)
        else:
            moonpool("chat", "a.lua", *flags, input="\n".join(messages), status=None, env=env)
        return moonpool

    return send


def said(request):
    return [item.text for item in request.items if item.role != "system"]


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ('return "pong"', "pong"),
        ("return { n = 1 }", '{"n":1}'),
        ('table.insert(run.history, { role = "assistant", text = "pong" }) return "pong"', "pong"),
    ],
)
def test_a_loops_own_answer_is_in_the_history_once(converse, server, answer, kept):
    server.script("Yes.")
    moonpool = converse(f'if text == "ping" then {answer} end return work(run)', "ping", "More")
    assert said(server.requests[0]) == ["ping", kept, "More"]
    assert "1 passed" in moonpool("test", "j.jsonl").stdout


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_answer_made_from_the_models_follows_it(converse, server, provider):
    server.script("draft", "Yes.")
    converse("return work(run):upper()", "One", "Two", env=server.env(provider))
    assert re.findall("One|draft|DRAFT|Two", " ".join(said(server.requests[1]))) == [
        "One",
        "draft",
        "DRAFT",
        "Two",
    ]


@pytest.mark.parametrize(
    ("reply", "answer", "options"),
    [
        ("Yes.", "work(run)", ""),
        ("Yes.\n", 'work(run):match "%S+"', ""),
        ('{ "n": 1 }', "json.decode(work(run))", ""),
        ('```json\n{"n": "1"}\n```', "work(run)", 'output = { { "n", "integer" } },'),
    ],
)
def test_the_models_answer_is_not_repeated(converse, server, reply, answer, options):
    server.default = reply
    converse(f"return {answer}", "One", "Two", options=options)
    assert said(server.requests[1]) == ["One", reply, "Two"]


def test_the_model_sees_a_loops_answer_that_does_not_fit_output(agent, server):
    server.script('{"n": 1}')
    loop = 'loop = function(run) return #run.history == 1 and "junk" or work(run) end'
    agent('output = { { "n", "integer" } }, ' + loop)("run", "a.lua", "Go")
    assert said(server.requests[0])[:2] == ["Go", "junk"]


@pytest.mark.parametrize(
    "refusal",
    [
        'return nil, "blocked"',
        'error "blocked"',
        'table.remove(run.history) return nil, "blocked"',
        'run:call { { name = "note" } } return nil, "blocked"',
        'run.history[#run.history].text = "<" .. text .. ">" return nil, "blocked"',
        'run.history[#run.history] = { role = "user", text = text .. "!" } return nil, "blocked"',
    ],
)
def test_a_blocked_message_never_reaches_the_model(converse, server, refusal):
    server.default = "Yes."
    body = f'if text == "secret" then {refusal} end return work(run)'
    moonpool = converse(body, "no secret", "secret", "Two")
    assert said(server.requests[1]) == ["no secret", "Yes.", "Two"]
    assert "1 passed" in moonpool("test", "j.jsonl").stdout


def test_a_message_whose_request_failed_stays(converse, server):
    server.script(Error(400), "Yes.")
    converse("return work(run)", "One", "Two")
    assert "One" in said(server.requests[1])[0]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        ('reply.calls[1].arguments = { list = { "NEW" } }', "OLD_ARGUMENT", "NEW"),
        ('reply.calls[1].arguments.list[1] = "NEW"', "OLD_ARGUMENT", "NEW"),
        ('reply.calls[1].raw = \'{"list": "NEW"}\'', "OLD_ARGUMENT", "NEW"),
        ('reply.text = "NEW"', "OLD_TEXT", "NEW"),
        ('run.history[3].output = "NEW"', "noted", "NEW"),
        ("reply.calls = nil table.remove(run.history, 3)", "OLD_ARGUMENT", "OLD_TEXT"),
    ],
)
def test_a_deep_edit_is_sent_and_journalled(agent, server, provider, edit, old, new):
    first = Reply("OLD_TEXT", [call("note", list=["OLD_ARGUMENT"])], reasoning="Hm.")
    server.script(first, "One.", "Two.", "Three.")
    loop = f"""loop = function(run)
      if #run.history == 1 then
        work(run)
        local reply = run.history[2]
        {edit}
        return run:ask("Again").text
      end
      return work(run)
    end"""
    for message in ("Go", "More"):
        agent(loop)("run", "a.lua", message, "--journal", "j.jsonl", env=server.env(provider))
    for request in server.requests[2:]:
        sent = json.dumps(request.body)
        assert new in sent and old not in sent


def test_other_fields_are_edits_and_an_item_can_be_edited_twice(agent, server):
    server.script(call("note"), "One.", "Two.", "Three.")
    loop = """loop = function(run)
      work(run)
      local reply, result = run.history[2], run.history[3]
      result.is_error = true
      run:ask "Again"
      reply.calls[1].name, result.output = "decline", "later"
      return run:ask("Again").text
    end"""
    agent(loop)("run", "a.lua", "Go", env=server.env("anthropic"))
    assert server.requests[2].body["messages"][2]["content"][0]["is_error"] is True
    _, edited_call, result, *_ = server.requests[3].items
    assert (edited_call.name, result.text) == ("decline", "later")


def test_reading_the_history_and_changing_a_reply_are_no_edits(agent, server):
    server.script(call("note", list=[1], empty=[], big=2**70, none=None), "One.")
    loop = """loop = function(run)
      run.history[1].seen = function() end
      local reply = run:ask()
      reply.calls[1].arguments.list[1] = 2
      run:call(reply.calls)
      return run:ask().text
    end"""
    assert "history" not in [event["type"] for event in agent(loop).events("run", "a.lua", "Go")]


def test_a_call_that_is_taken_out_before_it_runs_leaves_no_result(agent, server):
    server.script([call("note", n=1), call("note", n=2)], "Done.")
    loop = """loop = function(run)
      local reply = run:ask()
      table.remove(run.history[2].calls, 1)
      run:call { reply.calls[2] }
      return run:ask().text
    end"""
    agent(loop)("run", "a.lua", "Go")
    assert said(server.requests[1]) == ["Go", '{"n": 2}', "noted"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("run.history[1] = nil", "run.history[1] is nil; take an item out with table.remove"),
        ('run.history = "x"', "run.history must be a list of items"),
        ('run.history[2].calls[1].arguments = "x"', "run.history[2].calls[1] is not a call"),
        ("run.history[2].calls[1].arguments.f = print", "must hold only JSON values"),
    ],
)
def test_a_wrong_edit_is_an_error(agent, server, edit, message):
    server.script(call("note"), "One.")
    loop = f"loop = function(run) work(run) {edit} return run:ask().text end"
    assert message in agent(loop)("run", "a.lua", "Go", status=1).stderr


@pytest.mark.parametrize(
    ("change", "seen"),
    [('run.history[1].text = "edited"', "edited\tnil\n"), ("run.state.n = 1", "Go\t1\n")],
)
def test_changes_after_the_last_message_are_journalled(agent, server, change, seen):
    server.script("Yes.")
    start = 'local run <close> = require("moonpool").load(...):start { journal = "j.jsonl" }\n'
    moonpool = agent("")
    path = moonpool.cwd / "a.lua"
    moonpool.script(f'{start} run:send "Go" {change}', path)
    assert moonpool.script(f"{start} print(run.history[1].text, run.state.n)", path).stdout == seen


def test_a_tool_that_asks_the_model_is_told_that_it_cannot(agent, server):
    server.script(call("asks"), "Done.")
    agent("")("run", "a.lua", "Go")
    assert "still waiting for a call's result" in server.requests[1].results[0]


@pytest.mark.parametrize(
    ("tool", "options", "notice"),
    [
        ("decline", "", "returned false and a message"),
        ("note", 'before_call = function() return "deny" end', "before_call returned is ignored"),
        ("note", 'before_call = function(call) call.name = "x" end', "cannot change a call's name"),
        ("note", 'after_call = function() return "new" end', "after_call returned is ignored"),
        (
            "note",
            'loop = function(run) run:call { { name = "note", args = {} } } return work(run) end',
            "run:call ignores 'args'",
        ),
        ("note", "loop = function(run) return false, work(run) end", "its answer is 'false'"),
    ],
)
def test_what_has_no_effect_gets_a_notice(agent, server, tool, options, notice):
    server.script(call(tool), "Done.")
    assert notice in agent(options)("run", "a.lua", "Go").stderr


def test_an_approver_that_gives_a_wrong_word_is_told(moonpool):
    done = moonpool.script("""
        local mp = require "moonpool"
        local pay = mp.tool { name = "pay", approve = true, run = function() end }
        local run = mp.agent { tools = { pay } }:start {
          approver = function() return "yes" end,
          on_event = function(event) print(event.type == "notice" and event.message) end,
        }
        run:call { { name = "pay" } }
    """)
    assert 'the approver gave "yes", which denies the call' in done.stdout


@pytest.mark.parametrize(
    ("forget", "kept"),
    [
        ("run.history = {}", []),
        ("table.remove(run.history) table.remove(run.history)", ["One", "Yes."]),
    ],
)
@pytest.mark.parametrize("answer", ["answer", 'answer .. "!"'])
def test_an_exchange_that_the_loop_takes_out_stays_out(converse, server, forget, kept, answer):
    server.script("Yes.", "Aside.", "No.")
    body = f'local answer = work(run) if text == "Two" then {forget} return {answer} end'
    converse(f"{body} return answer", "One", "Two", "Three")
    assert said(server.requests[2]) == [*kept, "Three"]


def test_a_command_that_the_loop_takes_out_leaves_no_answer(converse, server):
    server.default = "Yes."
    body = 'if text == "help" then table.remove(run.history) return "Ask." end return work(run)'
    converse(body, "One", "help", "Two")
    assert said(server.requests[1]) == ["One", "Yes.", "Two"]


def test_an_own_answer_is_kept_though_the_message_was_rewritten(converse, server):
    server.default = "Yes."
    converse('run.history[#run.history].text = "Hm" return work(run) .. "!"', "One", "Two")
    assert said(server.requests[1]).count("Yes.!") == 1

"""run:delegate and run:fork: runs inside a run, on its budget and in its journal."""

import json
from dataclasses import replace

import pytest

from conftest import SOURCE
from support.steps import Reply, as_reply, call

HEAD = """
local mp = require "moonpool"
local task = require "moonpool.task"
local pay = mp.tool { name = "pay", approve = true, run = function() return "paid" end }
local worker = mp.agent { name = "worker", prompt = "Work.", tools = { pay } }
local judge = mp.agent { name = "judge", output = { { "score", "integer" } } }
"""


@pytest.fixture
def looping(moonpool, server):
    def write(body, options=""):
        agent = f"return mp.agent {{ {options} loop = function(run) {body} end }}"
        moonpool.write("a.lua", HEAD + agent)
        return moonpool.use(server)

    return write


def echo(request):
    return f"<{request.user}>"


def parents(events, kind="user"):
    return [event["parent"] for event in events if event["type"] == kind and "parent" in event]


def test_a_delegate_shares_the_model_and_the_journal_and_is_not_offered(looping, server):
    body = """local text, value = run:delegate(judge, { essay = "Hm." })
      run:ask()
      local count = select("#", run:delegate(worker, "Dig"))
      return { text, value.score, count, run.usage.input_tokens }"""
    server.script('```json\n{"score": "7"}\n```', "Mine.", "Dug.")
    moonpool = looping(body, 'model = "anthropic/boss",')
    events = moonpool.events("run", "a.lua", "Go", "--journal", "j.jsonl")
    assert json.loads(events[-1]["text"]) == ['{"score":7}', 7, 1, 30]
    assert [request.body["model"] for request in server.requests] == ["boss"] * 3
    assert server.requests[0].user == '{"essay":"Hm."}'
    assert (server.requests[1].tools, server.requests[1].texts("user")) == ([], ["Go"])
    assert parents(moonpool.events("log", "j.jsonl")) == ["judge#1", "worker#1"]


@pytest.mark.parametrize(
    "step", ['assert(run:delegate(worker, "Dig"))', 'assert(run:fork()):ask "Dig"']
)
def test_children_stop_at_the_parents_budget(looping, server, step):
    server.default = "Dug."
    moonpool = looping(f"for _ = 1, 9 do {step} end return 'Done.'", "max_tokens_total = 30,")
    last = moonpool.events("run", "a.lua", "Go", status=1)[-1]
    assert (last["kind"], len(server.requests)) == ("budget", 2)


@pytest.mark.parametrize(("flags", "result"), [([], "did not approve"), (["--yes"], "paid")])
def test_a_delegates_calls_need_the_users_approval(looping, server, flags, result):
    server.script(call("pay"), lambda request: request.results[0])
    assert (
        result in looping('return run:delegate(worker, "Pay")')("run", "a.lua", "Go", *flags).stdout
    )


def test_the_chat_shows_an_answer_that_is_a_delegates(looping, server):
    server.script("Dug.")
    assert (
        "Dug."
        in looping('return run:delegate(worker, "Dig")')("chat", "a.lua", input="Go\n").stdout
    )


def test_a_stored_journal_with_children_is_read_for_ever(looping):
    body = """local other <close> = run:fork()
      return other:delegate(worker, "Dig") .. other:ask().text .. run:delegate(worker, "Fill")"""
    stored = SOURCE / "tests/e2e/journals/format-1-with-children.jsonl"
    assert looping(body)("run", "a.lua", "--replay", stored).stdout == "abc\n"


def test_a_delegates_failure_is_returned(looping, server):
    server.script(Reply(refusal="No."))
    done = looping('return { select(2, run:delegate(worker, "Dig")) }')("run", "a.lua", "Go")
    assert json.loads(done.stdout) == ["the model refused: No.", "refusal"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('return run:delegate("worker", "Dig")', "run:delegate needs an agent"),
        ("return run:delegate(worker)", "needs text or a table"),
        ('return run:delegate(run.agent, "Again")', "nested 8 deep"),
        ('return assert(run:fork()):send "Again"', "use its `ask` and `call`"),
        ("run.state.f = print return run:fork()", "only JSON values"),
    ],
)
def test_misuse(looping, body, message):
    assert message in looping(body)("run", "a.lua", "Go", status=1).stderr


def test_a_replay_finds_delegates_that_start_in_another_order(looping, server):
    body = """local found, order = {}, run.vars.order or "abc"
      for name in order:gmatch "." do found[name] = run:delegate(worker, name) end
      return found.a .. found.b .. (found.c or found.d)"""
    server.default = echo
    moonpool = looping(body)
    moonpool("run", "a.lua", "Go", "--journal", "j.jsonl")
    replay = ("run", "a.lua", "--replay", "j.jsonl", "--var")
    assert moonpool(*replay, "order=cab").stdout == "<a><b><c>\n"
    assert "the user's message changed" in moonpool(*replay, "order=abd", status=1).stderr
    assert len(server.requests) == 3


def test_ids_stay_apart_across_processes_and_replay(looping, server):
    body = """local _, other = run:fork(), run:fork()
      return run:delegate(worker, "Dig") .. other:ask().text"""
    server.script("a", "b", "c", "d")
    moonpool = looping(body, 'prompt = "Lead.",')
    for _ in range(2):
        moonpool("run", "a.lua", "Go", "--journal", "j.jsonl")
    events = moonpool.events("log", "j.jsonl")
    assert parents(events, "reply") == ["worker#1", "fork#2", "worker#2", "fork#4"]
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == "ab\ncd\n"


def test_a_fork_goes_its_own_way(looping, server):
    body = """run:ask()
      run.state.seen = { "parent" }
      table.insert(run.history, { role = "user", text = "Edited" })
      local other <close> = assert(run:fork())
      table.insert(other.state.seen, "fork")
      other.history[1].text = "Changed"
      other:ask "Branch"
      run:ask "Trunk"
      local used = { run.usage.input_tokens, other.usage.input_tokens }
      return { run.state.seen, other.state.seen, used }"""
    server.default = "Yes."
    moonpool = looping(body, 'prompt = "Lead.",')
    done = moonpool("run", "a.lua", "Go", "--journal", "j.jsonl")
    assert json.loads(done.stdout) == [["parent"], ["parent", "fork"], [30, 10]]
    assert server.requests[1].texts("user") == ["Changed", "Edited", "Branch"]
    assert server.requests[2].texts("user") == ["Go", "Edited", "Trunk"]
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == done.stdout
    moonpool("run", "a.lua", "More", "--journal", "j.jsonl")
    assert server.requests[3].texts("user") == ["Go", "Edited", "Trunk", "More"]


def test_a_fork_can_answer_the_calls_that_wait(looping, server):
    body = """local calls = run:ask().calls
      local other <close> = run:fork()
      other:call(calls)
      return other:ask().text .. run:ask().text"""
    server.script(call("pay"), "a", "b")
    looping(body, "tools = { pay },")("run", "a.lua", "Go", "--yes")
    assert server.requests[1].results == ["paid"]
    assert server.requests[2].results == ["Error: this call was not run."]


def test_a_fork_made_in_a_tool_starts_before_the_reply_that_called_it(moonpool, server):
    agent = """local think = mp.tool { name = "think", run = function(_, run)
        local other <close> = run:fork()
        return other:send "Think"
      end }
      return mp.agent { tools = { think }, on_event = function(event)
        if event.type == "user" then print("heard " .. event.text) end
      end }"""
    moonpool.write("a.lua", HEAD + agent)
    server.script(call("think"), "Thought.", lambda request: request.results[0])
    done = moonpool.use(server)("run", "a.lua", "Go", "--journal", "j.jsonl")
    assert done.stdout == "heard Go\nheard Think\nThought.\n"
    assert (server.requests[1].texts("user"), server.requests[1].results) == (["Go", "Think"], [])
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == done.stdout


def test_a_fork_ends_with_its_parent(moonpool):
    source = "local run = worker:start() local other = run:fork() run:close() other:send 'Hi'"
    assert "this run is closed" in moonpool.script(HEAD + source, status=1).stderr


def test_each_fork_has_a_draft_of_its_own(moonpool):
    source = """
      local agent = mp.agent { tools = { mp.tools.shell() } }
      local run <close> = assert(agent:start { workspace = ".", draft = true })
      local function sh(each, command)
        return each:call({ { name = "shell", arguments = { command = command } } })[1].output
      end
      sh(run, "echo shared > both")
      local left <close>, right = assert(run:fork()), assert(run:fork())
      sh(left, "cat both > left")
      sh(right, "cat both > right")
      for _, each in ipairs { run, left, right } do
        local paths = {}
        for index, change in ipairs(assert(each:workspace():changes())) do
          paths[index] = change.path
        end
        print(table.concat(paths, " "))
      end
      assert(not io.open "both")
      assert(left:workspace():apply())
    """
    assert moonpool.script(HEAD + source).stdout == "both\nboth left\nboth right\n"
    assert {path.name: path.read_text() for path in moonpool.cwd.iterdir()} == {
        "both": "shared\n",
        "left": "shared\n",
    }


def test_log_says_whose_each_message_is(looping, server):
    body = """run:call { { name = "judge", arguments = { input = "Score" } } }
      local other <close> = run:fork()
      other:delegate(worker, "Deep")
      run:delegate(worker, "Dig")
      return run:ask().text"""
    server.script('{"score":1}', "Deeper.", Reply(refusal="No."), "Done.")
    moonpool = looping(body, "tools = { judge:as_tool() },")
    moonpool("run", "a.lua", "Go")
    lines = [line[9:].strip() for line in moonpool("log", "1").stdout.splitlines()]
    assert {
        "> Go",
        "[judge] > Score",
        '[judge] {"score":1}',
        "[fork#1] forked",
        "[fork#1/worker#1] Deeper.",
        "[worker#1] error: the model refused: No.",
        "Done.",
    } <= set(lines)


def researcher(request):
    if "Judge" in request.prompt:
        return json.dumps({"problems": ["No source for speed."]})
    if "/workspace" not in request.prompt:
        plan = json.dumps({"questions": ["cost", "speed", "staff", "risk"]})
        return plan if "Split" in request.user else f"Report: {request.user}"
    if request.user == "risk":
        return Reply(refusal="No.")
    return request.results[0] if request.results else call("shell", command=f"cat {request.user}")


@pytest.fixture
def research(moonpool, server):
    for name in ("cost", "speed", "staff"):
        moonpool.write(name, f"Notes on {name}.")
    return moonpool.use(server, "openai/gpt-5.2"), ("run", SOURCE / "examples/research.lua")


def test_the_research_example(research, server):
    moonpool, words = research
    server.default = researcher
    done = moonpool(*words, "Why?", "--journal", "../j.jsonl")
    assert done.stdout.endswith("faults:\nNo source for speed.\n")
    findings = json.loads(server.requests[-2].user)["findings"]
    places = [findings.index(f"Notes on {name}.") for name in ("cost", "speed", "staff")]
    assert places == sorted(places) and "Not found out: the model refused" in findings
    assert moonpool(*words, "--replay", "../j.jsonl").stdout == done.stdout


def test_the_research_example_keeps_to_a_budget(research, server):
    moonpool, words = research
    server.default = lambda request: replace(as_reply(researcher(request)), output_tokens=1000)
    events = moonpool.events(*words, "Why?", "--max-cost", "0.02", status=1)
    assert events[-1]["kind"] == "budget"
    assert len(server.requests) == 4  # The plan, and the three workers that started on it.


def test_undo_takes_back_what_children_wrote(moonpool, server):
    agent = """local tools = { mp.tools.shell() }
      return mp.agent { tools = tools, loop = function(run)
        run:delegate(mp.agent { tools = tools }, "Write")
        local other <close> = run:fork()
        other.history[1].text = "Edited"
        other:call(other:ask().calls)
        return "Done."
      end }"""
    path = moonpool.write(moonpool.root / "agents/a.lua", HEAD + agent)
    server.script(call("shell", command="touch a"), "Written.", call("shell", command="touch b"))
    moonpool.use(server)("run", path, "Go", "--workspace", ".")
    assert sorted(each.name for each in moonpool.cwd.iterdir()) == ["a", "b"]
    moonpool("undo")
    assert not list(moonpool.cwd.iterdir())

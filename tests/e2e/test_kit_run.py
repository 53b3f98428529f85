"""What a run gives any tool: results with data, notices, listeners, its model, native tools."""

import json

import pytest

from support.model_server import KEY
from support.steps import Error, call


@pytest.fixture
def agent(moonpool, server):
    def write(body, tool="", options=""):
        source = f"""
            local mp = require "moonpool"
            local tool = mp.tool {{ name = "t", {tool} run = function(_, run) {body} end }}
            return mp.agent {{ tools = {{ tool }}, {options} }}
        """
        moonpool.write("a.lua", source)
        return moonpool.use(server)

    return write


@pytest.mark.parametrize(
    ("returned", "output", "is_error"),
    [
        ('mp.result { text = "3 passed", data = DATA }', "3 passed", False),
        ("mp.result { data = DATA }", "", False),
        ('nil, mp.result { text = "1 failed", data = DATA }', "Error: 1 failed", True),
    ],
)
def test_data_goes_only_to_the_caller(agent, server, returned, output, is_error):
    loop = """loop = function(run)
      local result = run:call(run:ask().calls)[1]
      run:ask()
      return { result.output, result.is_error, result.data.word:upper() }
    end"""
    moonpool = agent("return " + returned.replace("DATA", '{ word = "unseen" }'), options=loop)
    server.script(call("t"), "Done.")
    done = moonpool("run", "a.lua", "Go", "--journal", "j.jsonl")
    assert json.loads(done.stdout) == [output, is_error, "UNSEEN"]
    assert "unseen" not in json.dumps(server.requests[1].body)
    assert "unseen" not in (moonpool.cwd / "j.jsonl").read_text()


def test_a_notice_is_given_once_and_a_listener_hears_what_follows(agent, server):
    body = """local heard = {}
      run:notice "early"
      run:listen(function(event) heard[#heard + 1] = event.message end)
      run:notice "early" run:notice "late"
      return heard"""
    server.script(call("t"), "Done.")
    events = agent(body).events("run", "a.lua", "Go")
    assert [event["message"] for event in events if event["type"] == "notice"] == ["early", "late"]
    assert server.requests[1].results == ['["late"]']


def test_a_tool_can_fail_the_message(agent, server):
    server.script(call("t"))
    done = agent('run:fail "100% broken"')("run", "a.lua", "Go", status=1)
    assert "100% broken" in done.stderr and len(server.requests) == 1


def test_the_model_shows_its_name_and_no_key(agent):
    body = """local fields = {}
      for name, value in pairs(run.model) do fields[name] = type(value) == "string" and value end
      return fields"""
    shown = json.loads(agent(body)("tool", "a.lua", "t").stdout)
    assert shown == {"name": "openai/test-model", "provider": "openai", "request": False}


def test_without_a_model_there_is_none(moonpool):
    source = 'print(require("moonpool").agent({}):start({ journal = false }).model)'
    assert moonpool.script(source).stdout == "nil\n"


def test_setting_the_model_is_not_silently_ignored(agent, server):
    server.script(call("t"), "Done.")
    done = agent('run.model = "openai/other"')("run", "a.lua", "Go")
    assert "setting run.model changes nothing" in done.stderr
    assert server.requests[1].body["model"] == "test-model"


def native(provider="openai", offer='{ type = "shell", environment = { type = "local" } }'):
    return f"""native = {{
      provider = "{provider}",
      offer = function() return {offer} end,
      recover = function(failure) return failure.message:find "mendable" ~= nil end,
    }},"""


def test_a_native_tool_is_offered_in_its_own_form_and_may_recover(agent, server):
    server.script(Error(400, "mendable"), Error(400, "hopeless"))
    done = agent("", native())("run", "a.lua", "Go", status=1)
    assert "hopeless" in done.stderr
    entry = {"type": "shell", "environment": {"type": "local"}}
    assert [request.body["tools"] for request in server.requests] == [[entry], [entry]]


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (native(provider="anthropic"), "'t' works only with the anthropic provider"),
        (native(offer='nil, "no room"'), "no room"),
        (native(offer="nil"), "the tool 't' offered nothing"),
        ('native = { provider = "openai" },', "'offer' is missing"),
    ],
)
def test_a_native_tool_that_cannot_be_offered_costs_no_request(agent, server, tool, message):
    assert message in agent("", tool)("run", "a.lua", "Go", status=1).stderr
    assert server.requests == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("run:notice(1)", "run:notice needs a string, not a number"),
        ('run.notice "x"', "write run:notice(...), with a colon"),
        ('run:listen "x"', "run:listen needs a function, not a string"),
        ("run:fail()", "run:fail needs a string, not a nil"),
        ("mp.result { txt = 1 }", "txt"),
    ],
)
def test_misuse_names_the_authors_line(agent, body, message):
    output = agent(body)("tool", "a.lua", "t", status=1).stdout
    assert "a.lua:" in output and message in output


SCOPES = """
    local mp, task = require "moonpool", require "moonpool.task"
    local keys, runs = require "moonpool.io.keys", require "moonpool.run"
    local function scope(key)
      local values = { OPENAI_API_KEY = key, OPENAI_BASE_URL = os.getenv "OPENAI_BASE_URL" }
      return {
        keys = keys.new { { name = keys.ENVIRONMENT, values = function() return values end } },
        slots = require("moonpool.io.queue").new(1),
        protected = require("moonpool.sandbox.protected").new(),
      }
    end
    local ann, bob = scope "sk-belongs-to-ann", scope "sk-belongs-to-bob"
    local function start(agent, user)
      return assert(runs.start(agent, { journal = false, workspace = "." }, user))
    end
"""


def test_two_scopes_side_by_side_each_use_and_blank_their_own_keys(moonpool, server):
    def step(request):
        if request.results:
            return request.results[0]
        return call("inner", input=request.user) if "inner" in request.tools else call("leak")

    server.default = step
    source = """
        local leak = mp.tool {
          name = "leak",
          run = function() return "sk-belongs-to-ann sk-belongs-to-bob" end,
        }
        local inner = mp.agent { name = "inner", tools = { leak } }
        local outer = mp.agent { tools = { inner:as_tool() } }
        local answers = task.all {
          function() return assert(start(outer, ann):send "ann") end,
          function() return assert(start(outer, bob):send "bob") end,
        }
        print(table.concat(answers, "\\n"))
    """
    assert moonpool.use(server).script(SCOPES + source).stdout.splitlines() == [
        "[redacted] sk-belongs-to-bob",
        "sk-belongs-to-ann [redacted]",
    ]
    assert len(server.requests) == 8
    for request in server.requests:
        assert request.headers["authorization"] == f"Bearer sk-belongs-to-{request.user}"
        assert KEY not in str(request.headers)


def test_a_scopes_slots_and_protected_paths_are_its_own(moonpool):
    file = moonpool.write("notes", "kept\n")
    source = """
        local agent = mp.agent { tools = { mp.tools.shell() } }
        local function append(user, word)
          local run <close> = start(agent, user)
          run:call { { name = "shell", arguments = { command = "echo " .. word .. " >> notes" } } }
        end
        ann.protected:add "notes"
        do
          local _ <close> = ann.slots:take()
          append(bob, "bob") -- It would wait for ever on Ann's slot.
        end
        local take, taken = ann.slots.take, 0
        function ann.slots.take(...)
          taken = taken + 1
          return take(...)
        end
        append(ann, "ann")
        print(taken > 0)
    """
    assert moonpool.script(SCOPES + source).stdout == "true\n"
    assert file.read_text() == "kept\nbob\n"

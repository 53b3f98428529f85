"""What one request can have of its own: run:ask's options, before_request, structured output."""

import json

import pytest

from support.steps import Error, Reply, call

HEAD = """
local mp = require "moonpool"
local function tool(name) return mp.tool { name = name, run = function() return name end } end
local a, b = tool "a", tool "b"
local SCORE = { { "score", "integer", minimum = 1 }, { "note", "string", optional = true } }
"""


@pytest.fixture
def agent(moonpool, server):
    def write(options, model="openai/test-model"):
        moonpool.write("a.lua", HEAD + f"return mp.agent {{ {options} }}")
        return moonpool.use(server, model)

    return write


def sent_format(request):
    body = request.body
    wrapper = body.get("text") or body.get("output_config") or {}
    return wrapper.get("format") or body.get("response_format", {}).get("json_schema")


def test_options_hold_for_one_request(agent, server):
    moonpool = agent("""prompt = "Usual.", tools = { a }, vars = { who = "Ann" },
    loop = function(run)
      local only = { model = "anthropic/other", prompt = mp.prompt "p.md", tools = { b } }
      only.max_tokens = 9
      run:call(run:ask(only).calls)
      local own = run:call({ { name = "a" } })[1].output
      return run:ask({ temperature = 0 }).text .. own
    end""")
    moonpool.write("p.md", "Help {{who}}.")
    server.script([call("b"), call("a")], "Done ")
    assert moonpool("run", "a.lua", "Go", "--journal", "j.jsonl").stdout == "Done a\n"
    first, second = server.requests
    assert (first.body["model"], first.prompt, first.tools) == ("other", "Help Ann.", ["b"])
    assert (second.body["model"], second.prompt, second.tools) == ("test-model", "Usual.", ["a"])
    assert (first.body["max_tokens"], second.body["temperature"]) == (9, 0)
    assert second.results[0] == "b" and "there is no tool 'a'" in second.results[1]
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == "Done a\n"


def test_a_runs_own_key_goes_to_no_other_provider(moonpool, server):
    server.default = "Yes."
    moonpool.use(server).script("""
        local mp = require "moonpool"
        local run = mp.agent({}):start { api_key = "sk-only-for-openai" }
        run:delegate(mp.agent { model = "anthropic/sub" }, "Hi")
        run = mp.agent({}):start { api_key = "sk-only-for-openai" }
        run:ask("Hi", { model = "anthropic/other" })
    """)
    assert [each.headers["x-api-key"] for each in server.requests] == ["sk-fake-anthropic-key"] * 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{ tols = {} }", "'tools'"),
        ("{ tools = { 1 } }", "run:ask: item 1 of 'tools'"),
        ("{ prompt = {} }", "'prompt' must be text"),
        ('{ output = { { "a" } } }', "run:ask output"),
        ('{ model = "nope/x" }', "'nope' is no provider"),
    ],
)
def test_wrong_options(agent, given, message):
    moonpool = agent(f"loop = function(run) return run:ask({given}).text end")
    assert message in moonpool("run", "a.lua", "Go", status=1).stderr


@pytest.mark.parametrize("provider", ["openai", "anthropic", "compat"])
def test_output_is_asked_of_the_provider_and_still_validated(agent, server, provider):
    loop = """loop = function(run)
      local value = run:ask("Score", { output = SCORE }).value
      return { value.score, value.note == nil, run:ask("Chat").value == nil }
    end"""
    server.script('{"score": 0}', '{"score": 3, "note": null}', "Free text.")
    done = agent(loop, provider + "/m")("run", "a.lua", "Go")
    assert json.loads(done.stdout) == [3, True, True]
    first, second, third = server.requests
    score, note = {"type": "integer"}, {"type": "string"}
    is_strict = provider != "anthropic"
    assert sent_format(first).get("strict", False) == is_strict
    assert sent_format(first)["schema"] == {
        "type": "object",
        "properties": {
            "score": score,
            "note": {"anyOf": [note, {"type": "null"}]} if is_strict else note,
        },
        "required": ["score", "note"] if is_strict else ["score"],
        "additionalProperties": False,
    }
    assert list(sent_format(first)["schema"]["properties"]) == ["score", "note"]
    assert '"minimum":1' in first.prompt and "cannot be used" in second.user
    assert not sent_format(third) and not third.prompt


def test_output_gets_three_tries(agent, server):
    server.default = "Prose."
    moonpool = agent("loop = function(run) return run:ask({ output = SCORE }).value end")
    assert moonpool.events("run", "a.lua", "Go", status=1)[-1]["kind"] == "output"
    assert len(server.requests) == 3


def test_send_gives_only_the_text_and_the_run_has_the_value(moonpool, server):
    server.script('{"score": 2}', Reply(refusal="No."))
    source = """local run = mp.agent({ output = SCORE }):start()
      print(run:send "Go") print(run.value.score) run:send "Again" print(run.value)"""
    assert moonpool.use(server).script(HEAD + source).stdout == '{"score":2}\n2\nnil\n'
    assert sent_format(server.requests[0])["strict"]


@pytest.mark.parametrize(
    ("options", "model", "answer", "strict"),
    [
        ("output = SCORE, tools = { a }", "compat/m", '{"score":1}', None),
        (
            "output = SCORE, loop = function(r) return r:ask().text end",
            "openai/m",
            '{"score":1}',
            None,
        ),
        ('output = { type = "array", items = { type = "integer" } }', "openai/m", "[1]", None),
        ('output = { { "any", "object" } }', "anthropic/m", '{"any":{"a":1}}', None),
        ('output = { { "any", "object" } }', "openai/m", '{"any":{"a":1}}', False),
    ],
)
def test_a_provider_is_not_held_to_what_could_go_wrong(
    agent, server, options, model, answer, strict
):
    server.script(answer)
    assert agent(options, model)("run", "a.lua", "Go").stdout == answer + "\n"
    assert (sent_format(server.requests[0]) or {}).get("strict") is strict
    assert (sent_format(server.requests[0]) is None) == (strict is None)


def test_a_server_that_refuses_structured_output_is_asked_without(agent, server):
    server.script(Error(400, "Nein.", "invalid_request_error"), "Prose.", '{"score":1}')
    done = agent("output = SCORE", "compat/m")("run", "a.lua", "Go")
    assert "going on without structured output" in done.stderr
    assert [bool(sent_format(each)) for each in server.requests] == [True, False, False]


def test_before_request_changes_one_request(agent, server):
    moonpool = agent("""prompt = "Usual.", tools = { a, b }, settings = { extra = { user = "u" } },
      before_request = function(request, run)
        if #request.history == 1 then
          request.model = request.model:gsub("test", "cheap")
          request.prompt = request.prompt .. " Be brief."
          request.settings.extra.user = "changed"
          table.remove(request.tools, 1)
          request.history[1].text = "Screened"
        end
      end""")
    server.script(call("a"), "Done.")
    moonpool("run", "a.lua", "Go", "--journal", "j.jsonl")
    seen = [(r.body["model"], r.prompt, r.tools, r.body["user"], r.user) for r in server.requests]
    assert seen == [
        ("cheap-model", "Usual. Be brief.", ["b"], "changed", "Screened"),
        ("test-model", "Usual.", ["a", "b"], "u", "Screened"),
    ]
    assert "there is no tool 'a'" in server.requests[1].results[0]
    assert moonpool("run", "a.lua", "--replay", "j.jsonl").stdout == "Done.\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('return false, "closed"', "the request was refused: closed"),
        ('error "broken"', "broken"),
        ("request.temperature = 0", "temperature"),
    ],
)
def test_before_request_can_stop_a_request(agent, server, body, message):
    moonpool = agent(f"before_request = function(request) {body} end")
    assert message in moonpool("run", "a.lua", "Go", status=1).stderr
    assert not server.requests


@pytest.mark.parametrize("stop", ['return false, "no cards"', 'error "no cards"'])
def test_a_message_that_before_request_stops_never_reaches_the_model(agent, server, stop):
    server.script("Hello.")
    moonpool = agent(f"""before_request = function(request)
      if request.history[#request.history].text:find "card" then {stop} end
    end""")
    words = ("run", "a.lua", "--journal", "j.jsonl")
    assert "no cards" in moonpool(*words, "My card is 4111", status=1).stderr
    moonpool(*words, "Hi")
    assert server.requests[0].texts("user") == ["Hi"]


@pytest.mark.parametrize(
    ("provider", "extra"),
    [
        ("openai", "text = { format = { type = 'json_schema', name = 'n', schema = OWN } }"),
        ("anthropic", "output_config = { format = { type = 'json_schema', schema = OWN } }"),
        (
            "compat",
            "response_format = { type = 'json_schema', json_schema = { name='n', schema=OWN } }",
        ),
    ],
)
def test_an_authors_own_format_is_sent_unmixed(agent, server, provider, extra):
    server.script('{"score":1}')
    extra = extra.replace("OWN", "{ type = 'object' }")
    moonpool = agent(f"output = SCORE, settings = {{ extra = {{ {extra} }} }}", provider + "/m")
    moonpool("run", "a.lua", "Go")
    sent = sent_format(server.requests[0])
    assert sent["schema"] == {"type": "object"} and "strict" not in sent


def test_a_requests_own_tools_are_not_held_to_the_agents_choice(agent, server):
    server.script("Done.")
    agent("""tools = { a }, settings = { tool_choice = { name = "a" } },
      loop = function(run) return run:ask({ tools = { b } }).text end""")("run", "a.lua", "Go")
    assert server.requests[0].body["tool_choice"] == "auto"

"""One agent on each protocol, through the real binary."""

import itertools
import json
import re

import pytest

from support import calculator, sdk_types, strict
from support.calculator import PROVIDERS, of_type
from support.request import Request
from support.steps import Call, Error, Raw, Reply, call, json_response

every_protocol = pytest.mark.parametrize("provider", PROVIDERS)
ROWS = ("ollama", "gemini", "openrouter", "groq", "deepseek", "mistral")


@pytest.fixture
def ask(moonpool, server):
    def run(provider, *words, status=0, **settings):
        agent = calculator.write(moonpool, **settings)
        return moonpool.events("run", agent, "Go", *words, env=server.env(provider), status=status)

    return run


@pytest.mark.parametrize("whole", [False, True])
@every_protocol
def test_parallel_calls_reasoning_and_usage(ask, server, provider, whole):
    calls = [call("add", a=1, b=2), call("add", a=9007199254740993)]
    server.script(
        Reply("Adding.", calls, reasoning="Two sums.", whole=whole),
        Reply("It is done ✓", input_tokens=100, cached_tokens=80, output_tokens=7, whole=whole),
    )
    events = ask(provider)
    assert server.requests[1].results == ["3", "9007199254740993"]
    assert b"Two sums." in server.requests[1].data
    assert "".join(each["text"] for each in of_type(events, "delta")) == "Adding.It is done ✓"
    usage = of_type(events, "reply")[1]["usage"]
    assert (usage["input_tokens"], usage["cached_tokens"], usage["output_tokens"]) == (100, 80, 7)


@every_protocol
def test_a_long_history_arrives_whole(ask, server, provider):
    texts = [f"{n}é\n" * size for n, size in enumerate([1, 700, 3, 30000, 1, 400, 400, 900] * 2)]
    server.script(*(Reply(text, [call("add", a=1)]) for text in texts), "Done.")
    ask(provider)
    for count, request in enumerate(server.requests):
        assert request.texts("assistant") == texts[:count]
        assert request.texts("result") == ["1"] * count


@pytest.mark.parametrize("provider", ROWS)
def test_named_servers(ask, server, provider):
    server.script(call("add", a=1), lambda request: request.results[0])
    assert ask(provider)[-1]["text"] == "1"
    request = server.requests[1]
    assert request.headers["authorization"].startswith("Bearer sk-scripted")
    reply = request.body["messages"][2]
    sent = reply["tool_calls"][0]
    assert bool(re.fullmatch("[a-zA-Z0-9]{9}", sent["id"])) == (provider == "mistral")
    assert ("stream_options" not in request.body) == (provider == "mistral")
    assert ("extra_content" in sent) == (provider == "gemini")
    assert ("reasoning_content" in reply) == (provider == "deepseek")


@every_protocol
def test_a_refusal_is_a_failure(ask, server, provider):
    server.script(Reply(refusal="I will not."))
    assert "refused: I will not." in ask(provider, status=1)[-1]["message"]


@pytest.mark.parametrize("arguments", ['{"a": 12', '{"a": 12}', ""])
@every_protocol
def test_a_cut_off_call_is_neither_run_nor_sent_back(ask, moonpool, server, provider, arguments):
    server.script(Reply(calls=[Call("add", arguments)], reasoning="Hm.", length=True), "Fine.")
    assert "token limit" in ask(provider, status=1)[-1]["message"]
    ask(provider, "--continue")
    assert calculator.sums(moonpool) == []
    assert server.requests[1].texts("call") == []


@every_protocol
def test_odd_calls_leave_a_history_that_is_accepted(ask, server, provider):
    odd = [Call("add", '{"a":', "0"), Call("no such.tool", "[]", "0"), Call("add", "null", "")]
    server.script(odd, Call("add", {"a": 4}, "0"), "Done.")
    ask(provider)
    assert len(server.requests[1].results) == 3
    assert server.requests[2].results == ["4"]


@pytest.mark.parametrize(("first", "second"), itertools.permutations([*PROVIDERS, "mistral"], 2))
def test_the_model_changes_in_mid_conversation(ask, server, first, second):
    odd_id = "functions.add:0" if first == "compat" else None
    thinking = Reply(calls=[Call("add", {"a": 5}, odd_id)], reasoning="Private.")
    server.script(thinking, "Five.", "Yes.", "Back.")
    ask(first)
    ask(second, "--continue")
    ask(first, "--continue")
    moved = server.requests[2]
    assert [item.text for item in moved.items[3:]] == ["5", "Five.", "Go"]
    assert b"Private." not in moved.data
    assert b"Private." in server.requests[3].data


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (
            "openai",
            {
                "max_output_tokens": 99,
                "reasoning": {"effort": "low"},
                "tool_choice": {"type": "function", "name": "add"},
            },
        ),
        (
            "anthropic",
            {
                "max_tokens": 99,
                "thinking": {"type": "adaptive"},
                "output_config": {"effort": "low"},
                "tool_choice": {"type": "tool", "name": "add"},
            },
        ),
        (
            "compat",
            {
                "max_tokens": 99,
                "reasoning_effort": "low",
                "tool_choice": {"type": "function", "function": {"name": "add"}},
            },
        ),
        ("ollama", {"tool_choice": "required"}),
    ],
)
def test_settings(ask, server, provider, expected):
    server.script("Done.")
    server.extra_fields.add("top_k")
    usual = {"temperature": 0.5, "max_tokens": 99, "reasoning_effort": "low"}
    ask(provider, **usual, tool_choice={"name": "add"}, extra={"top_k": 3})
    body = server.requests[0].body
    assert body == body | expected | {"temperature": 0.5, "top_k": 3}


def test_extra_fields_merge_and_null_removes(ask, server):
    server.script("Done.")
    extra = {"reasoning": {"summary": "auto"}, "include": None, "stream": False}
    assert ask("openai", reasoning_effort="low", extra=extra)[-1]["text"] == "Done."
    assert server.requests[0].body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert "include" not in server.requests[0].body


def test_anthropic_requests_share_a_cached_prefix(ask, server):
    server.script(call("add", a=1), call("add", a=2), "Done.")
    ask("anthropic")
    bodies = [request.body for request in server.requests]
    assert bodies[0]["cache_control"] == bodies[0]["system"][0]["cache_control"]
    assert json.dumps(bodies[2]["messages"]).startswith(json.dumps(bodies[1]["messages"])[:-1])


def test_anthropic_goes_on_after_a_pause(ask, server):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}}
    server.script(json_response({"content": [search], "stop_reason": "pause_turn"}), "Found.")
    assert ask("anthropic")[-1]["text"] == "Found."
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": [search]}


def test_gemini_gets_its_signature_back_on_the_call(ask, server):
    signed = {"google": {"thought_signature": "abc"}}
    part = {"id": "", "function": {"name": "add", "arguments": '{"a":1}'}, "extra_content": signed}
    chunk = {"choices": [{"delta": {"tool_calls": [part]}, "finish_reason": "stop"}]}
    server.script(Raw(f"data: {json.dumps(chunk)}\n\n".encode()), "Done.")
    ask("gemini")
    assert server.requests[1].body["messages"][2]["tool_calls"][0]["extra_content"] == signed


def test_a_base_url_keeps_its_query(ask, server):
    server.script("Done.")
    ask("compat", "--base-url", f"{server.origin}/openai/deployments/d/?api-version=1")
    assert server.requests[0].path == "/openai/deployments/d/chat/completions?api-version=1"


def test_an_authors_own_provider(moonpool, server):
    server.route("POST", "/v1/echo", lambda request: json_response({"said": request.body["say"]}))
    provider = """model = { name = "m", provider = {
      name = "acme",
      request = function(query) return "/echo", { say = query.model .. query.history[1].text } end,
      read = function(body) return { text = body.said } end,
    } }"""
    done = moonpool("run", calculator.write(moonpool, provider), "Go", env=server.env("acme"))
    assert done.stdout == "mGo\n"
    assert server.other_requests[0].headers["authorization"].startswith("Bearer sk-scripted")


def test_an_authors_provider_can_change_its_headers_and_its_server(moonpool, server):
    server.route("POST", "/v1/echo", Error(401, "expired"))
    server.route("POST", "/v1/spare/echo", json_response({"said": "Hi"}))
    agent = """
        local headers = { token = "old" }
        return require("moonpool").agent { model = { name = "m", provider = {
          name = "acme",
          headers = function() return headers end,
          request = function() return "/echo", {} end,
          read = function(body) return { text = body.said } end,
          recover = function(_, query)
            local was_old = headers.token == "old"
            headers.token, query.base_url = "new", query.base_url .. "/spare"
            return was_old
          end,
        } } }"""
    done = moonpool("run", moonpool.write("a.lua", agent), "Go", env=server.env("acme"))
    assert done.stdout == "Hi\n"
    assert [request.headers["token"] for request in server.other_requests] == ["old", "new"]


def violations(**body):
    data = json.dumps({"model": "m", "input": "Hi", **body}).encode()
    return " ".join(strict.violations(Request("POST", "/v1/responses", {}, data, 0)))


def test_the_scripted_server_is_strict():
    asked = {"type": "function_call", "call_id": "c", "name": "t", "arguments": "{}"}
    answered = {"type": "function_call_output", "call_id": "c", "output": ""}
    tool = {"type": "function", "name": "t", "strict": False, "parameters": {"properties": []}}
    assert violations(input=[asked, answered]) == ""
    assert "no result" in violations(input=[asked])
    assert "answers no call" in violations(input=[answered])
    assert "properties must be" in violations(tools=[tool])


def test_the_scripted_server_knows_the_sdks_types():
    if not sdk_types.load():
        pytest.skip("the openai and anthropic packages are not installed")
    assert "max_tokens is not a known field" in violations(max_tokens=1)
    assert "body.input[0].content" in violations(input=[{"role": "user", "content": 1}])

"""A reply is an answer only if it ended normally or has real text. Others are asked for again."""

import json

import pytest

from support import calculator, wire
from support.calculator import PROVIDERS, of_type
from support.steps import Call, Error, Raw, Reply, call, json_response, overflow

every_protocol = pytest.mark.parametrize("provider", PROVIDERS)
both_ways = pytest.mark.parametrize("whole", [False, True], ids=["streamed", "whole"])
SOON = {"retry-after-ms": "1"}
OUTPUT = 'output = { { "sum", "integer", "The sum" } }'


@pytest.fixture
def ask(moonpool, server):
    def run(provider, more="", status=0, **settings):
        agent = calculator.write(moonpool, more, **settings)
        return moonpool.events("run", agent, "Go", env=server.env(provider), status=status)

    return run


def stream(*events):
    return Raw([wire.frame(event) for event in events], headers=SOON)


@both_ways
@pytest.mark.parametrize("reply", [{}, {"text": " \n"}, {"reasoning": "It is 3."}], ids=str)
@every_protocol
def test_an_empty_reply_is_asked_for_again(ask, server, provider, reply, whole):
    server.script(Reply(**reply, whole=whole), "Three.")
    events = ask(provider)
    assert events[-1]["text"] == "Three."
    assert [each["text"] for each in of_type(events, "reply")] == ["Three."]
    assert events[-1]["usage"]["input_tokens"] == 20


@every_protocol
def test_a_model_that_stays_silent_is_told_and_then_fails(ask, server, provider):
    server.default = Reply()
    assert "the reply is empty (tried 3 times)" in ask(provider, status=1)[-1]["message"]
    assert ["no answer" in request.user for request in server.requests] == [False, False, True]


@both_ways
@every_protocol
def test_nothing_to_add_after_the_work_is_no_failure(ask, server, provider, whole):
    server.script(call("add", a=1), Reply(whole=whole))
    last = ask(provider)[-1]
    assert (last["type"], last["text"]) == ("answer", "")


@pytest.mark.parametrize(("then", "answer"), [("One.", "One."), (Reply(reasoning="Done."), "")])
def test_an_answer_that_may_be_in_the_reasoning_is_asked_for_once(ask, server, then, answer):
    server.script(call("add", a=1), Reply(reasoning="It is one."), then)
    assert ask("compat")[-1]["text"] == answer


@pytest.mark.parametrize("first", [call("add", a="one"), call("absent"), call("transfer_to_b")])
def test_a_failed_call_or_a_handoff_is_no_work(ask, server, first):
    server.script(first, Reply())
    more = 'handoffs = { mp.agent { name = "b", settings = settings } }'
    assert "is empty" in ask("openai", more, status=1, retries=0)[-1]["message"]


def test_work_before_a_handoff_is_not_the_next_agents(ask, server):
    server.script(call("add", a=1), call("transfer_to_b"), Reply())
    more = 'handoffs = { mp.agent { name = "b", settings = settings } }'
    assert "is empty" in ask("openai", more, status=1, retries=0)[-1]["message"]


def test_a_tool_that_is_only_named_like_a_handoff_does_work(moonpool, server):
    server.script(call("transfer_to_savings"), Reply())
    agent = """
        local mp = require "moonpool"
        local function run() return "sent" end
        local tool = mp.tool { name = "transfer_to_savings", description = "Saves.", run = run }
        return mp.agent { tools = { tool } }"""
    events = moonpool.events("run", moonpool.write("a.lua", agent), "Go", env=server.env())
    assert (events[-1]["type"], events[-1]["text"]) == ("answer", "")


def test_replies_that_are_turned_down_spend_the_budget(moonpool, server):
    server.default = Reply()
    words = ("run", calculator.write(moonpool, "max_tokens_total = 50"), "Go")
    first = moonpool.events(*words, env=server.env(), status=1)[-1]
    assert "is empty" in first["message"] and first["usage"]["input_tokens"] == 30
    second = moonpool.events(*words, "--continue", env=server.env(), status=1)[-1]
    assert "budget of 50 tokens is spent (60 used)" in second["message"]
    assert len(server.requests) == 4


def test_a_reply_that_overflowed_is_counted(ask, server):
    steps = [Reply(f"Step {n}. " * 20, [call("add", a=n)]) for n in range(8)]
    server.script(*steps, Reply("Half", ending="model_context_window_exceeded"), "Summed.", "Done.")
    assert ask("anthropic")[-1]["usage"]["input_tokens"] == 10 * len(server.requests)


def test_an_authors_provider_may_give_null_text_beside_calls(ask, server):
    calls = [{"name": "add", "raw": '{"a": 1}'}]
    server.script(json_response({"text": None, "calls": calls}), json_response({"text": "One."}))
    more = """model = { name = "m", provider = {
        name = "compat",
        request = function() return "/chat/completions", %s end,
        read = function(body) return body end,
    } }"""
    body = '{ model = "m", messages = { { role = "user", content = "Go" } } }'
    events = ask("compat", more % body)
    assert [each["text"] for each in of_type(events, "reply")] == ["", "One."]


@both_ways
@pytest.mark.parametrize(
    ("provider", "ending"),
    [
        ("gemini", "function_call_filter: MALFORMED_FUNCTION_CALL"),
        ("compat", "error"),
        ("compat", "abort"),
        ("deepseek", "insufficient_system_resource"),
        ("anthropic", "schema_enforcement_failed"),
        ("openai", "reasoning_deadline_exceeded"),
    ],
)
def test_nothing_of_a_reply_that_ended_badly_is_used(
    ask, moonpool, server, provider, ending, whole
):
    calls = [call("add", a=1), call("add", a=2)]
    server.default = Reply("Let me see.", calls, ending=ending, whole=whole)
    message = ask(provider, status=1, retries=1)[-1]["message"]
    assert f"{ending} (tried 2 times)" in message
    assert calculator.sums(moonpool) == []


@both_ways
@pytest.mark.parametrize("ending", ["novel_reason", "tool_calls"])
@pytest.mark.parametrize("provider", ["compat", "anthropic"])
def test_an_odd_ending_needs_real_text(ask, server, provider, ending, whole):
    server.script(call("add", a=1), Reply(ending=ending, whole=whole))
    assert ending in ask(provider, status=1, retries=0)[-1]["message"]
    server.script(Reply("Fine.", ending=ending, whole=whole))
    assert ask(provider)[-1]["text"] == "Fine."


@pytest.mark.parametrize(
    "ending", ["content_filter", "content-filter", "content_filter: RECITATION", "sensitive"]
)
def test_a_filter_is_named(ask, server, ending):
    server.script(Reply("Half of", ending=ending))
    assert ending in ask("compat", status=1)[-1]["message"]


FAILED = {"type": "response.failed", "response": {"status": "failed", "error": None, "output": []}}
LIMITED = {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}
GONE = {"error": {"code": 502, "message": "Upstream gone."}, "message": {"content": "Half"}}
MALFORMED = {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}


@pytest.mark.parametrize(
    ("provider", "step", "cause"),
    [
        ("openai", stream(FAILED, LIMITED), "Slow down."),
        ("openai", stream(FAILED), "failed"),
        ("openai", stream(FAILED | {"type": "response.completed"}), "failed"),
        ("openai", json_response(FAILED["response"], headers=SOON), "failed"),
        ("openai", json_response({"status": "cancelled", "output": []}, headers=SOON), "cancelled"),
        ("openai", json_response({"status": "queued", "output": []}, headers=SOON), "queued"),
        ("anthropic", stream({"type": "message_start"}, {"type": "message_stop"}), "no reason"),
        ("openrouter", stream({"choices": [GONE]}, "[DONE]"), "Upstream gone."),
        ("openrouter", json_response({"choices": [GONE]}), "Upstream gone."),
        ("openrouter", stream({"choices": [MALFORMED]}), "MALFORMED_FUNCTION_CALL"),
        ("gemini", json_response({"choices": [MALFORMED]}), "MALFORMED_FUNCTION_CALL"),
        ("gemini", json_response([{"error": {"code": 503, "message": "Busy."}}]), "Busy."),
    ],
)
def test_a_failure_inside_a_200_is_retried(ask, server, provider, step, cause):
    server.script(call("add", a=1), step, "One.")
    events = ask(provider)
    assert cause in of_type(events, "retry")[0]["message"]
    assert events[-1]["text"] == "One."


CALL = '{"name": "add", "arguments": {"a": 7}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"{CALL}\n{CALL}",
        CALL.replace("add", "functions.add"),
        f"<tool_call>\n{CALL}",
        f"<tools>\n{CALL}\n</tools>",
        '<invoke name="add"><parameter name="a">7</parameter></invoke>',
        f"```json\n{CALL}\n```",
        f"<think>Hm.</think>\n{CALL}",
        f"I will add.\n<tool_call>\n{CALL}\n</tool_call>",
        '{"type": "function", "name": "add", "parameters": {"a": 7}}',
        '{"tool_calls": [{"function": {"name": "add", "arguments": "{}"}}]}',
        "<function=add><parameter=a>7</parameter></function>",
        '[TOOL_CALLS]add[ARGS]{"a": 7}',
    ],
)
def test_a_call_written_as_text_is_not_run_and_the_model_is_told(ask, moonpool, server, text):
    server.script(text, call("add", a=1), "One.")
    assert ask("ollama")[-1]["text"] == "One."
    assert "real tool call" in server.requests[1].user
    assert server.requests[2].texts("user") == ["Go"]
    assert calculator.sums(moonpool) == [1]


@every_protocol
def test_a_model_that_only_writes_calls_as_text_fails(ask, server, provider):
    server.default = CALL
    assert "wrote a call of add as text" in ask(provider, status=1)[-1]["message"]


@pytest.mark.parametrize(
    "text",
    [
        CALL.replace("add", "other"),
        f"A call looks like {CALL}",
        '{"name": "add"}',
        '{"name": "add", "description": "Adds.", "parameters": {}}',
        "Qwen writes <tool_call>add</tool_call> for that.",
        "<b>Bold</b> and <think>so on</think>",
        "It ends with\n```\n</think>\n\n```",
        "It ends with:\n</think>\n\nThen comes the answer.",
        "Cut it at </think>.",
        "</think> ends the reasoning.",
        '{"stop": "a</think>b"}',
        "Split at `\\n</think>`.",
        "<thi",
    ],
)
def test_an_answer_that_only_looks_odd_is_left_alone(ask, server, text):
    server.script(text)
    events = ask("compat")
    assert events[-1]["text"] == "".join(each["text"] for each in of_type(events, "delta")) == text


def test_an_output_may_have_the_shape_of_a_call(ask, server):
    server.script('{"name": "add", "arguments": "1 2"}')
    more = 'output = { { "name", "string", "Tool" }, { "arguments", "string", "Words" } }'
    assert json.loads(ask("compat", more)[-1]["text"])["name"] == "add"


@both_ways
@every_protocol
def test_tagged_reasoning_is_not_the_answer(ask, server, provider, whole):
    server.script(Reply('\n<think>So {"sum": 2}? No.</think>\n\n{"sum": 3}', whole=whole))
    events = ask(provider, OUTPUT)
    assert json.loads(events[-1]["text"]) == {"sum": 3}
    assert "".join(each["text"] for each in of_type(events, "delta")) == '{"sum": 3}'


@pytest.mark.parametrize(
    "text",
    ["<think>a<b</think> Yes.", "[THINK]a[/THINK]Yes.", "<think>a</think>\n<think>b</think>Yes."],
)
def test_tags_are_found_across_events(ask, server, text):
    letters = [{"choices": [{"delta": {"content": letter}}]} for letter in text]
    server.script(stream(*letters, "[DONE]"))
    assert "".join(each["text"] for each in of_type(ask("compat"), "delta")) == "Yes."


@pytest.mark.parametrize("text", ["Hm.\n</think>\n\nYes.", "Hm.</think>Yes.", "</think>\nYes."])
def test_reasoning_with_only_one_of_its_tags(ask, server, text):
    server.script("<think>Never closed.", text)
    assert ask("compat")[-1]["text"] == "Yes."


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Use <reasoning> tags.", "<reasoning>Hm.</reasoning><answer>Yes.</answer>"),
        ("What is <think>?", "<think> is a tag."),
        ("Put </think> between two words.", "One</think>Two"),
    ],
)
def test_tags_that_the_user_asks_for_are_kept(moonpool, server, message, text):
    server.script(text)
    events = moonpool.events("run", calculator.write(moonpool), message, env=server.env())
    assert events[-1]["text"] == "".join(each["text"] for each in of_type(events, "delta")) == text


def test_tags_that_the_prompt_asks_for_are_kept(ask, server):
    server.script("<thinking>Hm.</thinking>Yes.")
    more = 'prompt = "Reason in <thinking> tags."'
    assert ask("anthropic", more)[-1]["text"] == "<thinking>Hm.</thinking>Yes."


def test_a_summary_is_earned_too(ask, server):
    steps = [Reply(f"Step {n}. " * 20, [call("add", a=n)]) for n in range(8)]
    server.script(*steps, overflow(), Reply(), "<think>Private.</think>Summed.", "Done.")
    ask("compat")
    assert server.requests[-1].texts("user")[0].endswith(":\n\nSummed.")


def test_a_sub_agent_that_says_nothing_has_failed(moonpool, server):
    server.script(call("helper", input="Help"), Reply(), lambda request: request.results[0])
    agent = """
        local mp = require "moonpool"
        local once = { retries = 0 }
        local helper = mp.agent { name = "helper", description = "Helps.", settings = once }
        return mp.agent { tools = { helper:as_tool() } }"""
    done = moonpool("run", moonpool.write("a.lua", agent), "Go", env=server.env())
    assert done.stdout.startswith("Error") and "the reply is empty" in done.stdout


def test_an_empty_reply_and_a_spend_limit_are_failed_rows(moonpool, server):
    details = {"error_code": "enforced_spend_limit_reached"}
    error = {"type": "rate_limit_error", "message": "Limit reached.", "details": details}
    spent = json_response({"type": "error", "error": error}, 429)
    server.default = lambda request: {"spent": spent, "silent": Reply()}[request.texts("user")[0]]
    rows = [json.dumps({"id": name, "prompt": name}) for name in ("spent", "silent")]
    moonpool.write("in.jsonl", "\n".join(rows))
    words = ("batch", calculator.write(moonpool), "in.jsonl", "-o", "out.jsonl")
    moonpool(*words, env=server.env("anthropic"), status=1)
    lines = (moonpool.cwd / "out.jsonl").read_text().splitlines()
    errors = {row["id"]: row["error"] for row in map(json.loads, lines) if "id" in row}
    assert "add credit" in errors["spent"] and "is empty" in errors["silent"]
    assert len(server.requests) == 1 + 3


@every_protocol
def test_mended_arguments_run_and_go_back_whole(ask, moonpool, server, provider):
    server.script(Call("add", '{"a": 1, "b": 2,}'), Error(400, "Enough."))
    ask(provider, status=1)
    assert calculator.sums(moonpool) == [3]
    assert json.loads(server.requests[1].texts("call")[0]) == {"a": 1, "b": 2}

"""A conversation goes on after any fault that its provider lets it survive."""

import json

import pytest

from support import calculator, wire
from support.calculator import PROVIDERS, of_type
from support.steps import Call, Error, Raw, Reply, call, json_response, overflow

every_protocol = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture
def ask(moonpool, server):
    def run(model, *words, more="", status=0, **settings):
        agent, env = calculator.write(moonpool, more, **settings), server.env(model.split("/")[0])
        named = ("--model", model) if "/" in model else ()
        return moonpool.events("run", agent, "Go", *named, *words, env=env, status=status)

    return run


def thought(number):
    return Reply(f"Step {number}. " * 20, [call("add", a=number)], reasoning=f"Thought {number}.")


def thoughts(request):
    return [number for number in range(10) if b"Thought %d." % number in request.data]


@pytest.mark.parametrize(
    ("old", "new"),
    [('prompt = "Add."', 'prompt = "Add well."'), ("Add two integers.", "Sums two integers.")],
    ids=["prompt", "tools"],
)
@pytest.mark.parametrize(("model", "refused"), [("scripted", 1), ("claude-opus-5-5", 0)])
def test_thinking_after_a_hot_reload(ask, moonpool, server, old, new, model, refused):
    def edit(_):
        path = moonpool.cwd / "calc.lua"
        path.write_text(path.read_text().replace(old, new))
        return thought(2)

    server.script(thought(1), edit, thought(3), thought(4), "Done.")
    assert of_type(ask(f"anthropic/{model}"), "reload")
    assert len(server.refused) == refused
    assert thoughts(server.requests[-1]) == [3, 4]
    assert server.requests[-1].texts("result") == ["1", "2", "3", "4"]


def test_a_reload_that_changes_no_request_keeps_the_thinking(ask, moonpool, server):
    def edit(_):
        path = moonpool.cwd / "calc.lua"
        path.write_text(path.read_text() + "-- A remark.\n")
        return thought(2)

    server.script(thought(1), edit, "Done.")
    assert of_type(ask("anthropic/claude-opus-5-5"), "reload")
    assert thoughts(server.requests[-1]) == [1, 2]


def test_a_prompt_that_changes_at_every_turn_is_refused_once(ask, server):
    server.script(*map(thought, range(5)), "Done.")
    ask("anthropic", more='prompt = function(run) return "Turn " .. #run.history end')
    assert len(server.refused) == 1


@pytest.mark.parametrize(("model", "refused"), [("scripted", 1), ("claude-opus-5-5", 0)])
def test_thinking_after_a_compaction(ask, server, model, refused):
    server.script(*map(thought, range(8)), overflow(), "Summed.", thought(8), "Done.")
    ask(f"anthropic/{model}")
    assert len(server.refused) == refused
    assert thoughts(server.requests[-1]) == [8]


def test_an_edit_costs_only_the_thinking_after_it(ask, server):
    loop = """loop = function(run)
      for _ = 1, 3 do run:call(run:ask().calls) end
      run.history[5].output = "edited"
      return run:ask().text
    end"""
    server.script(thought(1), thought(2), thought(3), "Done.")
    ask("anthropic/claude-opus-5-5", more=loop)
    assert not server.refused and thoughts(server.requests[-1]) == [1, 2]


def test_a_later_process_does_not_send_stale_thinking_again(ask, server):
    server.script(thought(1), Reply("One.", reasoning="Thought 2."), "Yes.", thought(3), "Three.")
    ask("anthropic")
    for _ in range(2):
        ask("anthropic", "--continue", more='prompt = "New."')
    assert len(server.refused) == 1
    assert thoughts(server.requests[-1]) == [3]
    assert "One." in server.requests[-1].texts("assistant")


def signed_chunk(**delta):
    part = {"id": "c", "function": {"name": "add", "arguments": '{"a":1}'}} | delta.pop("call", {})
    choice = {"delta": {"tool_calls": [part], **delta}, "finish_reason": "tool_calls"}
    return Raw(wire.frame({"choices": [choice]}))


def relayed(status, cause):
    metadata = {"raw": json.dumps(cause), "provider_name": "Upstream"}
    error = {"message": "Provider returned error", "code": status, "metadata": metadata}
    return json_response({"error": error}, status)


@pytest.mark.parametrize(
    ("provider", "reply", "refusal"),
    [
        ("openai", thought(1), Error(400, "Could not be verified.", "invalid_encrypted_content")),
        (
            "gemini",
            signed_chunk(call={"extra_content": {"google": {"thought_signature": "Thought 1."}}}),
            Error(400, "Corrupted thought signature."),
        ),
        (
            "openrouter",
            signed_chunk(reasoning_details=[{"type": "reasoning.text", "signature": "Thought 1."}]),
            relayed(400, {"error": {"message": "Invalid `signature` in `thinking` block"}}),
        ),
    ],
)
def test_other_signed_reasoning_is_dropped_for_good(ask, server, provider, reply, refusal):
    server.script(reply, refusal, "One.", "Yes.")
    ask(provider)
    ask(provider, "--continue")
    assert [thoughts(request) for request in server.requests] == [[], [1], [], []]
    assert server.requests[-1].texts("result") == ["1"]


@pytest.mark.parametrize(
    "wording",
    [
        "The signature of this thinking block does not match.",
        "A `thinking` block has an invalid `signature`.",
        "The block is bound to another conversation.",
    ],
)
def test_other_wordings_of_a_stale_signature(ask, server, wording):
    server.script(thought(1), Error(400, wording), "One.")
    ask("anthropic")
    assert [thoughts(request) for request in server.requests] == [[], [1], []]


def test_calls_that_lost_their_thinking_go_on_with_thinking_off(ask, server):
    stale = Error(400, "Invalid `signature` in `thinking` block")
    missing = Error(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
    server.script(thought(1), stale, missing, call("add", a=2), "Three.")
    ask("anthropic", extra={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    assert ["thinking" in each.body for each in server.requests] == [True, True, True, False, True]


def test_a_gateways_cause_in_plain_words_is_acted_on(ask, server):
    error = {"message": "Provider returned error", "metadata": {"raw": "Rate-limited upstream."}}
    server.script(json_response({"error": error}, 400, {"retry-after-ms": "1"}), "Yes.")
    assert ask("openrouter")[-1]["text"] == "Yes."


def test_a_refusal_that_dropping_does_not_cure_is_an_error(ask, server):
    server.script(thought(1))
    server.default = Error(400, "Invalid `signature` in `thinking` block")
    assert "Invalid `signature`" in ask("anthropic", status=1)[-1]["message"]
    assert len(server.requests) == 3


@pytest.mark.parametrize("first", [[], [call("add", a=1)]], ids=["at once", "after a call"])
@pytest.mark.parametrize("model", [*PROVIDERS, "openai/gemma"])
def test_a_message_after_an_error(ask, server, model, first):
    server.script(*first, Error(400, "No."), "Yes.")
    ask(model, status=1)
    assert ask(model, "--continue")[-1]["text"] == "Yes."
    assert server.requests[-1].texts("user") == ["Go", "Go"]


@every_protocol
def test_a_history_in_which_the_model_speaks_first_and_twice(ask, server, provider):
    loop = """loop = function(run)
      table.insert(run.history, 1, { role = "assistant", text = "Hello." })
      table.insert(run.history, 1, { role = "assistant", text = "Ahem." })
      return run:ask().text
    end"""
    server.script("Done.")
    ask(provider, more=loop)
    assert server.requests[0].texts("assistant") == ["Ahem.", "Hello."]


@pytest.mark.parametrize("in_stream", [False, True])
def test_a_call_that_groq_rejects_is_explained_to_the_model(ask, server, in_stream):
    error = {"code": "tool_use_failed", "message": "missing: 'a'", "failed_generation": "add(b=1)"}
    step = Raw(wire.frame({"error": error})) if in_stream else json_response({"error": error}, 400)
    server.script(step, call("add", a=1), "One.")
    assert ask("groq")[-1]["text"] == "One."
    assert server.requests[1].texts("assistant") == ["add(b=1)"]
    assert "missing: 'a'" in server.requests[1].user


BUSY = wire.frame({"type": "error", "error": {"type": "too_many_requests", "message": "Busy."}})
LIMITED_CHOICE = {"choices": [{"error": {"code": 429, "message": "Busy."}}]}
RETRY_INFO = [{"error": {"code": 429, "message": "Quota.", "details": [{"retryDelay": "0.07s"}]}}]


@pytest.mark.parametrize(
    ("provider", "step"),
    [
        ("gemini", json_response(RETRY_INFO, 429)),
        *((provider, Raw(BUSY, headers={"retry-after": "0.07"})) for provider in PROVIDERS),
        ("openrouter", json_response(LIMITED_CHOICE, headers={"retry-after": "0.07"})),
        ("groq", Error(429, "Please try again in 70ms.", "rate_limit_exceeded")),
    ],
)
def test_the_wait_that_is_asked_for(ask, server, provider, step):
    server.script(step, "Done.")
    [retry] = of_type(ask(provider), "retry")
    assert retry["wait"] == pytest.approx(0.07) and retry["rate_limited"]


def test_the_cause_behind_a_gateway_is_shown(ask, server):
    server.script(relayed(400, {"error": {"message": "top_k is out of range"}}))
    assert "top_k is out of range" in ask("openrouter", status=1)[-1]["message"]


@pytest.mark.parametrize(
    ("provider", "step"),
    [
        ("anthropic", Reply("Half", ending="model_context_window_exceeded")),
        ("anthropic", Reply(ending="model_context_window_exceeded", whole=True)),
        ("compat", Reply(ending="model_context_window_exceeded")),
        ("mistral", Reply("Half", ending="model_length")),
        ("compat", Error(400, "The input (9 tokens) is longer than the model's context length")),
        ("openrouter", relayed(400, {"error": {"message": "prompt is too long"}})),
    ],
)
def test_each_way_of_overflowing_compacts(ask, server, provider, step):
    steps = [Reply(f"Step {n}. " * 20, [call("add", a=n)]) for n in range(8)]
    server.script(*steps, step, "Summed.", "Done.")
    events = ask(provider)
    assert len(of_type(events, "compact")) == 1 and events[-1]["text"] == "Done."


@pytest.mark.parametrize(
    ("model", "settings", "refused"),
    [
        ("deepseek/deepseek-flash", {"tool_choice": "required"}, 0),
        ("compat/deepseek-flash", {"tool_choice": {"name": "add"}}, 2),
        ("anthropic/claude-opus-5-5", {"reasoning_effort": "none"}, 0),
        ("anthropic/claude-sonnet-5-5", {"reasoning_effort": "none"}, 0),
        ("anthropic/claude-opus-5-5", {"tool_choice": "required"}, 1),
        ("mistral/mistral-small", {}, 0),
        ("compat/mistral-small", {}, 2),
        ("gemini/gemini-flash", {}, 0),
        ("compat/gemini-flash", {}, 1),
        ("compat/gemma", {}, 1),
        ("compat/gpt-5", {"max_tokens": 99}, 1),
    ],
)
def test_a_quirk_is_known_or_learnt_once_and_shown(ask, server, model, settings, refused):
    server.script(call("add", a=1), call("add", a=2), "Done.")
    retries = of_type(ask(model, **settings, retries=0), "retry")
    assert len(server.refused) == len(retries) == refused
    assert all("going on with" in retry["message"] for retry in retries)
    assert b"Add." in server.requests[-1].data


def test_the_least_thinking_of_an_unknown_claude_is_learnt(ask, server):
    first = Error(400, '"thinking.type.disabled" is not supported. Use "between_tools".')
    second = Error(400, '"thinking.type.between_tools" is not supported for this model.')
    server.script(first, second, "Done.")
    ask("anthropic", reasoning_effort="none")
    kinds = [request.body["thinking"]["type"] for request in server.requests]
    assert kinds == ["disabled", "between_tools", "adaptive"]
    assert server.requests[-1].body["output_config"] == {"effort": "low"}


def test_a_quirk_that_changes_nothing_is_not_tried(ask, server):
    server.script(Error(400, "Thinking mode does not support this tool_choice"))
    assert "tool_choice" in ask("compat", status=1)[-1]["message"]


@pytest.mark.parametrize("whole", [False, True])
def test_mistral_gets_its_thinking_back(ask, server, whole):
    content = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "Yes."},
    ]
    choice = {"message" if whole else "delta": {"content": content}, "finish_reason": "stop"}
    body = {"choices": [choice]}
    server.script(json_response(body) if whole else Raw(wire.frame(body)), "Again.")
    assert ask("mistral")[-1]["text"] == "Yes."
    ask("mistral", "--continue")
    assert server.requests[1].body["messages"][2]["content"] == content


@every_protocol
def test_a_bare_newline_in_an_argument(moonpool, server, provider):
    agent = """
        local mp = require "moonpool"
        return mp.agent { tools = { mp.tool {
          name = "echo", description = "Echoes.", params = { { "text", "string", "Any" } },
          run = function(args) return args.text end,
        } } }"""
    server.script(Call("echo", '{"text": "a\n\tb"}'), "Done.")
    moonpool("run", moonpool.write("a.lua", agent), "Go", env=server.env(provider))
    assert server.requests[1].results == ["a\n\tb"]
    assert json.loads(server.requests[1].texts("call")[0]) == {"text": "a\n\tb"}


def test_a_loops_change_to_a_call_leaves_the_history_alone(moonpool, server):
    loop = """loop = function(run)
      run:ask().calls[1].arguments.list[1] = "changed"
      return run.history[2].calls[1].arguments.list[1]
    end"""
    server.script(call("add", list=["as sent"]))
    done = moonpool("run", calculator.write(moonpool, loop), "Go", env=server.env())
    assert done.stdout == "as sent\n"

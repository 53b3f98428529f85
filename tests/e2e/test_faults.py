"""What the real binary does when a provider fails."""

import socket

import pytest

from support import calculator
from support.calculator import PROVIDERS, of_type
from support.steps import Broken, Error, Hangup, Raw, Reply, call, overflow, rate_limit

every_protocol = pytest.mark.parametrize("provider", PROVIDERS)
SOON = {"retry-after-ms": "1"}
HALF = Reply("This half must not be kept anywhere.", [call("add", a=1)])


@pytest.fixture
def run(moonpool, server):
    def start(provider="openai", *words, more="", status=0, **settings):
        agent = calculator.write(moonpool, more, **settings)
        return moonpool("run", agent, "Go", *words, env=server.env(provider), status=status)

    return start


@pytest.mark.parametrize("how", ["cut", "end", "overloaded", "ping"])
@every_protocol
def test_a_broken_stream_is_asked_again(run, moonpool, server, provider, how):
    server.script(Broken(how, HALF, after=1000))
    server.default = lambda request: "Two." if request.results else call("add", a=2)
    done = run(provider, stall_timeout=0.7 if how == "ping" else 60, retries=5)
    assert done.stdout.endswith("Two.\n")
    assert calculator.sums(moonpool) == [2]
    assert b"half" not in server.requests[-1].data


@pytest.mark.parametrize("step", [Broken("stall"), Broken("stall", after=0), Reply("x", delay=60)])
def test_silence_is_a_stall(run, server, step):
    server.script(step)
    assert "no progress for 0.2 s" in run(status=1, stall_timeout=0.2, retries=0).stderr


def test_a_slow_stream_that_makes_progress_is_no_stall(run, server):
    server.default = Reply("a " * 30, pace=0.05)
    assert run(stall_timeout=1.2).stdout.strip().endswith("a " * 29 + "a")


def test_retry_after_is_honoured_and_shown(run, server):
    server.script(Hangup(), rate_limit(0.3), "Done.")
    done = run()
    assert server.requests[-1].time - server.requests[-2].time >= 0.3
    assert "0.3" in done.stderr and "Rate limit reached" in done.stderr


def test_it_gives_up_after_two_retries(run, server):
    server.default = Error(503, "Busy", headers=SOON)
    assert "HTTP 503: Busy (tried 3 times)" in run(status=1).stderr
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (Error(401, "Bad key.", "invalid_api_key"), "check OPENAI_API_KEY in the environment"),
        (Error(429, "No money.", "insufficient_quota"), "add credit"),
        (Error(404, "No such thing.", "model_not_found"), "check the model's name"),
        (rate_limit(3600), "a wait of 3600 s"),
    ],
)
def test_what_no_retry_cures_fails_at_once_with_the_fix(run, server, step, advice):
    server.script(step)
    stderr = run(status=1).stderr
    assert step.message in stderr and advice in stderr


@pytest.mark.parametrize("status", [200, 502])
def test_an_html_page_gives_a_short_error(run, server, status):
    page = b"<!DOCTYPE html><title>Bad\n gateway</title>" + b"<p>filler</p>" * 9000
    server.script(Raw(page, status, "text/html"))
    stderr = run(status=1, retries=0).stderr
    assert 'an HTML page, "Bad gateway"' in stderr and len(stderr) < 300


def test_a_server_that_is_not_running(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        stderr = run("ollama", "--base-url", f"http://{address}", status=1, retries=0).stderr
    assert address in stderr and "server is running" in stderr


@every_protocol
def test_an_overflow_compacts_and_goes_on(moonpool, server, provider):
    steps = [Reply(f"Step {n}. " * 20, [call("add", a=n)]) for n in range(8)]
    server.script(*steps, overflow(), "Summed 0 to 6.", "Done.")
    agent = calculator.write(moonpool)
    events = moonpool.events("run", agent, "Go", "--journal", "j.jsonl", env=server.env(provider))
    summarised, after = server.requests[-2:]
    assert summarised.tools == [] and "Step 0." in summarised.user
    assert "Summed 0 to 6." in after.texts("user")[0] and after.user == "Go"
    assert b"Step 0." not in after.data and after.results == ["7"]
    assert len(of_type(events, "compact")) == 1
    assert "Step 0." in (moonpool.cwd / "j.jsonl").read_text()


def test_an_agent_replaces_compaction(run, server):
    server.script(call("add", a=1), overflow(), "Done.")
    run(more="compact = function(history) return { history[1] } end")
    assert [item.role for item in server.requests[2].items] == ["system", "user"]


def test_a_single_message_that_overflows(run, server):
    server.script(overflow())
    assert "message alone is too long" in run(status=1).stderr


def test_the_token_budget_stops_a_run(run, server):
    server.default = Reply(calls=[call("add", a=1)], input_tokens=40, output_tokens=10)
    assert "max_tokens_total" in run(more="max_tokens_total = 120", status=1).stderr
    assert len(server.requests) == 3


def test_the_throttle_does_not_use_up_retries(moonpool, server):
    server.script(*[rate_limit()] * 5, "Done.")
    source = f"""
        require("moonpool.model.throttle").enable()
        print(dofile("{calculator.write(moonpool, retries=0)}"):start():send "Go")
    """
    assert moonpool.script(source, env=server.env()).stdout == "Done.\n"

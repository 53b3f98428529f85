"""A reply that would not end is refused at a stated limit, under a memory cap, and not retried."""

import pytest

from support import calculator, wire
from support.steps import Raw

pytestmark = pytest.mark.unsanitized  # The sanitizers need far more address space than the cap.

CAP = ("prlimit", f"--data={600 << 20}")
MEGABYTE = "x" * (1 << 20)
LISTS = [[]] * 300_000
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}
THINKING = {"type": "thinking_delta", "thinking": MEGABYTE}


def chunk(**delta):
    return {"choices": [{"delta": delta}]}


@pytest.mark.parametrize(
    ("provider", "event", "count", "limit"),
    [
        ("compat", chunk(content=MEGABYTE), 70, "64 MB"),
        ("compat", chunk(reasoning=MEGABYTE), 70, "64 MB"),
        ("compat", chunk(tool_calls=[{"function": {"arguments": MEGABYTE}}]), 70, "64 MB"),
        ("compat", chunk(reasoning_details=[{"data": LISTS}]), 10, "2,000,000"),
        ("compat", chunk(tool_calls=[{"function": {"name": "a"}}] * 50_001), 2, "100,000 calls"),
        ("openai", {"type": "response.output_text.delta", "delta": MEGABYTE}, 70, "64 MB"),
        ("openai", {"type": "response.created", "padding": MEGABYTE}, 260, "256 MB"),
        (
            "openai",
            {"type": "response.output_item.done", "item": {"type": "x", "data": LISTS}},
            10,
            "2,000,000",
        ),
        ("anthropic", {"type": "content_block_delta", "index": 0, "delta": THINKING}, 70, "64 MB"),
        ("anthropic", BLOCK | {"content_block": {"type": "x", "data": LISTS}}, 10, "2,000,000"),
    ],
    ids=lambda value: "event" if isinstance(value, dict) else None,
)
def test_a_stream_past_a_limit(moonpool, server, provider, event, count, limit):
    events = [wire.frame(BLOCK), *[wire.frame(event)] * count, wire.frame("[DONE]")]
    server.script(Raw(events))
    agent = calculator.write(moonpool)
    done = moonpool("run", agent, "Go", env=server.env(provider), wrap=CAP, status=1)
    assert limit in done.stderr


def test_a_stream_of_tiny_events(moonpool, server):
    server.script(Raw([wire.frame(chunk(reasoning="a")) * 100_001] * 10))
    agent = calculator.write(moonpool)
    done = moonpool("run", agent, "Go", env=server.env("compat"), wrap=CAP, status=1, timeout=600)
    assert "1,000,000 events" in done.stderr

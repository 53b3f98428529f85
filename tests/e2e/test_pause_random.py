"""Random loops, paused at every approval and resumed in a new process, do what they do unpaused."""

import hashlib
import itertools
import json
import os
import random
from collections import Counter

import pytest

from conftest import SOURCE
from support.steps import Error, Reply, call

SEEDS = range(int(os.environ.get("MOONPOOL_PAUSE_SEEDS", 12)))


def make_plan(rng):
    names = (f"n{number}" for number in itertools.count())

    def own_call():
        tool = rng.choice(["look", "pay", "pay", "clerk", "costly"])
        return {"name": tool, "arguments": {"what" if len(tool) < 5 else "input": next(names)}}

    def operation(depth, kinds):
        kind = rng.choice(kinds if depth < 3 else [k for k in kinds if k in ("ask", "call")])
        if kind == "call":
            return [kind, [own_call() for _ in range(rng.randint(1, 3))]]
        if kind == "together":
            side_by_side = ["call", "delegate", "fork"]
            return [kind, [operation(depth + 1, side_by_side) for _ in range(rng.randint(2, 3))]]
        if kind in ("delegate", "fork"):
            return [kind, [["ask", next(names)], *operations(depth + 1, rng.randint(0, 2))]]
        return [kind, next(names)]

    def operations(depth, count):
        kinds = ["ask", "call", "fail", "edit", "delegate", "fork", "together", "together"]
        return [operation(depth, kinds) for _ in range(count)]

    return [*operations(0, 3), ["call", [{"name": "pay", "arguments": {"what": "last"}}]]]


def content(request):
    return json.dumps(
        [request.tools, [(item.role, item.name, item.text) for item in request.items]]
    )


def model(request):
    """Its reply depends on the whole request, so any difference spreads. Its pace is random."""
    mark = hashlib.sha256(content(request).encode()).hexdigest()[:8]
    rng, delay = random.Random(mark), random.random() / 200
    if request.user.startswith("fail"):
        return Error(401, "no")
    if rng.random() < (0.75 if request.results else 0.3):
        return Reply(f"said {mark}", delay=delay)
    calls = []
    for index, tool in enumerate(rng.choices(request.tools, k=rng.randint(1, 2))):
        name = {"look": "what", "pay": "what", "clerk": "input", "costly": "input"}.get(tool)
        calls.append(call(tool, **({name: f"{index}{mark}"} if name else {})))
    return Reply("", calls, delay=delay)


@pytest.mark.parametrize("seed", SEEDS)
def test_pausing_changes_nothing(moonpool, server, seed):
    plan = json.dumps(make_plan(random.Random(seed)))
    script = moonpool.write("pausing.lua", (SOURCE / "tests/e2e/pausing.lua").read_bytes())
    moonpool.use(server)
    server.default = model

    def finish(journal, mode):
        server.requests.clear()
        processes, outcome = 0, {}
        while "answer" not in outcome and processes < 100:
            done = moonpool("script", script, plan, journal, "approve" if processes else mode)
            processes, outcome = processes + 1, json.loads(done.stdout)
        lines = (moonpool.cwd / journal).read_text().splitlines()
        events = Counter(json.loads(line)["type"] for line in lines)
        assert events.pop("pause", 0) == events.pop("approval", 0) == processes - 1
        effects = Counter((moonpool.cwd / f"{journal}.effects").read_text().splitlines())
        return processes, (Counter(map(content, server.requests)), effects, outcome, events)

    _, expected = finish("straight.jsonl", "straight")
    processes, actual = finish("paused.jsonl", "pause")
    assert processes > 1
    for was, now in zip(expected, actual, strict=True):
        assert now == was

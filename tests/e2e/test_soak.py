"""A thousand conversations in one process, with seeded faults. Sanitized builds check C memory."""

import collections
import json
import os
import random
import re
from pathlib import Path

from support.calculator import PROVIDERS
from support.steps import Broken, Error, Hangup, Raw, Reply, call, overflow, rate_limit

SEED = os.environ.get("MOONPOOL_SEED", "1")
ROUNDS, ROUND_SIZE = 4, 250
CALLS = 2
# Only these conversations meet stalls, and have a short stall_timeout. On a busy machine it can
# also pass for a sound reply, so they need not reach an answer.
HASTY_EVERY = 7
MOST_PROCESSES = 1 + 8 * 3  # The helper, and a full shelf of prepared sandboxes.
CLEAR_ERROR = (
    r"tried \d times|check \w+_API_KEY|add credit|refused: No|token limit|compacting did not help"
    r"|prompt is too long"
)


def random_fault(chance, reply, is_hasty):
    if chance.random() < 0.9:
        ways = ("cut", "end", "overloaded") + ("stall", "ping") * (4 if is_hasty else 0)
        broken = [Broken(how, reply, chance.randrange(12)) for how in ways]
        page = Raw(b"<html><title>Bad gateway</title>", 502, "text/html")
        return chance.choice([*broken, page, Hangup(), rate_limit(), Error(500), overflow()])
    spent = Error(429, "No money.", "insufficient_quota")
    cut_off = Reply(calls=[call("increment", n=-1)], length=True)
    return chance.choice([Error(401), spent, Reply(refusal="No."), cut_off])


class Model:
    """Counts on from the largest value in sight. Each conversation has its own run of luck."""

    def __init__(self):
        self.asked = collections.Counter()
        self.faults = 0

    def __call__(self, request):
        values = re.findall(r"value=(\d+)", request.data.decode())
        if not values and not request.tools:  # A summary that overflowed is made in halves.
            return Reply("A call.")
        value = max(map(int, values))
        conversation, done = divmod(value, 10)
        if not request.tools:
            reply = Reply(f"value={value}")
        elif done < CALLS:
            reply = Reply("Let me see. " * 4, [call("increment", n=value)], reasoning="Next.")
        else:
            reply = Reply(f"I have counted to {value}.")
        self.asked[conversation] += 1
        chance = random.Random(f"{SEED} {conversation} {self.asked[conversation]}")
        if chance.random() < 0.25:
            self.faults += 1
            return random_fault(chance, reply, conversation % HASTY_EVERY == 0)
        return reply


def test_soak(moonpool, server):
    server.default = model = Model()
    env = {name: value for each in PROVIDERS for name, value in server.env(each).items()}
    script = Path(__file__).with_name("soak.lua")
    sizes = map(str, (ROUNDS, ROUND_SIZE, HASTY_EVERY))
    done = moonpool("script", script, *sizes, env=env, timeout=500)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    outcomes = [line for line in lines if "id" in line]
    holdings = [line for line in lines if "id" not in line]
    answered = sum("answer" in outcome for outcome in outcomes)
    print(f"{model.faults} faults, {answered} answers", *holdings, sep="\n")

    assert len(outcomes) == ROUNDS * ROUND_SIZE
    assert model.faults > len(outcomes) / 2 and answered > len(outcomes) / 2
    for outcome in outcomes:
        start = outcome["id"] * 10
        assert outcome["seen"] == list(range(start, start + len(outcome["seen"]))), outcome
        if "answer" in outcome:
            assert outcome["answer"] == f"I have counted to {start + CALLS}."
        else:
            assert re.search(CLEAR_ERROR, outcome["error"]), outcome

    first, *_, last = holdings
    assert last["sockets"] <= ROUND_SIZE  # idle connections, kept for the next request
    assert last["other_descriptors"] <= first["other_descriptors"]
    assert last["processes"] <= MOST_PROCESSES
    assert last["lua_kb"] < first["lua_kb"] + 100

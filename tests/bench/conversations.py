"""The rows that time whole programs: moonpool and three peers, with the same agent."""

import json
from dataclasses import dataclass, replace
from statistics import median

from bench.harness import ANSWER, BUILD, HERE, MOONPOOL, Script, measure
from bench.report import megabytes, ratio, seconds
from support.steps import call

PYTHON = BUILD / "bench/venv/bin/python3"
PEERS = {
    "Agents SDK for JS": ["node", BUILD / "bench/agents_sdk.mjs"],
    "Agents SDK for Python": [PYTHON, HERE / "peers/agents_sdk.py"],
    "plain `openai` loop": [PYTHON, HERE / "peers/plain_loop.py"],
}


def middle(samples, field):
    return median(getattr(sample, field) for sample in samples)


def read_answers(folder):
    rows = (folder / "out.jsonl").read_text().splitlines()
    return "".join(json.loads(row)["answer"] + "\n" for row in rows)


@dataclass
class Conversations:
    """`count` conversations at once, each with `calls` tool calls."""

    work: str
    count: int
    calls: int
    compared: str  # "wall" or "cpu"
    target: int
    rounds: int
    runs_a_turn: int  # ours, before each run of a peer
    most_megabytes: int | None = None
    latency: float = 0

    def measure(self, command, **hooks):
        script = Script(call("lookup", key="x"), self.calls, self.latency)
        sample = measure(command, script, **hooks)
        did_the_work = (
            sample.stdout == f"{ANSWER}\n" * self.count
            and sample.requests == self.count * (self.calls + 1)
            and sample.sent > self.count * 1024 * self.calls * (self.calls + 1) / 2
        )
        if not did_the_work:
            raise SystemExit(f"{command} did other work than was asked: {sample}"[:2000])
        return sample

    def ours(self):
        if self.count == 1:
            return self.measure([MOONPOOL, "run", HERE / "agent.lua", "Go."])
        files = ["in.jsonl", "-o", "out.jsonl"]
        return self.measure(
            [MOONPOOL, "batch", HERE / "agent.lua", *files, "--jobs", str(self.count)],
            prepare=lambda home: (home / "in.jsonl").write_text('{"prompt":"Go."}\n' * self.count),
            collect=read_answers,
        )

    def take_turns(self):
        """Our samples and each peer's, in turns, as a machine's speed drifts.

        A peer that is a fifth slower than the best is not run again.
        """
        ours, samples, contenders = [], {name: [] for name in PEERS}, list(PEERS)
        for _ in range(self.rounds):
            for name in contenders:
                ours += [self.ours() for _ in range(self.runs_a_turn)]
                samples[name].append(self.measure([*PEERS[name], str(self.count)]))
            scores = {name: middle(samples[name], self.compared) for name in contenders}
            contenders = [name for name in scores if scores[name] < 1.2 * min(scores.values())]
        return ours, samples

    def __call__(self, name, report):
        ours, peers = self.take_turns()
        for program, samples in {"moonpool": ours, **peers}.items():
            times = (seconds(middle(samples, field)) for field in ("wall", "cpu"))
            memory = megabytes(middle(samples, "megabytes"))
            report.add("Each peer", name, program, len(samples), *times, memory)
        self.compare(name, report, ours, peers)
        self.grow(name, report, ours)

    def compare(self, name, report, ours, peers):
        def best(field):
            return min((middle(samples, field), peer) for peer, samples in peers.items())

        time, (their_time, peer) = middle(ours, self.compared), best(self.compared)
        unit, word = (" of CPU", "less") if self.compared == "cpu" else ("", "faster")
        cells = (seconds(time) + unit, f"{peer}, {seconds(their_time)}")
        ratios = (f"{ratio(their_time / time)} {word}", f"{self.target} × {word}")
        report.target(name, self.work, *cells, *ratios, met=their_time / time >= self.target)
        if self.most_megabytes:
            memory, (their_memory, peer) = middle(ours, "megabytes"), best("megabytes")
            cells = (megabytes(memory), f"{peer}, {megabytes(their_memory)}")
            ratios = (f"{ratio(their_memory / memory)} less", f"at most {self.most_megabytes} MB")
            report.target(name, "Its memory", *cells, *ratios, met=memory <= self.most_megabytes)

    def grow(self, name, report, ours):
        field, unit = ("calls", "tool calls") if self.count == 1 else ("count", "conversations")
        size = getattr(self, field)
        larger = replace(self, **{field: size * 10})
        large = [larger.ours() for _ in range(len(ours) if self.compared == "wall" else 1)]
        at_once = f", {large[0].at_once:,} at once" if self.count > 1 else ""
        sent = (ours[0].sent, large[0].sent)
        report.growth(
            name,
            f"{size:,} → {size * 10:,} {unit}{at_once}",
            (middle(ours, self.compared), middle(large, self.compared)),
            (middle(ours, "megabytes"), middle(large, "megabytes")),
            f"{ratio(sent[1] / sent[0])} as many",
            " of CPU" if self.compared == "cpu" else "",
        )


ROWS = {
    "run": Conversations(
        "A whole `run`: one Lua tool call, two requests",
        count=1,
        calls=1,
        compared="wall",
        target=40,
        most_megabytes=16,
        rounds=7,
        runs_a_turn=5,
    ),
    "turns": Conversations(
        "One conversation of 200 tool turns, 1 KB a result",
        count=1,
        calls=200,
        compared="cpu",
        target=20,
        rounds=9,
        runs_a_turn=3,
    ),
    "many": Conversations(
        "1,000 conversations at once, 3 requests each, 0.5 s latency",
        count=1000,
        calls=2,
        latency=0.5,
        compared="cpu",
        target=10,
        most_megabytes=100,
        rounds=5,
        runs_a_turn=2,
    ),
}

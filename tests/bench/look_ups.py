"""Counts the requests and tokens of 100 look-ups, made by the model and made by its code.

Usage, in tests/: python3 -m bench.look_ups. It needs PyPI's `tokenizers` 0.22, which downloads one.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.model_server import ModelServer
from support.request import Request
from support.steps import Reply, call

SOURCE = Path(__file__).resolve().parents[2]
TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ORDERS = range(1, 101)
TASK = "What is the total of orders 1 to 100?"
TOTAL = str(sum(7 * order for order in ORDERS))
CODE = 'print(sum(tools.order(id=n)["total"] for n in range(1, 101)))'
AGENT = """
local mp = require "moonpool"
local order = mp.tool {
  name = "order",
  description = "Look up an order: its id, customer, status, items and total.",
  params = { { "id", "integer" } },
  run = function(args)
    local id = args.id
    local items = { { sku = "A-" .. id, quantity = 7, price = id } }
    return { id = id, customer = "C-" .. id, status = "shipped", items = items, total = 7 * id }
  end,
}
return mp.agent { max_turns = 200, tools = { TOOLS } }
"""
LOOK_UPS = [call("order", id=order) for order in ORDERS]
# The agent's tools, and the calls of each reply.
WAYS = {
    "Plain calls, one a reply": ("order", [[each] for each in LOOK_UPS]),
    "Plain calls, all in one reply": ("order", [LOOK_UPS]),
    "From code": ("mp.tools.run_python { tools = { order } }", [[call("run_python", code=CODE)]]),
}


@dataclass
class Row:
    requests: int
    sent: int
    written: int


def measure(binary: Path, way: str, size: Callable[[str], int] = len) -> Row:
    tools, replies = WAYS[way]
    script = iter([*(Reply(calls=calls) for calls in replies), Reply(TOTAL)])
    requests: list[Request] = []

    def answer(request: Request) -> Reply:
        requests.append(request)
        return next(script)

    with tempfile.TemporaryDirectory() as folder, ModelServer(checked=False) as server:
        server.default = answer
        Path(folder, "a.lua").write_text(AGENT.replace("TOOLS", tools))
        environment = {"PATH": "/usr/bin:/bin", "HOME": folder} | server.env()
        words = [str(binary), "run", "a.lua", TASK, "--model", "openai/test-model"]
        subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
    results = requests[-1].texts("result")
    totals = [
        each["total"] if isinstance(each, dict) else each for each in map(json.loads, results)
    ]
    assert str(sum(totals)) == TOTAL, results

    sent, written = 0, 0
    for request, calls in zip(requests, [*replies, []], strict=True):
        texts = [json.dumps(request.body["tools"]), TASK, *request.texts("result")]
        sent += sum(map(size, texts)) + written
        written += sum(size(each.name + each.raw) for each in calls)
    return Row(len(requests), sent, written + size(TOTAL))


def main() -> None:
    from tokenizers import Tokenizer  # type: ignore[import-not-found]

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    print("| 100 look-ups | Requests | Tokens in | Tokens out |\n|---|---|---|---|")
    for way in WAYS:
        row = measure(SOURCE / "build/bin/moonpool", way, lambda text: len(tokenizer.encode(text)))
        print(f"| {way} | {row.requests} | {row.sent:,} | {row.written:,} |")


if __name__ == "__main__":
    main()

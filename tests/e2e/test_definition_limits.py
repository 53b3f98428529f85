"""Schemas, prompts, skills and MCP peers, at and past their limits, with memory and CPU capped."""

import json
import os

import pytest

pytestmark = pytest.mark.unsanitized  # ASan maps more than any cap.

HEAD = 'local mp = require "moonpool"\n'


def capped(megabytes):
    return ["prlimit", f"--data={megabytes << 20}", "--cpu=60"]


def check_value(moonpool, rules, value, megabytes=100, definitions=None):
    """What a tool with one parameter answers."""
    schema = {"properties": {"v": rules}, "$defs": definitions or {}}
    moonpool.write("schema.json", json.dumps(schema))
    moonpool.write(
        "a.lua",
        HEAD
        + """local schema = require("moonpool.json").decode(io.open("schema.json"):read "a")
        local function run() return "fits" end
        return mp.agent { tools = { mp.tool { name = "t", schema = schema, run = run } } }""",
    )
    given = json.dumps({"v": value})
    done = moonpool("tool", "a.lua", "t", "-", input=given, wrap=capped(megabytes), status=None)
    assert done.returncode in (0, 1)
    assert len(done.stdout) < 200_000
    return done.stdout.strip() or done.stderr


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_a_cycle_of_references(moonpool):
    cycle = {"a": {"anyOf": [ref("a"), ref("a")]}}
    assert "nested too deeply" in check_value(moonpool, ref("a"), 1, definitions=cycle)


@pytest.mark.parametrize("keyword", ["anyOf", "allOf"])
@pytest.mark.parametrize(
    ("value", "answer"), [("5", "fits"), ({"n": "5"}, "fits"), ([], "Error: wrong arguments")]
)
def test_a_schema_with_exponentially_many_paths(moonpool, keyword, value, answer):
    ladder = {str(n): {keyword: [ref(n + 1), ref(n + 1)]} for n in range(60)}
    fields = {"n": {"type": "integer"}, "d": {"default": [1]}}
    ladder["60"] = {"type": ["integer", "object"], "properties": fields}
    assert check_value(moonpool, ref(0), value, definitions=ladder).startswith(answer)


def test_long_lists_are_not_compared_in_pairs(moonpool):
    items = [[n] for n in range(40_000)]
    rules = {"uniqueItems": True, "items": {"enum": items}}
    assert check_value(moonpool, rules, items, 200) == "fits"
    assert "must be one of" in check_value(moonpool, rules, [[-n] for n in range(40_000)], 200)


def test_too_many_steps(moonpool):
    rules = {"items": {"allOf": [{"minimum": -n} for n in range(5000)]}}
    assert "more than 1010020 steps" in check_value(moonpool, rules, list(range(1000)))


def test_a_large_value_gets_more_steps(moonpool):
    row = {"properties": {name: {"type": "integer"} for name in "abc"}, "required": list("abc")}
    rows = [{"a": n, "b": n, "c": n} for n in range(80_000)]
    assert check_value(moonpool, {"items": row}, rows, 200) == "fits"


@pytest.mark.parametrize(
    ("pattern", "text", "answer"),
    [
        ("^([a-z]|-)*$", "a-" * 500_000, "fits"),
        ("^([a-z]|-)*$", "a-" * 500_000 + "!", "must match the pattern"),
        ("^(a+)+$", "a" * 50 + "!", "must match the pattern"),
        ("^(a+)+$|!", "a" * 50 + "!", "fits"),
        (r"[a-z]+\d", "a" * 1_000_000, "too much work"),
        (r"^(a|b)*\1$", "a" * 1_000_000, "too much work"),
    ],
    ids=range(6),
)
def test_patterns(moonpool, pattern, text, answer):
    assert answer in check_value(moonpool, {"pattern": pattern}, text, 50)


def test_a_pattern_that_is_given_up_does_not_satisfy_a_not(moonpool):
    rules = {"not": {"pattern": r"^(a|b)*\1$"}}
    assert "too much work" in check_value(moonpool, rules, "a" * 1_000_000)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"0": "{{> /dev/zero}}"}, "16 MB"),
        ({"0": "{{> 1}}" * 20, "1": "x" * (1 << 20)}, "larger than 16 MB"),
        ({str(n): f"{{{{> {n + 1}}}}}" * 9 for n in range(15)} | {"15": ""}, "more than 10000"),
        ({str(n): f"{{{{> {n + 1}}}}}" for n in range(20)}, "more than 16 deep"),
        ({"0": "{{big}}" * 100}, "larger than 64 MB"),
        ({"0": "{{small}}\n" * 10_000 + "x" * (8 << 20)}, None),
    ],
    ids=range(6),
)
def test_prompts(moonpool, files, problem):
    for name, content in files.items():
        moonpool.write(name, content.encode())
    values = '{ big = ("x"):rep(1 << 20), small = 1 }'
    moonpool.write("a.lua", HEAD + f'return mp.agent {{ prompt = mp.prompt "0", vars = {values} }}')
    said = moonpool("check", "a.lua", wrap=capped(200), status=1 if problem else 0).stderr
    assert (problem or "no mistakes") in said


@pytest.mark.parametrize("name", ["a.lua", "helper.lua", "s/SKILL.md"])
def test_a_vast_file(moonpool, name):
    moonpool.write("a.lua", HEAD + 'require "helper" return mp.agent { skills = { "s" } }')
    moonpool.write("helper.lua", "")
    moonpool.write("s/SKILL.md", "")
    os.truncate(moonpool.cwd / name, 1 << 30)
    assert "16 MB" in moonpool("check", "a.lua", wrap=capped(100), status=1).stderr


def test_vast_front_matter(moonpool):
    moonpool.write("a.lua", HEAD + 'return mp.agent { skills = { "s" } }')
    moonpool.write("s/SKILL.md", "---\ndescription: a: b\n" + " c\n" * 1_000_000 + "---\n")
    assert "larger than 64 KB" in moonpool("check", "a.lua", wrap=capped(100), status=1).stderr


SERVER = """
    import json, sys
    for line in sys.stdin:
        request = json.loads(line)
        answer = {"error": {"code": -32601, "message": "no"}}
        if request["method"] == "initialize":
            answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
        elif request["method"] == "tools/list":
            more = str(request["id"])
            answer = {"result": eval(sys.argv[1])}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
"""

PINGS = "[print(json.dumps(dict(jsonrpc='2.0', id=n, method='ping'))) for n in range(500_000)]"


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ("dict(tools=[dict(name=chr(0x4E00 + n)) for n in range(10_000)])", "tools: 10000"),
        ("dict(tools=[dict(name='t')] * 500, nextCursor=more)", "more than 10000 tools"),
        ("dict(tools=[], nextCursor=more * 1_000_000)", "more than 8 MB"),
        ("dict(tools=[], nextCursor=more)", "more than 1000 pages"),
        ("dict(tools=[[]] * 3_000_000)", "too large"),
        (PINGS, "does not read its answers"),
    ],
    ids=range(6),
)
def test_an_mcp_server(moonpool, page, said):
    moonpool.write("server.py", SERVER)
    server = (
        f'mp.mcp {{ command = {{ "/usr/bin/python3", "server.py", "{page}" }}, timeout = 600 }}'
    )
    moonpool.write("a.lua", HEAD + f"return mp.agent {{ tools = {{ {server} }} }}")
    assert said in moonpool("check", "a.lua", wrap=capped(200), status=None).stderr


def test_an_mcp_client(moonpool):
    wait = 'mp.tool { name = "wait", run = function() require("moonpool.task").sleep(600) end }'
    moonpool.write("a.lua", HEAD + f"return mp.agent {{ tools = {{ {wait} }} }}")

    def request(number, method, **params):
        return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}

    messages = [[[]] * 3_000_000, [0] * 10_001, request("first", "initialize")]
    messages += [request(n, "tools/call", name="wait") for n in range(10_001)]
    given = "".join(json.dumps(message) + "\n" for message in messages)
    said = moonpool("mcp", "a.lua", input=given, wrap=capped(400), timeout=600).stdout
    for refusal in ("too large", "a batch may hold 10000", "10000 requests are open"):
        assert said.count(refusal) == 1

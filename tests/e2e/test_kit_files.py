"""What the file tools and OpenAI's tools are made of is there for any author."""

import json
import random
import re
from pathlib import Path

import pytest

from support.model_server import KEY
from support.sandboxing import EVERY, under
from support.steps import Error, Raw, call, json_response
from support.tools import agent, use

TOOLS = Path(__file__).parents[2] / "lua/moonpool/tools"
FACES = {"", ".task", ".json", ".http", ".process", ".sandbox"}


def copy_tool(folder, name):
    """Copies a standard tool, and what it needs of its own folder, as modules named own_*."""
    source = (TOOLS / f"{name}.lua").read_text()
    for needed in re.findall(r'require\W*"moonpool\.tools\.(\w+)"', source):
        copy_tool(folder, needed)
    source = source.replace('"moonpool.tools.', '"own_')
    assert set(re.findall(r'require\W*"moonpool([\w.]*)"', source)) <= FACES
    folder.mkdir(exist_ok=True)
    (folder / f"own_{name}.lua").write_text(source)


def test_a_copy_of_edit_file_works_as_the_authors_own(moonpool, server):
    copy_tool(moonpool.root / "agents", "edit_file")
    moonpool.env["SHOP_API_KEY"] = KEY
    file = moonpool.write("a", f"one\r\n{KEY}\r\n".encode())
    edits = [("one\n", "1\n2\n"), ("[redacted]", "x")]
    server.script([call("mine", path="a", old_text=old, new_text=new) for old, new in edits], "Ok")
    agent(moonpool, server, 'require "own_edit_file" { name = "mine" }')("--workspace", ".")
    edited, refused = server.requests[1].results
    assert edited == "Edited a at line 1." and "stands for a key" in refused
    assert file.read_bytes() == f"1\r\n2\r\n{KEY}\r\n".encode()


def test_a_copy_of_hosted_shell_works_as_the_authors_own(moonpool, server):
    copy_tool(moonpool.root / "agents", "hosted_shell")
    server.route("POST", "/v1/containers", json_response({"id": "cntr_1"}))
    server.route("DELETE", "/v1/containers/cntr_1", json_response({}))
    server.script(Error(400, "Container is expired.", "invalid_request_error"), "Back.")
    done = agent(moonpool, server, 'require "own_hosted_shell" {}')()
    assert "cntr_1 has expired" in done.stderr and done.stdout == "Back.\n"
    assert server.requests[1].body["tools"][0]["environment"]["container_id"] == "cntr_1"
    assert [request.method for request in server.other_requests] == ["POST", "DELETE"] * 2


SEARCH = """mp.tool {
  name = "search", description = "Searches the handbook.", run = function() return "" end,
  native = {
    provider = "openai",
    offer = function(run)
      local made = assert(run.model:request { path = "/vector_stores", body = { name = "book" } })
      return { type = "file_search", vector_store_ids = { made.value.id } }
    end,
  },
}"""


def test_an_authors_tool_can_be_native_to_a_provider(moonpool, server):
    server.route("POST", "/v1/vector_stores", json_response({"id": "vs_1"}))
    server.script("Found.")
    send = agent(moonpool, server, SEARCH)
    send()
    [made] = server.other_requests
    assert (made.body, made.headers["authorization"]) == (
        {"name": "book"},
        "Bearer sk-fake-openai-key",
    )
    offered = server.requests[0].body["tools"]
    assert offered == [{"type": "file_search", "vector_store_ids": ["vs_1"]}]

    refused = send("--model", "anthropic/x", status=1)
    assert "'search' works only with the openai provider" in refused.stderr
    assert len(server.requests + server.other_requests) == 2


def with_run(moonpool, source, **options):
    """What the Lua gives to `say`, a list for each call."""
    start = """local json = require "moonpool.json"
        local run <close> = assert(require("moonpool").agent {}:start { journal = false })
        local function say(...)
          local values = json.array {}
          for index = 1, select("#", ...) do
            local value = select(index, ...)
            values[index] = value == nil and json.null or value
          end
          print(json.encode(values))
        end
    """
    done = moonpool.script(start + source, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_request_never_reveals_the_key(moonpool, server):
    server.route("GET", "/v1/echo.*", lambda got: json_response([got.headers["authorization"]]))
    server.route("GET", "/v1/text", Raw(b"plain", 200, "text/plain", {}))
    server.route("GET", "/v1/refuse", Error(401, f"{KEY} is wrong", "invalid_api_key"))
    source = """say(run.model:request { path = "/echo?limit=5" })
        say(run.model:request { path = "/text" })
        say(run.model:request { path = "/refuse", retries = 2 })"""
    [echo], [text], refused = with_run(moonpool, source, env=server.env())
    assert echo == {"status": 200, "body": '["Bearer [redacted]"]', "value": ["Bearer [redacted]"]}
    assert text == {"status": 200, "body": "plain"}
    advice = "check OPENAI_API_KEY in the environment"
    assert refused == [None, f"[redacted] is wrong; {advice}", "auth", 401]
    assert len(server.other_requests) == 3


def test_a_request_is_tried_again_only_if_asked(moonpool, server):
    server.route("GET", "/v1/busy", Error(503, "Busy", "x", {"retry-after": "0.01"}))
    source = """run:listen(function(event) say(event.type, event.message) end)
        say(run.model:request { path = "/busy" })
        say(run.model:request { path = "/busy", retries = 1 })"""
    failed = [None, "Busy", "server", 503]
    assert with_run(moonpool, source, env=server.env()) == [failed, ["retry", "Busy"], failed]
    assert len(server.other_requests) == 3


def test_a_request_stays_below_the_base_url(moonpool, server):
    paths = ["", "files", "@127.0.0.1/", "0/x", server.url, "/..", "/a/%2E./../b", "/a#b", "/a b"]
    source = """for _, path in ipairs(json.decode(io.read "a")) do
          say(pcall(run.model.request, run.model, { path = path }))
        end
        say(pcall(run.model.request, run.model, { path = "/a", headers = { host = "other" } }))"""
    *wrong, headers = with_run(moonpool, source, input=json.dumps(paths), env=server.env())
    assert ["must be a path below" in message for _, message in wrong] == [True] * len(paths)
    assert "unknown option 'headers'" in headers[1]
    assert server.other_requests == []


def test_a_redirect_takes_the_key_to_no_other_origin(moonpool, server):
    elsewhere = server.origin.replace("127.0.0.1", "localhost") + "/other"
    server.route("GET", "/v1/moved", Raw(b"", 307, "text/plain", {"location": elsewhere}))
    server.route("GET", "/other", json_response({}))
    with_run(moonpool, 'run.model:request { path = "/moved" }', env=server.env())
    assert ["authorization" in each.headers for each in server.other_requests] == [True, False]


def test_keys_are_blanked_on_request(moonpool):
    source = 'say(run:redact "a sk-fake-0123456789 b") say(pcall(run.redact, run))'
    blanked, wrong = with_run(moonpool, source, env={"SHOP_API_KEY": "sk-fake-0123456789"})
    assert blanked == ["a [redacted] b"] and "run:redact needs a string" in wrong[1]


@under(*EVERY)
@pytest.mark.parametrize("options", [{}, {"workspace": "."}])
def test_updates_at_once_all_hold(jail, options):
    source = """local box <close> = container()
        local jobs = {}
        for index = 1, 12 do
          jobs[index] = function()
            assert(box:update("new/count", function(old) return tostring((old or 0) + 1) end))
          end
        end
        task.all(jobs)
        say((box:read "new/count"))"""
    assert jail.lua(source, **options) == ["12"]


def test_an_update_that_goes_wrong_changes_nothing(jail):
    small, large = jail.host.write("small", "old"), jail.host.write("large", "a" * (2 << 20))
    source = """local box <close> = container { disk = "1m" }
        say(select(2, box:update("small", function() return nil, "not today" end)))
        say(select(2, pcall(box.update, box, "small", function() return 7 end)))
        say(select(2, pcall(box.update, box, "small", function() error("oops", 0) end)))
        say(select(2, pcall(box.update, box, "small", "new")))
        say((select(2, box:update("large", function(old) return old or "lost" end))))
        say(box:update("small", function(old) return old .. "er" end))"""
    declined, number, raised, misused, too_large, after = jail.lua(source, workspace=".")
    assert (declined, raised, after) == ("not today", "oops", True)
    assert "must return a string or nil, not a number" in number
    assert "box:update needs a path and a function" in misused
    assert too_large == "cannot read large: it passes the disk limit"
    assert small.read_text() == "older" and large.stat().st_size == 2 << 20


def test_long_text_is_found_in_text_that_repeats_itself(moonpool):
    chance = random.Random(1)
    cases = []
    for _ in range(200):
        content = "".join(chance.choices("ab", [200, 1], k=3000))
        first = chance.randrange(2700)
        sought = content[first : first + chance.randrange(1, 900)] + chance.choice(["", "", "b"])
        cases.append((content, sought, chance.randrange(1, 1000)))
    source = """for _, case in ipairs(json.decode(io.read "a")) do
          say(require "moonpool.tools.find"(table.unpack(case)) or 0)
        end"""
    expected = [[content.find(sought, start - 1) + 1] for content, sought, start in cases]
    assert with_run(moonpool, source, input=json.dumps(cases)) == expected


def test_saving_takes_names_as_text_and_no_program_from_the_path(moonpool):
    folder, name = "-o $(touch ran) *", "a b;$x.txt"
    for program in ["sh", "mkdir", "stat"]:
        moonpool.write(f"bin/{program}", f"#!/bin/sh\n: > '{moonpool.cwd}/ran'").chmod(0o755)
    moonpool.env["PATH"] = f"{moonpool.cwd}/bin:{moonpool.env['PATH']}"
    cells = [
        call("code_interpreter", code=f"_ = open({name!r}, 'w').write('{n}')") for n in (1, 22)
    ]
    use(moonpool, f"tools.code_interpreter {{ save_to = 'up/../{folder}' }}", *cells)
    assert {path.name: path.read_text() for path in (moonpool.cwd / folder).iterdir()} == {
        name: "22"
    }
    assert {path.name for path in moonpool.cwd.iterdir()} == {"bin", folder}

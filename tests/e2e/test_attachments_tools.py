"""Attachments from the standard tools, from paths in a sandbox, and through MCP."""

import base64
import json

from support.pictures import files, picture, typed_files
from support.steps import call
from support.tools import agent

RED, PDF = picture(), picture("PDF")
BY_PATH = """mp.tool { name = "show", params = { { "path", "string" } },
  run = function(args) return mp.result { text = "Here.", attach = { args.path } } end }"""


def test_read_file_shows_images_and_pdfs(moonpool, server):
    contents = {"a.png": RED, "b.pdf": PDF, "c.txt": b"GIF89a is a format\n", "d.png": RED[:40]}
    for name, content in contents.items():
        moonpool.write(name, content)
    server.script([call("read_file", path=name) for name in contents], "Seen.")
    agent(moonpool, server, "tools.read_file()")("--workspace", ".")
    assert files(server.requests[1]) == [RED, PDF]
    image, _, text, damaged = server.requests[1].results
    assert image == f"a.png ({len(RED)} bytes)" and text == "GIF89a is a format\n"
    assert "[d.png is not shown: it is a PNG file that is damaged" in damaged


def test_the_interpreter_shows_its_plots(moonpool, server):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
    many = f"for i in range(6): open(f'{{i}}.png', 'wb').write({RED!r})"
    text = "open('text.png', 'w').write('no image')"
    server.script(*[call("code_interpreter", code=code) for code in (plot, many, text)], "Seen.")
    agent(moonpool, server, "tools.code_interpreter { save_to = 'out' }")()
    drawn = (moonpool.cwd / "out/figure-1.png").read_bytes()
    assert typed_files(server.requests[1]) == [("image/png", drawn)]
    assert server.requests[1].results[0].endswith("saved for the user as out/figure-1.png]")
    assert files(server.requests[3]) == [drawn, *[RED] * 4]


def test_a_tools_path_is_read_through_a_sandbox(any_user, server):
    decoy = any_user.write(any_user.root / "decoy.txt", "private words")
    any_user.write("plots/a.png", RED)
    any_user.write(".env", "NOTE=private words\n")
    (any_user.cwd / "link.png").symlink_to(decoy)
    paths = ["plots/a.png", "link.png", "../decoy.txt", str(decoy), ".env"]
    run = agent(any_user, server, BY_PATH)
    for flags in (["--workspace", "."], []):
        server.script([call("show", path=path) for path in paths], "Seen.")
        run(*flags)
        request = server.requests[-1]
        assert files(request) == [RED] and b"private words" not in request.data
        assert all("is not shown" in result for result in request.results[1:])


def test_a_tools_path_is_read_in_the_draft(moonpool, server):
    (moonpool.cwd / "old.png").write_bytes(RED)
    copy = call("run_shell", command="cp old.png new.png")
    server.script(copy, call("show", path="new.png"), "Seen.")
    agent(moonpool, server, f"tools.run_shell(), {BY_PATH}")("--workspace", ".", "--draft")
    assert files(server.requests[2]) == [RED] and not (moonpool.cwd / "new.png").exists()


def served(moonpool):
    """An agent whose one tool gives an image, a PDF, a text file and a damaged image."""
    for name, content in {"a.png": RED, "b c.pdf": PDF, "d.txt": b"Hi", "e.png": RED[:40]}.items():
        moonpool.write(name, content)
    source = """
        local mp = require "moonpool"
        return mp.agent { tools = { mp.tool { name = "show", run = function()
          local files = {}
          for index, name in ipairs { "a.png", "b c.pdf", "d.txt", "e.png" } do
            files[index] = { name = name, data = io.open(FOLDER .. name, "rb"):read "a" }
          end
          return mp.result { text = "Here.", attach = files }
        end } } }
    """
    return moonpool.write("served.lua", source.replace("FOLDER", f'"{moonpool.cwd}/"'))


def test_the_tool_command_names_them_beside_its_output(moonpool):
    done = moonpool("tool", served(moonpool), "show")
    assert done.stdout == "Here.\n" and "[attached: d.txt, text/plain, 2 bytes]" in done.stderr


def test_an_mcp_client_gets_them(moonpool):
    requests = [("initialize", {}), ("tools/call", {"name": "show"})]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}) + "\n"
        for method, params in requests
    ]
    answer = moonpool("mcp", served(moonpool), input="".join(lines)).stdout.splitlines()[-1]
    _, image, pdf, text, damaged = json.loads(answer)["result"]["content"]
    encoded = base64.b64encode(RED).decode()
    assert image == {"type": "image", "mimeType": "image/png", "data": encoded}
    assert pdf["resource"] == {
        "uri": "attachment:///b%20c.pdf",
        "mimeType": "application/pdf",
        "blob": base64.b64encode(PDF).decode(),
    }
    assert text["resource"]["text"] == "Hi" and "e.png is not shown" in damaged["text"]


def test_an_mcp_servers_reach_the_model_and_older_journals_replay(moonpool, server):
    command = f'"{moonpool.binary}", "mcp", "{served(moonpool)}"'
    run = agent(moonpool, server, f"mp.mcp {{ command = {{ {command} }} }}")
    server.script(call("show"), "Seen.")
    run("--journal", "j.jsonl")
    assert files(server.requests[1]) == [RED, PDF]
    assert f"[image, image/png, {len(RED)} bytes, attached]" in server.requests[1].results[0]

    events = [json.loads(line) for line in (moonpool.cwd / "j.jsonl").open()]
    older = [{key: event[key] for key in event.keys() - {"attach"}} for event in events]
    text = "".join(json.dumps(event) + "\n" for event in older if event["type"] != "attachment")
    moonpool.write("older.jsonl", text.replace("attached]", "not shown]"))
    run("--replay", "older.jsonl")

"""Images, PDFs and text files on their way to a model."""

import json
import os
import random

import pytest
from PIL import Image

from support.pictures import files, picture, typed_files
from support.steps import Error, call

RED, GREEN, BLUE = (picture(colour=colour) for colour in ("red", "green", "blue"))
PDF = picture("PDF")
PROVIDERS = ["openai", "anthropic", "compat"]
AGENT = """
    local mp = require "moonpool"
    local function read(path) return io.open(path, "rb"):read "a" end
    return mp.agent { tools = {
      mp.tool { name = "snap",
        params = { { "path", "string" }, { "fail", "boolean", default = false } },
        run = function(args)
          local file = { name = args.path, data = read(args.path) }
          local result = mp.result { text = "Taken.", attach = { file } }
          if args.fail then return nil, result end
          return result
        end },
    } }
"""


@pytest.fixture
def project(moonpool, server):
    moonpool.env |= server.env()
    for name, content in {"red.png": RED, "green.png": GREEN, "blue.png": BLUE}.items():
        moonpool.write(name, content)
    moonpool.write("a.pdf", PDF)
    moonpool.write("agent.lua", AGENT)
    return moonpool


def send(project, *names, **options):
    flags = [word for name in names for word in ("--attach", name)]
    return project("run", "agent.lua", "Look.", "--journal", "j.jsonl", *flags, **options)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_users_files_reach_the_model(project, server, provider):
    project.write("notes.txt", "\ufeffone\r\ntwo\r\n".encode())
    project.write("misnamed.png", picture("JPEG"))
    server.script("Seen.")
    send(project, "misnamed.png", "notes.txt", "a.pdf", env=server.env(provider))
    request = server.requests[0]
    assert typed_files(request) == [("image/jpeg", picture("JPEG")), ("application/pdf", PDF)]
    assert request.user == "Look.\n\n[attached: notes.txt]\none\ntwo\n\n[end of notes.txt]"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_tools_files_reach_the_model(project, server, provider):
    calls = [call("snap", path="red.png"), call("snap", path="a.pdf", fail=True)]
    server.script(calls, call("snap", path="blue.png"), "Seen.")
    done = send(project, env=server.env(provider))
    first, second = server.requests[1:]
    assert first.texts("result") == ["Taken.", "Error: Taken."]
    assert (files(first), files(second)) == ([RED, PDF], [RED, PDF, BLUE])
    assert second.items[: len(first.items)] == first.items
    carried = {"openai": [], "anthropic": ["a.pdf"], "compat": ["red.png, a.pdf"]}[provider]
    assert first.texts("user")[1:] == [
        f"These files came with the results above: {names}." for names in carried
    ]
    assert f"[attached: red.png, image/png, 6x4, {len(RED)} bytes]" in done.stderr


INSPECT = """
    local json = require "moonpool.json"
    local mp = require "moonpool"
    local tool = mp.tool { name = "t", params = { { "path", "string" } }, run = function(args)
      local file <close> = io.open(args.path, "rb")
      return mp.result { attach = { { name = "f", data = file:read "a" } } }
    end }
    local run <close> = mp.agent { tools = { tool } }:start { journal = false }
    for _, path in ipairs { ... } do
      print(json.encode(run:call({ { name = "t", arguments = { path = path } } })[1].attach[1]))
    end
"""
WAYS_TO_SAVE = [
    ("PNG", {}),
    ("PNG", {"mode": "P"}),
    ("JPEG", {}),
    ("JPEG", {"progressive": True, "exif": b"Exif\0\0" + picture("JPEG", size=(2, 2))}),
    ("JPEG", {"mode": "CMYK"}),
    ("GIF", {"comment": b";,!"}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
    ("WEBP", {"mode": "RGBA", "colour": (1, 2, 3, 4)}),
]


def inspect(moonpool, contents):
    paths = [moonpool.write(f"files/{index}", data) for index, data in enumerate(contents)]
    return [json.loads(line) for line in moonpool.script(INSPECT, *paths).stdout.splitlines()]


def test_type_and_size_come_from_the_content(moonpool):
    found = inspect(moonpool, [picture(kind, size=(301, 17), **how) for kind, how in WAYS_TO_SAVE])
    assert [(file["type"], file["width"], file["height"]) for file in found] == [
        (f"image/{kind.lower()}", 301, 17) for kind, _ in WAYS_TO_SAVE
    ]


def test_a_file_that_is_cut_short_is_caught(moonpool):
    chance = random.Random(1)
    whole = [picture(kind, **how) for kind, how in WAYS_TO_SAVE] + [PDF]
    ends = [[len(data) - 2, *chance.sample(range(16, len(data) - 2), 12)] for data in whole]
    cut = [data[:end] for data, some in zip(whole, ends, strict=True) for end in some]
    cut.append(PDF + PDF[: len(PDF) // 2])  # An earlier end mark, as in one saved for the web.
    assert all("cut short" in file.get("problem", "") for file in inspect(moonpool, cut))


FRAMES = {"save_all": True, "append_images": [Image.new("RGB", (6, 4), "blue")]}
BAD = {
    "it is empty": b"",
    "damaged or cut short": RED[:-20],
    "not a PNG, JPEG, GIF, WebP, PDF or UTF-8 text": picture("BMP"),
    "UTF-16": "text".encode("utf-16"),
    "animated": picture("GIF", **FRAMES),
    "one frame": picture("WEBP", **FRAMES),
    "encrypted": PDF.replace(b"/Root", b"/Encrypt 9 0 R /Root"),
    "8001x1 pixels": picture(size=(8001, 1)),
    "limit of 7 MB": RED + bytes(7 << 20),
    "limit of 1 MB": b"a" * ((1 << 20) + 1),
    "limit of 20 MB": PDF + bytes(20 << 20),
    "holds one of your keys": PDF + b"sk-scripted-0123456789abcdef",
}


def test_a_bad_file_of_the_users_changes_nothing(project, server):
    for reason, content in BAD.items():
        project.write("bad", content)
        error = send(project, "red.png", "bad", status=1).stderr
        assert "cannot attach bad: " in error and reason in error
    assert "cannot attach gone: No such file" in send(project, "gone", status=1).stderr
    assert "cannot attach .: Is a directory" in send(project, ".", status=1).stderr
    assert "may hold 100 files" in send(project, *["red.png"] * 101, status=1).stderr
    assert not server.requests and not (project.cwd / "j.jsonl").read_text()


def test_a_bad_file_of_a_tools_costs_only_itself(project, server):
    project.write("bad.png", RED[:-20])
    server.script([call("snap", path="bad.png"), call("snap", path="red.png")], "Seen.")
    assert "snap cannot attach bad.png: it is a PNG file that is damaged" in send(project).stderr
    assert server.requests[1].results[0].startswith("Taken.\n\n[bad.png is not shown: it is a PNG")
    assert files(server.requests[1]) == [RED]


def test_keys_are_blanked_in_a_text_file(project, server):
    project.write("keys.txt", f"KEY={project.env['OPENAI_API_KEY']}")
    server.script("Seen.")
    send(project, "keys.txt")
    assert "KEY=[redacted]" in server.requests[0].user


@pytest.mark.parametrize(
    ("content", "room"),
    [(RED, 100), (picture(size=(2001, 1)), 20), (RED + bytes(2 << 20), 9)],
    ids=["files", "large images", "bytes"],
)
def test_limits_hold_over_the_whole_history(project, server, content, room):
    project.write("old.png", content)
    project.write("new.png", content + b"new")
    server.default = "Seen."
    send(project, *["old.png"] * room)
    assert len(files(server.requests[0])) == room
    assert "room for only the newest files" in send(project, "new.png").stderr
    sent = files(server.requests[1])
    assert sent[-1].endswith(b"new") and len(sent) == room // 2
    assert server.requests[1].texts("user")[0].count("is not shown") == room + 1 - len(sent)


def refusing(error, is_bad):
    return lambda request: error if any(map(is_bad, files(request))) else "Fine."


@pytest.mark.parametrize(
    "error",
    [
        Error(400, "Invalid content type. image_url is only supported by certain models."),
        Error(404, "No endpoints found that support image input"),
        Error(500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
def test_a_model_that_takes_no_images_gets_a_line(project, server, error):
    refuse = refusing(error, bool)
    server.script(refuse, call("snap", path="blue.png"), refuse)
    done = send(project, "red.png", "green.png", env=server.env("compat"))
    assert done.stdout == "Fine.\n" and len(server.requests) == 3
    assert error.message in done.stderr and "gets a line of text in place of" in done.stderr
    last = server.requests[-1]
    assert "[green.png is not shown: the model takes no images]" in last.user
    assert last.results == ["Taken.\n\n[blue.png is not shown: the model takes no images]"]


def test_a_file_that_only_the_provider_finds_bad_spoils_no_later_turn(project, server):
    server.default = refusing(Error(400, "Could not process image", "bad"), GREEN.__eq__)
    done = send(project, "red.png", "green.png", "blue.png")
    assert "in place of green.png: the model refused it" in done.stderr
    assert files(server.requests[-1]) == [RED, BLUE]

    count = len(server.requests)
    assert "in place of green.png" in send(project, "a.pdf").stderr
    assert [files(request) for request in server.requests[count:]] == [[RED, BLUE, PDF]]

    server.default = "Fine."
    send(project, "green.png")
    send(project)
    assert files(server.requests[-1]) == [RED, BLUE, PDF, GREEN]


def test_each_refusal_of_a_file_is_told(project, server):
    server.default = refusing(Error(400, "Could not process image", "bad"), bool)
    done = project.script("""
        local run <close> = require("moonpool").agent {}:start()
        run:listen(function(event) return event.sha256 and print(event.message) end)
        for _ = 1, 2 do assert(run:send("Look.", { attach = { "red.png" } })) end
    """)
    assert done.stdout.count("in place of red.png") == 2


def test_a_model_that_takes_no_pdfs_still_gets_images(project, server):
    project.write("b.pdf", picture("PDF", "blue"))
    error = Error(400, "unsupported content[].type", "bad")
    server.default = refusing(error, lambda data: data.startswith(b"%PDF"))
    send(project, "a.pdf", "b.pdf", "red.png")
    assert files(server.requests[-1]) == [RED]


@pytest.mark.parametrize(("message", "tries"), [("bad temperature", 1), ("bad content", 2)])
def test_another_error_is_not_blamed_on_files(project, server, message, tries):
    server.default = Error(400, message, "bad")
    error = send(project, "red.png", status=1).stderr
    assert message in error and "line of text" not in error and len(server.requests) == tries
    server.default = "Seen."
    send(project)
    assert files(server.requests[-1]) == [RED]


@pytest.mark.parametrize(
    "error",
    [
        Error(503, "No content from upstream. File a ticket."),
        Error(400, "Update your profile immediately: see the documentation for this revision."),
    ],
)
def test_an_error_that_passes_costs_no_file(project, server, error):
    project.write("agent.lua", AGENT.replace("tools =", "settings = { retries = 0 }, tools ="))
    server.script(error, "Seen.")
    assert error.message in send(project, "red.png", status=1).stderr
    send(project)
    assert [files(request) for request in server.requests] == [[RED], [RED]]


def test_in_lua(project, server):
    server.default = "Seen."
    done = project.script("""
        local mp = require "moonpool"
        local run <close> = mp.agent {}:start()
        local data = io.open("a.pdf", "rb"):read "a"
        assert(run:send("", { attach = { "red.png", { name = "x\\ny.pdf", data = data } } }))
        local pdf = run.history[1].attach[2]
        print(pdf.name, pdf.type, pdf.data == data)
        print(run:send("More", { attach = { "gone.png" } }))
        print(pcall(run.send, run, "More", { attach = { { name = "a" } } }))
        print(pcall(mp.result, { attach = "a.png" }))
        table.remove(run.history[1].attach, 1)
        assert(run:send(("Again"):gsub("x", "y")))
        run.history[1].attach = { "red.png" }
        print(run:send "Wrong")
    """)
    named, gone, shape, result, edited = done.stdout.splitlines()
    assert named == "x y.pdf\tapplication/pdf\ttrue"
    assert gone.startswith("nil\tcannot attach gone.png: No such file")
    assert "item 1 of 'attach' must be a path" in shape and "'attach' must be a list" in result
    assert "run.history[1].attach must list files" in edited
    assert [files(request) for request in server.requests] == [[RED, PDF], [PDF]]


def test_after_call_can_change_the_files(project, server):
    hook = """after_call = function(_, result)
      result.attach = { { name = "other.png", data = read "blue.png" } }
    end, tools ="""
    project.write("agent.lua", AGENT.replace("tools =", hook))
    server.script(call("snap", path="red.png"), "Seen.")
    send(project)
    assert files(server.requests[1]) == [BLUE]


def test_content_that_after_call_changes_is_checked_and_journalled(project, server):
    hook = 'after_call = function(_, result) result.attach[1].data = read "a.pdf" end, tools ='
    project.write("agent.lua", AGENT.replace("tools =", hook))
    server.script(call("snap", path="red.png"), "Seen.", "Again.")
    send(project)
    send(project)
    assert [typed_files(each) for each in server.requests[1:]] == [[("application/pdf", PDF)]] * 2


@pytest.mark.parametrize("change", ['data = "other"', 'type = "text/plain"', "width = 1"])
def test_a_file_in_the_history_cannot_be_changed(project, server, change):
    server.script("Seen.")
    done = project.script(f"""
        local run <close> = require("moonpool").agent {{}}:start()
        assert(run:send("Look.", {{ attach = {{ "red.png" }} }}))
        run.history[1].attach[1].{change}
        print(run:send "Again.")
    """)
    assert "run.history[1].attach must list files" in done.stdout


@pytest.mark.parametrize("field", ['"type":"text/plain"', '"type":"image/png","data":7'])
def test_a_journal_cannot_misdescribe_a_file(project, server, field):
    server.script("Seen.")
    send(project, "red.png")
    journal = project.cwd / "j.jsonl"
    journal.write_text(journal.read_text().replace('"type":"image/png"', field))
    assert "an attachment's fields are missing or wrong" in send(project, status=1).stderr


def test_an_authors_provider_gets_a_line(project):
    project.write(
        "agent.lua",
        """
        local provider = { name = "own", base_url = os.getenv "OPENAI_BASE_URL", read = print,
          request = function(query) error(query.history[1].text, 0) end }
        return require("moonpool").agent { model = { provider = provider, name = "m" } }
        """,
    )
    error = send(project, "red.png", status=1).stderr
    assert "[red.png is not shown: the model takes no images]" in error


def test_in_a_batch(project, server):
    rows = [["red.png", "a.pdf"], ["gone.png"], "red.png", None]
    lines = [json.dumps({"prompt": "Look.", "attach": attach}) for attach in rows]
    project.write("in.jsonl", "\n".join(lines))
    server.default = lambda request: str(len(files(request)))
    words = "batch", "agent.lua", "in.jsonl", "-o", "out.jsonl"
    assert "line 3 is not run: 'attach' must be a list" in project(*words, status=1).stderr
    out = {row["id"]: row for row in map(json.loads, (project.cwd / "out.jsonl").open())}
    assert (out[1]["answer"], out[4]["answer"]) == ("2", "0")
    assert out[2]["error"].startswith("cannot attach gone.png")
    project.write("in.jsonl", lines[0].replace("red", "blue"))
    assert "made from another prompt" in project(*words, status=1).stderr


def test_a_pipe_does_not_hold_up_a_batch(project, server):
    os.mkfifo(project.cwd / "pipe")
    project.write("in.jsonl", '{"prompt": "1", "attach": ["pipe"]}\n{"prompt": "2"}')
    server.script("Seen.")
    done = project("batch", "agent.lua", "in.jsonl", "-o", "out.jsonl", status=1)
    assert "line 1 is not run: 'attach' names a pipe" in done.stderr
    assert server.requests[0].user == "2"


def test_in_a_chat(project, server):
    server.default = "Seen."
    project("chat", "agent.lua", "--attach", "red.png", input="Look.\n/retry\nMore.\n")
    assert [files(request) for request in server.requests] == [[RED]] * 3
    assert server.requests[1].texts("user") == ["Look."]

"""Attachments in journals: resuming, replay, compaction and `log`."""

import base64
import json
import shutil

import test_attachments
from conftest import SOURCE
from support.pictures import files
from support.steps import call, overflow
from test_attachments import AGENT, BLUE, PDF, RED, send

project = test_attachments.project


def lines(project):
    return [json.loads(line) for line in (project.cwd / "j.jsonl").open()]


def stored(project):
    return [base64.b64decode(line["data"]) for line in lines(project) if "data" in line]


def test_each_is_stored_once_and_resumed(project, server):
    server.script(call("snap", path="red.png"), "Seen.", "Again.")
    send(project, "red.png", "a.pdf")
    (project.cwd / "a.pdf").unlink()
    send(project, "red.png")
    assert stored(project) == [RED, PDF]
    assert files(server.requests[-1]) == [RED, PDF, RED, RED]

    shown = project("log", "j.jsonl").stdout
    assert shown.count(f"[attached: red.png, image/png, 6x4, {len(RED)} bytes]") == 3
    events = project.events("log", "j.jsonl")
    assert events[0]["attach"][1]["size"] == len(PDF)
    assert base64.b64encode(RED).decode() not in json.dumps(events)


def test_a_sub_agents_are_stored_too(project, server):
    source = AGENT.replace("return mp.agent {", 'local inner = mp.agent { name = "inner",')
    project.write("agent.lua", source + "    return mp.agent { tools = { inner:as_tool() } }")
    server.script(call("inner", input="Go"), call("snap", path="red.png"), "Red.", "Done.")
    send(project)
    assert [files(request) for request in server.requests] == [[], [], [RED], []]
    assert stored(project) == [RED]
    project("test", "j.jsonl", "--agent", "agent.lua")


def test_replay(project, server):
    server.script(call("snap", path="blue.png"), "Seen.")
    send(project, "red.png")
    (project.cwd / "red.png").unlink()
    project("test", "j.jsonl", "--agent", "agent.lua")
    replay = "run", "agent.lua", "--replay", "j.jsonl"
    assert project(*replay).stdout == "Seen.\n"
    other = project(*replay, "Look.", "--attach", "blue.png", status=1)
    assert "the user's files changed" in other.stderr
    project.write("blue.png", RED)
    project(*replay)
    project.write("blue.png", PDF)
    assert "the files from snap changed" in project(*replay, status=1).stderr


def test_compaction_frees_old_files_and_keeps_the_latest_messages(project, server):
    summary = "A red picture was shown, and it was seen, which takes rather more words to say."
    server.script("Seen.", overflow(), summary, "Blue.", "Again.")
    send(project, "red.png")
    send(project, "blue.png")
    send(project)
    summarising = server.requests[2]
    assert "[attached: red.png" in summarising.user and not files(summarising)
    assert [files(request) for request in server.requests[3:]] == [[BLUE], [BLUE]]
    assert stored(project) == [RED, BLUE]


def test_a_damaged_one_is_reported(project, server):
    server.script("Seen.")
    send(project, "red.png")
    header, content, user, *_ = lines(project)
    cases = {
        "does not match its 'sha256'": [content | {"data": base64.b64encode(BLUE).decode()}],
        "version 1 only": [content | {"version": 2}],
        "no line before it holds its attachment": [user],
        "fields are missing or wrong": [content, user | {"attach": [{"name": "a"}]}],
        "not a list": [user | {"attach": "a"}],
    }
    for reason, events in cases.items():
        project.write("j.jsonl", "".join(json.dumps(line) + "\n" for line in [header, *events]))
        assert reason in send(project, status=1).stderr


def test_version_1_still_opens(project, server):
    shutil.copy(SOURCE / "tests/e2e/journals/attachments-1.jsonl", project.cwd / "j.jsonl")
    before = stored(project)
    server.script("Again.")
    assert "in place of green.png" in send(project).stderr
    assert files(server.requests[0]) == [before[0], before[2]]
    assert "[bad.png is not shown: it is empty]" in server.requests[0].texts("result")[1]

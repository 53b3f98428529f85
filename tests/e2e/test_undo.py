"""diff, undo and redo, as a user meets them."""

import json
import shutil
import subprocess

import pytest

from conftest import SOURCE
from support.steps import call
from support.undoing import FILES, Project, sh


@pytest.fixture
def project(moonpool, server):
    return Project(moonpool, server)


def test_undo_takes_back_one_message_at_a_time_and_redo_brings_them_back(project, moonpool):
    done = project.run(sh("rm -r docs; echo 1 > a.txt"), text="one")
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("Done.\n", "± 2 files changed")
    project.go_on(sh("echo 2 > a.txt"), sh("echo new > c.txt"), text="two")
    written = project.journal().read_text()

    assert moonpool("undo").stderr.splitlines() == [
        '↶ undid "two": 2 files restored',
        "  restored a.txt",
        "  removed c.txt",
    ]
    assert project.files() == {"a.txt": "1\n"}
    moonpool("undo")
    assert project.files() == FILES
    assert "nothing to undo" in moonpool("undo", status=1).stderr
    moonpool("redo")
    moonpool("redo")
    assert project.files() == {"a.txt": "2\n", "c.txt": "new\n"}
    assert "nothing to redo" in moonpool("redo", status=1).stderr
    assert project.journal().read_text().startswith(written)
    assert '↷ redid "one"' in moonpool("log", "1").stdout

    moonpool("undo")
    assert project.go_on(text="three").stderr == "± no files changed\n"
    assert project.server.requests[-1].texts("user") == ["one", "three"]
    assert "nothing to redo" in moonpool("redo", status=1).stderr


def test_diff_is_a_patch_of_the_messages_that_stand(project, moonpool, tmp_path):
    shutil.copytree(project.folder, tmp_path / "copy")
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    project.run(sh("echo 1 >> a.txt; git add a.txt"))
    (project.folder / "mine.txt").write_text("mine\n")
    project.go_on(sh("rm docs/b.txt"))
    project.go_on(sh("echo undone > c.txt"))
    moonpool("undo")
    shown = moonpool("diff")
    assert ".git" in shown.stderr
    subprocess.run(
        ["git", "apply"], input=shown.stdout, text=True, cwd=tmp_path / "copy", check=True
    )
    left = {path.name: path.read_text() for path in (tmp_path / "copy").rglob("*.txt")}
    assert left == {"a.txt": "a\n1\n"}


def test_what_the_user_did_between_and_after_messages_stays(project, moonpool):
    project.run(sh("echo 1 > a.txt"))
    (project.folder / "docs/mine.txt").write_text("mine\n")
    project.go_on(sh("echo 2 > docs/b.txt; echo 2 > c.txt"))
    (project.folder / "c.txt").write_text("edited\n")
    assert "left alone: c.txt: it has changed since" in moonpool("undo").stderr
    moonpool("undo")
    assert project.files() == FILES | {"docs/mine.txt": "mine\n", "c.txt": "edited\n"}


def test_the_chat_undoes_files_history_state_and_the_active_agent(project):
    project.define("""
        prompt = function(run) return "first, after " .. (run.state.calls or 0) end,
        before_call = function(_, run) run.state.calls = (run.state.calls or 0) + 1 end,
        tools = { tools.run_shell() }, handoffs = { mp.agent { name = "other", prompt = "other" } }
    """)
    server = project.server
    server.script(sh("rm a.txt"), call("transfer_to_other"), "One.", "Two.", "Three.")
    done = project.chat("one", "/diff", "/undo", "/redo", "two", "/undo", "/undo", "three")
    assert "-a\n" in done.stdout
    two, three = server.requests[-2:]
    assert (two.prompt, two.texts("user")) == ("other", ["one", "two"])
    assert (three.prompt, three.texts("user")) == ("first, after 0", ["three"])
    assert project.files() == FILES
    project.go_on(text="four")
    assert (server.requests[-1].prompt, server.requests[-1].texts("user")) == (
        "first, after 0",
        ["three", "four"],
    )


def test_undo_brings_back_what_a_compaction_took_out(project):
    project.server.default = "Yes."
    project.chat("one", "two", "three", "four", "/compact", "/undo", "five")
    assert "compact" in [event["type"] for event in project.events()]
    assert project.server.requests[-1].texts("user") == ["one", "two", "three", "five"]


def test_retry_after_undo_sends_the_undone_message_again(project):
    project.server.default = "Yes."
    project.chat("go", "go", "/undo", "/retry")
    assert project.server.requests[-1].texts("user") == ["go", "go"]


def test_a_replay_leaves_out_what_was_undone(project, moonpool):
    project.define("""prompt = "Work.", tools = { tools.run_shell() }, loop = function(run)
        run:call { { name = "run_shell", arguments = { command = "echo x >> a.txt; cat a.txt" } } }
        return run:ask().text
    end""")
    project.server.default = "Yes."
    project.chat("one", "/undo", "two")
    (project.folder / "a.txt").write_text("a\n")
    moonpool("test", project.journal(), "--agent", project.agent, "--workspace", ".")
    assert project.files()["a.txt"] == "a\nx\n"


WAYS = {
    "an author's tool": (
        """tools = { mp.tool { name = "go", run = function() return os.remove "a.txt" end } }""",
        [call("go")],
    ),
    "a loop's own sandbox": (
        """loop = function(run)
            require("moonpool.sandbox").run(run:sandbox { "rm", "a.txt" })
            return run:ask().text
        end""",
        [],
    ),
    "a loop's background process": (
        """loop = function(run)
            local box = require("moonpool.sandbox").container(run:sandbox())
            box:spawn({ "sh", "-c", "echo 1 > a.txt; echo done; sleep 60" }):read(60)
            return run:ask().text
        end""",
        [],
    ),
    "an interpreter that started while the model thought": (
        "tools = { tools.code_interpreter() }",
        [call("code_interpreter", code="open('a.txt', 'w').write('1')")],
    ),
    "a sub-agent": (
        """tools = { mp.agent { name = "aide", tools = { tools.run_shell() } }:as_tool() }""",
        [call("aide", input="Go"), sh("rm a.txt"), "Removed."],
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_changes_are_undone_however_they_were_made(project, moonpool, way):
    project.define(WAYS[way][0])
    assert "± 1 file changed" in project.run(*WAYS[way][1]).stderr
    moonpool("undo")
    assert project.files() == FILES


def test_a_workspace_that_a_tool_names_is_covered(project, moonpool):
    project.define('tools = { tools.write_file { workspace = "docs" } }')
    project.run(call("write_file", path="b.txt", content="new"), flags=())
    assert project.files()["docs/b.txt"] == "new"
    moonpool("undo")
    assert project.files() == FILES


def test_a_journal_may_lie_in_the_workspace_and_be_moved(project, moonpool):
    project.run(sh("rm a.txt"), flags=("--workspace", ".", "--journal", "talk.jsonl"))
    assert "--journal" in moonpool("undo", status=1).stderr
    moved = shutil.move(project.folder / "talk.jsonl", moonpool.home)
    assert "left alone" not in moonpool("undo", moved, cwd="/").stderr
    assert project.files() == FILES


def test_another_folders_conversation_is_never_the_default(project, moonpool):
    project.run(sh("rm a.txt"))
    assert "no conversation began in this folder" in moonpool("undo", cwd="/", status=1).stderr
    moonpool("undo", "1", cwd="/")
    assert project.files() == FILES


def test_without_a_snapshot_undo_refuses_and_rewinds_nothing(project, moonpool):
    snapshots = moonpool.home / ".local/state/moonpool/snapshots"
    assert "±" not in project.run(sh("rm a.txt"), flags=("--workspace", ".", "--no-undo")).stderr
    assert not snapshots.exists()
    assert "--no-undo" in moonpool("undo", status=1).stderr
    assert "--no-undo" in moonpool("diff", status=1).stderr
    project.go_on(sh("rm docs/b.txt"))
    assert "message 1 are not known" in moonpool("diff").stderr
    shutil.rmtree(snapshots)
    assert "pruned" in moonpool("undo", status=1).stderr
    assert "undo" not in [event["type"] for event in project.events()]


def test_no_command_runs_if_the_snapshot_fails(project, moonpool):
    moonpool.write(moonpool.home / ".local/state/moonpool/snapshots/1/content", "in the way")
    assert "--no-undo" in project.run(sh("rm a.txt"), status=1).stderr
    assert project.files() == FILES


def test_what_is_not_covered_is_said_before_the_first_command(any_user, server):
    project = Project(any_user, server)
    (project.folder / "huge").touch()
    subprocess.run(["truncate", "-s", "3G", project.folder / "huge"], check=True)
    said = project.run(sh("mv huge moved")).stderr
    assert said.index("undo does not cover:\n  huge") < said.index("→")
    said = any_user("undo").stderr
    assert "huge: undo does not cover it" in said and "moved: undo does not cover it" in said


def test_a_workspace_that_cannot_fit_is_named_and_its_tools_run(project, moonpool):
    parts = [f"part{number}" for number in range(120)]
    subprocess.run(["truncate", "-s", "19M", *parts], cwd=project.folder, check=True)
    assert "undo does not cover:\n  .: too many files" in project.run(sh("rm a.txt")).stderr
    assert not (project.folder / "a.txt").exists()
    assert "left alone: .: undo does not cover it" in moonpool("undo").stderr


def test_undo_names_what_it_writes(project, moonpool):
    moonpool.write(".git/refs/heads/main", "1")
    project.run(sh("rm -r docs; mkdir -p new/in; touch $'x\\ny' .git/x .git/refs/heads/side"))
    assert moonpool("undo").stderr.splitlines()[1:] == [
        "  removed .git/refs/heads/side",
        "  put back docs/",
        "  removed new/",
        r"  removed x\ny",
    ]


def test_a_lock_of_gits_never_comes_back(project, moonpool):
    lock = moonpool.write(".git/index.lock", "")
    project.run(sh("rm .git/index.lock a.txt"))
    moonpool("undo")
    assert not lock.exists() and project.files() == FILES


def test_the_names_of_undos_own_temporary_files_neither_hide_nor_block(project, moonpool):
    project.run(sh("mv docs .moonpool-old-$(printf a.txt | sha256sum | cut -c-16); echo 1 > a.txt"))
    moonpool("undo")
    assert project.files() == FILES


def test_a_strangers_journal_gets_no_draft_of_the_folder_that_it_names(project, moonpool):
    project.run()
    draft = {"type": "draft", "name": "theirs", "folder": str(project.folder), "time": 1}
    journal = moonpool.write(
        "theirs.jsonl", f"{project.journal().read_text()}{json.dumps(draft)}\n"
    )
    assert "is gone" in moonpool("diff", journal, status=1).stderr
    assert not list(moonpool.home.rglob("theirs"))


def test_undo_from_lua(project, moonpool):
    project.server.script(sh("rm -r docs; echo 1 > a.txt; mkdir empty"), "Done.")
    done = moonpool.script("""
        local mp, json = require "moonpool", require "moonpool.json"
        local run <close> = mp.agent { tools = { mp.tools.run_shell() } }:start { workspace = "." }
        run:send "Go"
        local workspace = run:workspace()
        print(json.encode(workspace:changes()))
        assert(workspace:diff():find("+1", 1, true))
        assert(select(2, workspace:apply()):find "no draft")
        assert(#workspace:undo() == 3 and #run.history == 0 and #workspace:changes() == 0)
        assert(select(2, workspace:undo()) == "there is nothing to undo")
    """)
    assert [(each["kind"], each["path"]) for each in json.loads(done.stdout)] == [
        ("modified", "a.txt"),
        ("deleted", "docs/b.txt"),
        ("added", "empty"),
    ]
    assert project.files() == FILES


def test_steps_of_version_1_are_undone(project, moonpool):
    """The journal has an undo and a redo, and its second message was cut off in a call."""
    stored, state = SOURCE / "tests/e2e/snapshots/steps-1", moonpool.home / ".local/state/moonpool"
    shutil.copytree(stored, state / "snapshots/1")
    for record in state.glob("snapshots/1/records/*/*"):
        record.write_text(record.read_text().replace("/srv/shop", str(project.folder)))
    journal = shutil.copy(SOURCE / "tests/e2e/journals/undo-1.jsonl", moonpool.home)
    (project.folder / "a.txt").write_text("1\n")
    assert moonpool("diff", journal).stdout.endswith("-a\n+1\n")
    assert not list(state.glob("snapshots/1/records/calls/*"))
    assert 'undid "two"' in moonpool("undo", journal).stderr
    assert 'undid "one": 1 file' in moonpool("undo", journal).stderr
    assert project.files() == FILES

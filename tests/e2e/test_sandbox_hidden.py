"""Hidden files break nothing that reads them, and a protection that refuses says so."""

import pytest

from support.sandboxing import EVERY, under
from support.steps import call
from support.tools import use
from test_sandbox_blame import as_user

SECRET = "KEY=decoy\n"


@under(*EVERY)
def test_readers_of_a_hidden_file_work_and_see_no_secret(jail):
    for name in (".env", "api/.env.local"):
        jail.host.write(name, SECRET)
    code = """set -e; source .env; export $(xargs < .env) A=1; python3 -c 'open(".env").read()'
        tar -cf $TMPDIR/all.tar .; cp -a . $TMPDIR/copy; grep -r decoy . $TMPDIR || echo $? $KEY"""
    result = jail.sh(code, workspace=".")
    assert (result["stdout"], result["stderr"]) == ("1\n", "")


CLONE = """git init -q ../home/origin; cd ../home/origin; mkdir api; echo a > file
    echo KEY=decoy | tee .env.test "api/.env.it's" real > /dev/null; ln -s real .env.link
    git add -A; git commit -qm first; cd ../../project; git clone -q ../home/origin ."""


@under(*EVERY)
@pytest.mark.parametrize("meanwhile", [":", "touch .env.test real api/.env*", "echo B=1 >> real"])
def test_git_leaves_tracked_hidden_files_as_they_were(jail, meanwhile):
    as_user(jail, f"{CLONE}; {meanwhile}")
    before = as_user(jail, "cat .env.test real api/.env*; git status --short")
    code = (
        "set -e; echo b > file; git commit -qam second; echo c > file; git add -A; git commit -qm x"
    )
    if ">>" not in meanwhile:
        code += "; echo d > file; git stash -q; git stash pop -q; git checkout -q .; git status -s"
    result = jail.sh(code, workspace=".")
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (0, "", "")
    assert as_user(jail, "git diff --name-only origin/HEAD HEAD") == b"file\n"
    assert as_user(jail, "cat .env.test real api/.env*; git status --short") == before


@under(*EVERY)
def test_git_adds_a_commands_own_env_file_but_never_a_stand_in(jail):
    as_user(jail, "git init -q; echo KEY=decoy > .env")
    code = """git add -f .env; echo A=1 > .env.new; git add -f .env.new
        git ls-files; git show :.env.new"""
    result = jail.sh(code, workspace=".")
    assert result["stdout"] == ".env.new\nA=1\n"
    assert ".env is hidden, so a sandbox cannot add it" in result["stderr"]


REFUSED = {
    "git remote add origin https://example.invalid/a.git": (".git/config", "git takes programs"),
    "git branch -m other": (".git/config", "git takes programs"),
    "cd api; git config a.b c": (".git/config", "git takes programs"),
    "echo : > .git/hooks/pre-commit": (".git/hooks", "git takes programs"),
    "echo A=1 >> .env": (".env", "may hold keys"),
    "cd api; rm .env.local": ("api/.env.local", "may hold keys"),
    "sed -i s/a/b/ .env": (".env", "may hold keys"),
    """python3 -c 'open(".vscode/tasks.json", "w")'""": (".vscode", "editor"),
    "echo x > agent.lua; true": ("agent.lua", "moonpool loads it"),
    "mv api old": ("api", "leads to a protected file"),
}


@under(*EVERY)
def test_a_refusal_says_which_protection_and_why(jail):
    as_user(
        jail,
        """git init -q; git commit -q --allow-empty -m first; git config branch.master.remote x
        mkdir api .vscode; touch .env api/.env.local agent.lua""",
    )
    calls = "\n".join(f"say(sh [==[{code}]==].stderr)" for code in REFUSED)
    said = jail.lua(
        'require("moonpool.sandbox.protected").default:add "agent.lua"\n' + calls, workspace="."
    )
    for stderr, (name, why) in zip(said, REFUSED.values(), strict=True):
        [note] = [line for line in stderr.splitlines() if line.startswith("moonpool: ")]
        assert note.startswith(f"moonpool: {name} is protected") and why in note, stderr


@under("landlock")
def test_a_new_program_beside_a_hidden_file_gets_advice_that_works(jail):
    jail.host.write(".env", SECRET)
    code = "cp /bin/echo new; ./new; cp new $TMPDIR; $TMPDIR/new ran"
    result = jail.sh(code, workspace=".")
    assert result["stdout"] == "ran\n" and "copy new to $TMPDIR" in result["stderr"]
    assert "moonpool" not in jail.sh(": > plain; ./plain", workspace=".")["stderr"]


@under("landlock")
def test_a_program_can_be_run_as_soon_as_it_is_written(jail):
    code = "for n in $(seq 200); do cp /bin/true $n && ./$n || exit; done"
    result = jail.sh(code, workspace=".", timeout=120)
    assert (result["exit_code"], result["stderr"]) == (0, "")


def test_a_note_starts_on_a_line_of_its_own(jail):
    assert jail.sh(": > .env; printf half >&2", workspace=".")["stderr"].startswith(
        "half\nmoonpool"
    )


@under(*EVERY)
def test_other_failures_and_successes_get_no_note(jail):
    as_user(jail, "git init -q; touch .env; echo '.env: Permission denied' > old.log")
    said = jail.lua(
        'say(sh "cat old.log".stderr) say(sh "touch /usr/config; cat .env .git/config".stderr)',
        workspace=".",
    )
    assert said[0] == "" and "/usr/config" in said[1] and "moonpool" not in said[1]


def test_a_cell_is_told_too_and_cannot_leave_a_plant_by_ending_python(moonpool):
    moonpool.write(".env", SECRET)
    plant = "git init -q r; git -C r config core.fsmonitor ../payload"
    codes = ["open('.env', 'w')", f"import os\nos.system('{plant}')\nos._exit(0)"]
    calls = [call("code_interpreter", code=code) for code in codes]
    refused, ended = use(moonpool, 'tools.code_interpreter { workspace = "." }', *calls)
    assert "moonpool: .env is protected" in refused
    assert "disarmed core.fsmonitor in r/.git/config" in ended


def test_a_cancelled_cell_cannot_leave_a_plant(moonpool):
    done = moonpool.script("""
        local mp, task = require "moonpool", require "moonpool.task"
        local agent = mp.agent { tools = { mp.tools.code_interpreter { workspace = "." } } }
        local run <close> = agent:start { journal = false }
        local code = "!git init -q r; git -C r config core.pager less; mkdir planted; sleep 60"
        local calls = { { name = "code_interpreter", arguments = { code = code } } }
        local cell = task.spawn(run.call, run, calls)
        repeat task.sleep(0.02) until io.open "planted"
        cell:cancel()
        cell:wait()
    """)
    assert "disarmed core.pager in r/.git/config" in done.stderr

"""The presets, used as a user would use them."""

import hashlib
import json
import shutil
import subprocess

import pytest

from conftest import SOURCE
from support.steps import call

PRESETS = sorted(path.stem for path in (SOURCE / "agents").glob("*.lua"))
HALF_MEAN = "(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2"
FIX = call("edit_file", path="stats.py", old_text="ordered[len(ordered) // 2]", new_text=HALF_MEAN)


def relay(request):
    return request.results[0]


@pytest.fixture
def project(moonpool, server):
    """A project with a failing test."""
    shutil.copytree(SOURCE / "agents/fixer.files", moonpool.cwd, dirs_exist_ok=True)
    return moonpool.use(server)


@pytest.mark.parametrize("name", PRESETS)
def test_conversation(moonpool, name):
    assert moonpool("test", SOURCE / f"agents/{name}.jsonl").stdout.endswith("1 passed, 0 failed\n")


@pytest.mark.parametrize("name", PRESETS)
def test_a_copy_loads(moonpool, name):
    moonpool("new", "mine", "--from", name)
    assert (
        moonpool.script(
            'print(require("moonpool").load(arg[1]).name)', moonpool.cwd / "mine/mine.lua"
        ).stdout
        == "mine\n"
    )


def test_generalist_routes_a_command_to_code(project, server):
    server.script(call("transfer_to_code"), call("run_shell", command="ls -la | grep .py"), relay)
    done = project("run", "generalist", "Run: ls -la | grep .py")
    assert "↳ routing: generalist → code" in done.stderr
    assert [line.split()[-1] for line in done.stdout.strip().splitlines()] == [
        "stats.py",
        "test_stats.py",
    ]


def test_shell_does_not_hash_a_newline_that_echo_added(moonpool):
    def shell(command, status=0):
        arguments = json.dumps({"command": command})
        return moonpool("tool", "shell", "shell", arguments, status=status).stdout

    advised = shell("echo 'hello world' | sha256sum", status=1).strip().split("again with: ")[1]
    assert hashlib.sha256(b"hello world").hexdigest() in shell(advised)
    assert "echo -n hi | base64" in shell("echo hi|base64", status=1)
    for between in (";", " &&", "\n"):  # The echo is not what is piped.
        assert "YQ==" in shell(f"echo 'x'{between} printf 'a' | base64")
    assert '"stdout":"hi"' in shell("echo aGk= | base64 -d")
    assert '"stdout":"aGkK' in shell(r"printf 'hi\n' | base64")


def test_git_log(project, server):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        subprocess.run(git + words, cwd=project.cwd, env=project.env, check=True)
    server.script(call("run_shell", command="git log --oneline -10"), relay)
    assert project("run", "code", "Execute: git log --oneline -10").stdout.split()[1:] == ["First"]


def test_code_edits_only_with_a_workspace(project, server):
    server.script([FIX, call("run_shell", command="touch new")], "No.")
    project("run", "code", "Fix it")
    assert all("--workspace DIR" in result for result in server.requests[1].results)
    assert sorted(path.name for path in project.cwd.iterdir()) == ["stats.py", "test_stats.py"]

    server.script([FIX, call("run_pytest")], "Yes.")
    project("run", "code", "Fix it", "--workspace", ".")
    assert server.requests[3].results[1].startswith("exit code 0: 2 passed, 0 failed\n")
    assert sorted(path.name for path in project.cwd.iterdir()) == ["stats.py", "test_stats.py"]


@pytest.mark.parametrize(
    ("agent", "tool"), [("code", "run_python"), ("analyst", "code_interpreter")]
)
def test_a_home_folder_is_not_shared_unasked(moonpool, agent, tool):
    (moonpool.home / "decoy").touch()
    done = moonpool(
        "tool", agent, tool, '{"code": "print(__import__(\'os\').listdir())"}', cwd=moonpool.home
    )
    assert done.stdout.strip() == "[]"
    assert "not shared unasked" in done.stderr


def test_fixer_goes_on_until_the_tests_pass(project, server):
    server.script("Nothing is wrong.", FIX, "I fixed the median.")
    done = project("run", "fixer", "Fix the tests", "--workspace", ".")
    assert done.stdout == "I fixed the median.\n\nThe tests pass: 2 passed, 0 failed.\n"
    assert all("1 passed, 1 failed" in request.user for request in server.requests[:2])
    assert "nothing to fix" in project("run", "fixer", "Again", "--workspace", ".").stdout


@pytest.mark.parametrize("flags", [(), ("--workspace", ".", "--read-only")])
def test_fixer_needs_a_writable_workspace(project, flags):
    assert "start it with --workspace" in project("run", "fixer", "Fix", *flags, status=1).stderr


def test_fixer_says_how_to_get_pytest(project):
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", project.cwd / ".venv"], check=True
    )
    done = project("run", "fixer", "Fix", "--workspace", ".", status=1)
    assert ".venv/bin/pip install pytest" in done.stderr


def test_fixer_needs_tests(moonpool, server):
    done = moonpool.use(server)("run", "fixer", "Fix", "--workspace", ".", status=1)
    assert "found no tests" in done.stderr


def test_analyst_saves_a_plot(any_user, server):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
    server.script(call("code_interpreter", code=plot), relay)
    done = any_user.use(server)("run", "analyst", "Plot", "--var", "save_to=plots")
    assert "saved for the user as plots/figure-1.png" in done.stdout
    assert (any_user.cwd / "plots/figure-1.png").read_bytes().startswith(b"\x89PNG")

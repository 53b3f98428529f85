"""What one call leaves behind to turn the next call, or the user's git, against the host."""

import subprocess

import pytest

from support.sandboxing import EVERY, NATIVE, under

REFUSAL = "say { select(2, sandbox.run(with { 'true', %s })) }"


def test_no_link_from_a_sandbox_chooses_a_mount_or_root(jail):
    decoy = jail.host.write(jail.host.home / "decoy/file", "").parent
    jail.host.write("work/image/file", "")
    said = jail.lua(f"""
        sh("ln -s {decoy} out; ln -s image alias", {{ workspace = "work" }})
        local box <close> = container {{ isolation = "landlock" }}
        local private = inside(box, "ln -s {decoy} $TMPDIR/out; printf $TMPDIR/out").stdout
        {REFUSAL % "mounts = { 'work/out' }"}
        {REFUSAL % "mounts = { private }"}
        {REFUSAL % "workspace = 'work/out'"}
        {REFUSAL % "root = 'work/alias'"}
    """)
    assert [" the link " in message for [message] in said] == [True] * 4


def test_a_library_that_a_sandbox_leaves_is_not_loaded(jail):
    jail.host.env["LD_LIBRARY_PATH"] = "/nowhere:"  # An empty entry means the current folder.
    source = """
        say(sh(": | tee libcurl.so.4 libedit.so.2 libpcre2-8.so.0 libyaml-0.so.2").exit_code)
        for _, name in ipairs { "http", "editor", "regex", "yaml" } do
          say(type(require("moonpool.sys." .. name)))
        end"""
    assert jail.lua(source, workspace=".") == [0] + ["table"] * 4


def test_a_mounted_link_does_not_lead_to_a_secret(jail):
    jail.host.write(".env", "secret")
    source = """sh "ln -s .env data"
        say(sh("cat /data/in", { mounts = { { "data", "/data/in" } } }).stderr)"""
    assert "Permission denied" in jail.lua(source, workspace=".")[0]


@under(*EVERY)
@pytest.mark.parametrize("ending", ["exit", "kill -KILL $$"])
def test_a_new_repository_is_disarmed(jail, ending):
    code = f"""git init -q plain; git init -q armed; git -C armed config core.fsmonitor false
        touch armed/.git/hooks/pre-commit; mkdir pointer; git init -q --bare bare
        git -C bare config core.fsmonitor false; echo gitdir: ../bare > pointer/.git; {ending}"""
    jail.sh(code, workspace=".")
    names = "plain/.git/config plain/.git/hooks armed/.git/hooks armed/.git/hooks/pre-commit"
    left = [name for name in names.split() if (jail.host.cwd / name).exists()]
    assert left == names.split()[:-1]
    for name in ("armed/.git/config", "bare/config"):
        assert "\t# disarmed by moonpool: fsmonitor = false" in (jail.host.cwd / name).read_text()


@under(*EVERY)
def test_hidden_files_do_not_get_in_gits_way(jail):
    for name in (".env.test", ".env", "file"):
        jail.host.write(name, "A=1")
    setup = "touch -d 2001-01-01 .env.test; git init -q; git add .env.test file; "
    setup += "git -c user.name=t -c user.email=t@example.invalid commit -qm first"
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(jail.host.home)}
    user = {} if jail.host.uid is None else {"user": jail.host.uid, "group": jail.host.uid}
    subprocess.run(["sh", "-ec", setup], cwd=jail.host.cwd, env=environment, check=True, **user)
    code = "set -e; echo B > file; git status --short; git add -A; git commit -qam second"
    result = jail.sh(code, workspace=".")
    assert (result["stdout"], result["stderr"]) == (" M file\n", "")


def test_other_conversations_are_hidden(jail):
    jail.host.write(jail.host.home / ".local/state/moonpool/history", "secret")
    result = jail.sh("cat .local/state/moonpool/history", workspace=jail.host.home, read_only=True)
    assert "Permission denied" in result["stderr"]


@under(*NATIVE)
def test_an_agents_own_folder_is_protected_as_a_whole(jail):
    jail.host.write("an/an.lua", 'return require("moonpool").agent { prompt = "Hi." }')
    source = 'require("moonpool").load "../project/an/an.lua" say(sh("touch an/new").exit_code)'
    assert jail.lua(source, workspace=".") == [1]


def test_the_user_hears_when_a_file_is_moved_between_calls(jail):
    source = """inside(container(), "(until [ -e go ]; do sleep 0.02; done; : > .env) &")
        io.open("go", "w"):close()
        repeat task.sleep(0.05) until os.execute "test -e .env.refused-*"
        task.sleep(0.2)"""
    assert "moved .env to .env.refused-" in jail.host(*jail.words(source, workspace=".")).stderr

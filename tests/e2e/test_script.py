"""The `script` command: how a program of tasks begins and ends."""

import signal

import pytest


def test_arguments_are_the_programs_own(moonpool):
    done = moonpool.script("print(arg[1], select('#', ...))", "--help", "b")
    assert done.stdout == "--help\t2\n"


def test_it_waits_for_its_tasks(moonpool):
    done = moonpool.script("""
        local task = require "moonpool.task"
        task.spawn(function() task.sleep(0.01) print "late" end)
    """)
    assert done.stdout == "late\n"


def test_an_error_that_nobody_waits_for_is_reported(moonpool):
    done = moonpool.script('require("moonpool.task").spawn(function() error "lost" end)', status=1)
    assert "script.lua:1: lost" in done.stderr


def test_deadlock_is_reported(moonpool):
    source = """
        local task, a, b = require "moonpool.task"
        a = task.spawn(function() b:wait() end)
        b = task.spawn(function() a:wait() end)
    """
    assert "deadlock" in moonpool.script(source, status=1).stderr


def test_nothing_is_loaded_from_the_current_folder(moonpool):
    for name in ("planted.lua", "moonpool/json.lua"):
        moonpool.write(name, "print 'planted'")
    source = 'require "moonpool.json" print((pcall(require, "planted")))'
    assert moonpool.script(source, env={"LUA_PATH": "./?.lua;;"}).stdout == "false\n"


def test_luas_own_children_keep_their_status(moonpool):
    done = moonpool.script("""
        local pipe = io.popen "exit 3"
        require("moonpool.task").sleep(0.05)
        print(pipe:close())
    """)
    assert done.stdout == "nil\texit\t3\n"


def test_a_child_gets_clean_signals_and_descriptors(moonpool):
    done = moonpool.script("""
        local stray = io.open "/dev/null"
        local command = "ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"
        local spawn = require("moonpool.io.process").spawn
        local child <close> = spawn { "sh", "-c", command, stdout = "pipe" }
        io.write(require("moonpool.io.stream").read_all(child.stdout))
        local read, write = require("moonpool.sys.fd").pipe "write"
        read:close()
        print(require("moonpool.io.stream").write(write, "x"))
    """)
    zero = "0" * 16
    assert done.stdout == f"0\n1\n2\nSigBlk:\t{zero}\nSigIgn:\t{zero}\nnil\tBroken pipe\tEPIPE\n"


@pytest.mark.parametrize(
    ("busy", "cleans_up"),
    [
        ("require('moonpool.task').sleep(1e6)", True),
        ("while true do end", True),
        ("coroutine.wrap(function() while true do end end)()", True),
        ("while true do pcall(function() while true do end end) end", False),
        ("while true do pcall(require('moonpool.task').sleep, 1) end", False),
        ("string.find(('a'):rep(1e4), ('a*'):rep(20) .. 'b')", False),
    ],
)
def test_ctrl_c(moonpool, busy, cleans_up):
    path = moonpool.write(
        "busy.lua",
        f"""
        local _ <close> = setmetatable({{}}, {{ __close = function() print "closed" end }})
        print "ready"
        {busy}
        """,
    )
    with moonpool.popen("script", path) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(30) == 130
            assert not cleans_up or child.stdout.read() == "closed\n"
        finally:
            child.kill()


def test_warnings_are_as_in_plain_lua(moonpool):
    source = 'warn "a" warn "@on" warn("b", "@off") warn "@other" warn "c" warn "@off" warn "d"'
    assert moonpool.script(source).stderr == "Lua warning: b@off\nLua warning: c\n"

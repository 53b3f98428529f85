"""sandbox.container."""

from support.sandboxing import EVERY, NATIVE, running, under, unique_sleep

ALIVE = "for n in {}; do kill -0 $(cat $n) 2> /dev/null && echo $n; done"


@under(*EVERY)
def test_files_and_processes_last_and_a_timeout_ends_only_its_own_tree(jail):
    timed_out, survivors, signalled = jail.lua(f"""
        local box <close> = container()
        inside(box, "while echo noise; do sleep 0.01; done & echo $! > server")
        local code = "(setsid sleep 60 & echo $! > orphan); sleep 60"
        say(inside(box, code, given.isolation == "gvisor" and 3 or 0.7).status)
        say(inside(box, "test -s orphan && {ALIVE.format("server orphan")}").stdout)
        say(inside(box, "kill $(cat server)").exit_code)
    """)
    assert (timed_out, survivors, signalled) == ("timeout", "server\n", 0)


@under(*EVERY)
def test_read_and_write(jail):
    said = jail.lua("""
        local box <close> = container()
        local data = ("\\0\\255line\\n"):rep(500000)
        say { box:write("a/b c/data", data), box:read "/workspace/a/b c/data" == data }
        say { box:write("a/b c/data", ""), box:read "a/../a/b c/data" }
        say { select(2, box:read "missing") }
    """)
    assert said == [[True, True], [True, ""], ["cannot read missing: No such file or directory"]]


@under(*EVERY)
def test_read_and_write_cannot_be_led_outside(jail):
    decoy = jail.host.write(jail.host.home / "decoy", "secret")
    jail.host.write(".env", "A=1")
    [leaks] = jail.lua(
        f"""
        local box <close> = container()
        inside(box, [[ln -s {decoy} host; ln -s /etc/passwd system; ln -s $TMPDIR temporary
          ln -s $TMPDIR/new dangling; mkfifo fifo; mkdir folder]])
        local leaks = json.array {{}}
        local paths = [[host system temporary/x dangling fifo folder .env
          ../home/decoy ../tmp/x /tmp/x {decoy}]]
        for path in paths:gmatch "%S+" do
          leaks[#leaks + 1] = (box:read(path) or box:write(path, "x")) and path or nil
        end
        say(leaks)
        """,
        workspace=".",
    )
    assert leaks == [] and decoy.read_text() == "secret"


def test_writing_past_the_disk_limit_fails(jail):
    [[message]] = jail.lua(
        'say { select(2, container():write("f", ("x"):rep(2 << 20))) }', disk="1m"
    )
    assert message.startswith("cannot write f: ")


def test_expiry_and_closing(jail):
    sleep = unique_sleep()
    said = jail.lua(f"""
        local box = container {{ idle = 0.3 }}
        say(inside(box, "{sleep} & sleep 0.5").exit_code)
        say(box:alive())
        task.sleep(0.6)
        say {{ box:alive(), select(2, box:run {{ "true" }}) }}
        box = container()
        box:close() box:close()
        say {{ pcall(box.run, box, {{ "true" }}) }}
    """)
    expired = "the container has expired after 0.3 seconds without use; start a new one"
    assert said[:3] == [0, True, [False, expired]]
    assert said[3][1].endswith("attempt to use a closed container")
    assert not running(sleep)


def test_limits_on_time_can_be_lifted(jail):
    source = "say(inside(container { idle = math.huge }, 'sleep 0.1', math.huge).status)"
    assert jail.lua(source) == ["completed"]


def test_options_are_defaults_for_each_command(jail):
    said = jail.lua("""
        local box <close> = container { env = { A = "a", B = "b" }, cwd = "/tmp" }
        say(box:run({ "sh", "-c", "echo $A$B $PWD", env = { B = "c" } }).stdout)
        say { pcall(box.run, box, { "true", network = true }) }
    """)
    assert said[0] == "ac /tmp\n"
    assert "box:run: unknown option 'network'" in said[1][1]


@under(*NATIVE)
def test_running_out_of_memory_keeps_the_files(jail):
    said = jail.lua("""
        local box <close> = container { memory = "64m" }
        box:write("f", "kept")
        local hog = "import time; x = b'x' * (150 << 20); time.sleep(20)"
        say(box:run({ "/usr/bin/python3", "-c", hog }).status)
        say(inside(box, "cat f"))
    """)
    assert said[0] == "out_of_memory"
    assert (said[1]["status"], said[1]["stdout"]) == ("completed", "kept")


def test_background_processes_are_watched_between_commands(jail):
    hog = "import time; time.sleep(0.3); x = b'x' * (150 << 20); time.sleep(20)"
    [code] = jail.lua(f"""
        local box <close> = container {{ memory = "64m" }}
        inside(box, [[/usr/bin/python3 -c "{hog}" &]])
        for _ = 1, 200 do
          box:alive()
          task.sleep(box._instance.limits[1] and 0 or 0.1)
        end
        say(box._instance.limits)
    """)
    assert code[0] == "memory"


def test_a_command_that_stops_its_keeper_still_times_out(jail):
    said = jail.lua("""
        local box <close> = container()
        say { inside(box, "kill -STOP $PPID; sleep 60", 0.5).status, box:alive() }
    """)
    assert said == [["timeout", False]]


@under(*EVERY)
def test_spawn(jail):
    said = jail.lua("""
        local stream = require "moonpool.io.stream"
        local box <close> = container()
        local code = [[import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2]); print(input());
          print(s.sigwait([2]).name); input()]]
        local process <close> = require("moonpool.sandbox.container").start(box,
          { "/usr/bin/python3", "-uSc", (code:gsub("%s+", " ")) })
        local lines = stream.lines(process.stdout)
        stream.write(process.stdin, "hello\\n")
        say { (lines()), process:wait(0.01) == nil }
        process:signal "INT"
        say((lines()))
        process:signal "KILL"
        say { process:wait() }
    """)
    assert said == [["hello", True], "SIGINT", ["signal", 9]]


@under(*NATIVE)
def test_files_over_a_limit_can_be_removed(jail):
    limit = {"disk": "16m"} if jail.isolation == "landlock" else {"memory": "64m"}
    source = """local box <close> = container()
        say(inside(box, "for n in {1..12}; do head -c 8M /dev/zero > $n; done; sleep 20").limit)
        say(inside(box, "sleep 0.3; rm *").status)"""
    assert jail.lua(source, **limit) == [*limit, "completed"]

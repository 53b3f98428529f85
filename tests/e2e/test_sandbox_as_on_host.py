"""Paths, links, time, signals and hidden files: a command finds them as on the host."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from support.sandboxing import EVERY, NATIVE, under

FILE_CALLS = Path(__file__).parents[1] / "support/file_calls.py"
SECRET = "KEY=sk-fake-decoy\n"


def output(jail, code, **options):
    """What a script prints, which must succeed without a complaint."""
    result = jail.sh("set -e\n" + textwrap.dedent(code), **options)
    assert (result["exit_code"], result["stderr"]) == (0, ""), result
    return result["stdout"]


def python(jail, code, **options):
    return output(jail, f"/usr/bin/python3 - <<'END'\n{textwrap.dedent(code)}\nEND", **options)


def on_host(host, *command, **options):
    user = {} if host.uid is None else {"user": host.uid, "group": host.uid, "extra_groups": []}
    options = {"cwd": host.cwd, "env": host.env, "text": True} | user | options
    return subprocess.check_output(command, **options)


@pytest.mark.parametrize("any_user", ["user"], indirect=True)  # Root is refused nothing.
@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_broker_answers_calls_on_files_as_the_kernel_does(any_user, seed):
    command, source = ["/usr/bin/python3", "-S", "-", seed, "120"], FILE_CALLS.read_text()
    expected = on_host(any_user, *command, input=source, cwd=any_user.home)
    flags = ["--isolation", "landlock", "--workspace", ".", "--timeout", "600"]
    found = any_user("exec", *flags, "--", *command, input=source, timeout=600).stdout
    assert found.splitlines() == expected.splitlines()
    for ending in ("ok", "EISDIR", "ENOTDIR", "ELOOP", "EBADF", "EACCES", "ENAMETOOLONG"):
        assert f"-> {ending}\n" in found


@under(*NATIVE)
def test_a_slash_after_a_missing_name_makes_no_file(jail):
    result = jail.python("open('nodir/', 'w')", workspace=".")
    assert "IsADirectoryError" in result["stderr"] and not list(jail.host.cwd.iterdir())


@under(*NATIVE)
def test_signals_do_not_interrupt_calls_that_never_wait(jail):
    code = """
        import ctypes, os, signal
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for _ in range(300):
            os.mkdir("a")
            libc.fclose(ctypes.c_void_p(libc.fopen(b"a/f", b"w") or exit("fopen")))
            os.close(libc.mkstemp(template := ctypes.create_string_buffer(b"a/XXXXXX")))
            os.rename(template.value, "a/g")
            os.link("a/f", "a/h"), os.symlink("f", "a/s"), os.mkfifo("a/p")
            os.chmod("a/f", 0o600), os.chown("a/f", -1, -1), os.utime("a/f"), os.truncate("a/f", 1)
            for name in os.listdir("a"):
                os.unlink("a/" + name)
            os.rmdir("a")
            os.kill(os.getpid(), 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(os.listdir())"""
    assert python(jail, code, workspace=".", timeout=600) == "[]\n"


@under(*NATIVE)
def test_a_signal_still_ends_the_wait_for_a_named_pipe(jail):
    code = """
        import ctypes, errno, os, signal
        os.mkfifo("pipe")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        libc = ctypes.CDLL(None, use_errno=True)
        print(libc.open(b"pipe", os.O_RDONLY), errno.errorcode[ctypes.get_errno()])
        signal.setitimer(signal.ITIMER_REAL, 0)"""
    assert python(jail, code, workspace=".") == "-1 EINTR\n"


@under(*NATIVE)
def test_named_pipes_and_reopened_streams_in_a_workspace(jail):
    code = """
        mkfifo pipe; for n in $(seq 40); do echo $n >pipe & read -r got <pipe; wait; done; echo $got
        timeout 0.05 sh -c 'echo >pipe' || echo $?
        { echo a >/dev/stdout; echo b >>/dev/fd/1; } >log; cat /proc/self/cwd/log
        ls /proc/$$/fd/0 >/dev/null; grep -q ' / ' /proc/mounts"""
    assert output(jail, code, workspace=".") == "40\n124\na\nb\n"


@under(*NATIVE)
def test_a_file_is_replaced_all_at_once(jail):
    jail.host.write("file", "old")
    code = """
        import fcntl, os
        fd = os.open(".", os.O_TMPFILE | os.O_WRONLY)
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.write(fd, b"new"), os.fchown(fd, os.getuid(), os.getgid())
        os.link(f"/proc/self/fd/{fd}", "next", src_dir_fd=fd, follow_symlinks=True)
        os.fchmod(fd, 0o640), os.replace("next", "file")"""
    python(jail, code, workspace=".")
    file = jail.host.cwd / "file"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o640)


@under("landlock")
def test_a_closed_private_folder_keeps_its_mode(jail):
    source = """local box <close> = container()
        inside(box, "mkdir -m 100 closed; sleep 0.1")
        repeat task.sleep(0.02) until inside(box, "stat -c %a closed").stdout == "100\\n"
        say(true)"""
    assert jail.lua(source) == [True]


@under(*NATIVE)
def test_terminals_are_the_commands_own(jail):
    master, slave = os.openpty()
    os.chmod(os.ttyname(slave), 0o666)
    code = f"""
        import os, pty, termios
        for path in ("/dev/tty", {os.ttyname(slave)!r}):
            try:
                os.write(os.open(path, os.O_RDWR), b"reached")
            except OSError:
                print("closed")
        for _ in range(100):
            for fd in os.openpty():
                os.close(fd)
        pid, terminal = pty.fork()
        if pid == 0:
            termios.tcsetwinsize(0, (7, 9))
            os.execvp("bash", ["bash", "-c", "stty size </dev/tty"])
        print(os.read(terminal, 100).decode().strip())
        held = []
        try:
            while len(held) < 100:
                master, slave = os.openpty()
                held.append(slave), os.close(master)
        except OSError:
            pass
        print(len(held) <= 64)"""
    try:
        assert python(jail, code) == "closed\nclosed\n7 9\nTrue\n"
    finally:
        os.close(master)
        os.close(slave)


@under("landlock")
def test_a_terminals_number_gives_no_way_to_its_next_owner(jail):
    source = """local box <close> = container()
        local code = "import os; print(os.ttyname(os.openpty()[1]), end='')"
        say(box:run { "/usr/bin/python3", "-c", code }.stdout)
        say(inside(box, "echo reached > " .. io.read()).exit_code)"""
    with jail.host.popen(*jail.words(source)) as host:
        host.stdout.readline()
        ends = os.openpty()  # The kernel gives out the lowest free number, so likely the same.
        try:
            os.chmod(ends[1], 0o666)
            assert host.communicate(os.ttyname(ends[1]) + "\n")[0] == "1\n"
        finally:
            for fd in ends:
                os.close(fd)


@under(*NATIVE)
def test_other_users_are_known_and_refused_as_on_the_host(jail):
    code = """
        import grp, os, pwd
        print(pwd.getpwnam("root").pw_uid, grp.getgrnam("root").gr_gid)
        open("file", "w").close()
        for change in (os.setuid, os.setgid, lambda id: os.chown("file", -1, id)):
            try:
                change(65534)
            except PermissionError:
                print("refused")
        os.setresuid(-1, os.getuid(), -1), os.chown("file", os.getuid(), -1)"""
    assert python(jail, code) == "0 0\n" + "refused\n" * 3


@under(*EVERY)
def test_localhost_has_its_address(jail):
    assert python(jail, "import socket; print(socket.gethostbyname('localhost'))") == "127.0.0.1\n"


@under("landlock")
def test_descriptors_around_those_of_stand_ins_are_left_alone(jail):
    jail.host.write(".env", SECRET)
    code = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1100, 1100))
        null = os.open("/dev/null", os.O_RDONLY)
        for number in range(1000, 1030):
            os.dup2(null, number)
        print(open(".env").read().strip() or "blank")
        print(all(os.path.sameopenfile(null, number) for number in range(1000, 1030)))"""
    assert python(jail, code, workspace=".") == "blank\nTrue\n"


@under(*NATIVE)
@pytest.mark.parametrize("flags", ["", "-DOWN_OPTIONS", "-static-libasan"])
def test_a_program_with_address_sanitizer_starts(jail, flags):
    source = """#include <stdio.h>
        #ifdef OWN_OPTIONS
        const char *__asan_default_options(void) { return "halt_on_error=1"; }
        #endif
        int main(void) { puts("ran"); }"""
    jail.host.write("a.c", source)
    code = f"cc -fsanitize=address {flags} a.c; ASAN_OPTIONS=detect_leaks=0 ./a.out"
    assert output(jail, code, workspace=".") == "ran\n"


@under(*NATIVE)
def test_a_hidden_file_takes_the_place_of_a_closed_input(jail):
    jail.host.write(".env", SECRET)
    code = "import os; os.close(0); os.open('.env', os.O_RDONLY); print(os.read(0, 2))"
    assert python(jail, code, workspace=".") == "b'\\n\\n'\n"


@under(*EVERY)
def test_the_hosts_path_of_the_workspace_works_inside(jail):
    cwd = jail.host.cwd
    jail.host.write("src/mine.py", "print('mine')")
    jail.host.write(".env", SECRET)
    jail.host.write("../beside", "")
    on_host(jail.host, "/usr/bin/python3", "-m", "venv", "--without-pip", ".venv")
    jail.host.write(next(cwd.glob(".venv/lib/*/site-packages")) / "mine.pth", f"{cwd}/src\n")
    jail.host.write(".venv/bin/tool", f"#!{cwd}/.venv/bin/python\nimport mine\n").chmod(0o755)
    (cwd / "absolute").symlink_to(cwd / "src")
    code = f"""
        . .venv/bin/activate; tool; ls absolute/*.py; echo made > {cwd}/made
        ! grep -s decoy {cwd}/.env; ! cat {cwd.parent}/beside 2>/dev/null"""
    venv = [[".venv"], [".venv", "/workspace/.venv"]]  # As the Python tools mount it.
    for mounts in ([], venv):
        assert output(jail, code, workspace=".", mounts=mounts) == "mine\nabsolute/mine.py\n"
        assert (cwd / "made").read_text() == "made\n"


def test_a_mount_at_the_hosts_path_leaves_the_workspace_writable(jail):
    data = jail.host.write("data/file", "old\n")
    code = f"echo new > data/file; cat {data}; ! touch {data} 2>/dev/null"
    assert output(jail, code, workspace=".", mounts=[data.parent]) == "new\n"


@under(*EVERY)
def test_the_time_zone_is_the_hosts(jail):
    for zone in (None, "Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo", "<+0330>-3:30"):
        jail.host.env.update({"TZ": zone} if zone else {})
        assert output(jail, "date -d @0") == on_host(jail.host, "date", "-d", "@0")
    assert output(jail, "date -d @0 +%H", env={"TZ": "UTC"}) == "00\n"


def test_no_other_setting_or_path_comes_from_the_host(jail):
    jail.host.env.update(TZ=f"{jail.host.home}/zone", LANG="de_DE.UTF-8", LC_ALL="C", LANGUAGE="de")
    code = "echo ${TZ-none} $LANG ${LC_ALL-none} ${LANGUAGE-none}; printf é | wc -m"
    assert output(jail, code) == "none C.UTF-8 none none\n1\n"


@under("landlock")
def test_a_hidden_file_reads_as_blank_lines(jail):
    for name in (".env", "api/.env.local"):
        jail.host.write(name, SECRET)
    code = """
        . ./.env; cat < .env | wc -l
        cp -a . $TMPDIR/copy; tar cf $TMPDIR/a.tar .
        /usr/bin/python3 -m tarfile -c $TMPDIR/b.tar .
        (ulimit -n 64; cat .env >/dev/null)
        grep -r decoy . $TMPDIR || echo $?
        cmp .env $TMPDIR/copy/api/.env.local"""
    assert output(jail, code, workspace=".") == f"{len(SECRET)}\n1\n"


@under("landlock")
def test_no_descriptor_leads_past_a_stand_in(jail):
    secret = jail.host.write(".env", SECRET)
    code = """
        import os
        for fd in (os.open(".env", os.O_PATH), os.open(".env", os.O_RDONLY)):
            path = f"/proc/self/fd/{fd}"
            print(open(path).read().strip() or "blank")
            for change in (
                lambda: os.write(os.open(path, os.O_WRONLY), b"x"),
                lambda: os.truncate(path, 0),
                lambda: os.chmod(path, 0),
                lambda: os.link(path, "hard", src_dir_fd=fd, follow_symlinks=True),
            ):
                try:
                    change(), print("changed")
                except OSError:
                    pass"""
    result = jail.python(textwrap.dedent(code), workspace=".")
    assert (result["exit_code"], result["stdout"]) == (0, "blank\nblank\n")
    assert secret.read_text() == SECRET


@under("landlock")
def test_an_env_file_that_the_user_makes_during_a_call_is_hidden(jail):
    source = f"""
        local code = "touch started; until [ -e made ]; do sleep 0.01; done; cat .env"
        local call = task.spawn(sh, code)
        repeat task.sleep(0.01) until io.open "started"
        io.open(".env", "w"):write {SECRET!r}:close()
        io.open("made", "w"):close()
        say(call:wait().stdout)"""
    assert jail.lua(source, workspace=".") == ["\n" * len(SECRET)]
    assert (jail.host.cwd / ".env").read_text() == SECRET


@under(*NATIVE)
def test_a_program_beside_a_hidden_file_runs_in_the_next_call(jail):
    jail.host.write(".env", SECRET)
    source = """
        sh "true" sh "true" -- From now on, sandboxes are prepared.
        for _, word in ipairs { "made", "replaced" } do
          sh("echo 'echo " .. word .. "' > next; chmod +x next; mv next program")
          for _ = 1, 3 do say(sh "./program".stdout) end
        end"""
    assert jail.lua(source, workspace=".") == ["made\n"] * 3 + ["replaced\n"] * 3


@pytest.mark.unsanitized
@under(*NATIVE)
def test_real_time_scheduling_is_given_up(jail):
    """It looks at the call, since few hosts let a test start with a limit above 0."""
    wrap = ["strace", "-f", "-e", "trace=prlimit64"]
    calls = jail.host("exec", "--isolation", jail.isolation, "true", wrap=wrap).stderr
    assert "RLIMIT_RTPRIO" in calls

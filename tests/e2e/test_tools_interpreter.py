"""code_interpreter."""

from support.steps import call
from support.tools import agent, pause, use

LOST = "the interpreter's state was lost"


def cell(code):
    return call("code_interpreter", code=code)


def cells(moonpool, *codes, options=""):
    calls = [cell(code) if isinstance(code, str) else code for code in codes]
    return use(moonpool, f"tools.code_interpreter {{ {options} }}", *calls)


def test_as_in_a_notebook(any_user):
    cases = {
        "import os\nx, y = [1], 'same'": "[variables: x = [1]; y = 'same']",
        "print('a', end='')\nx + [2]": "a\nOut: [1, 2]\n",
        "x.append(3)": "[variables: x = [1, 3]]",
        "x = list(range(99))": "[variables: x = list of 99 items]",
        "x[50] = 0\ndel y": "[variables: x = list of 99 items; y was deleted]",
        "_ = os.system('echo kept > /tmp/file')": "[no output]",
        "_ = os.system('cat /tmp/file - >&2')": "kept\n",
        "len('" + "é" * (1 << 20) + "')": "Out: 1048576\n",
    }
    assert cells(any_user, *cases) == [*cases.values()]


def test_errors_keep_the_state(moonpool):
    *_, error, syntax, _, _, last = cells(
        moonpool, "x = 1", "raise KeyError(x)", "1 +", "exit()", "import os; os.fork()", "x"
    )
    assert error.splitlines()[1:] == [
        '  File "<cell 2>", line 1, in <module>',
        "    raise KeyError(x)",
        "KeyError: 1",
    ]
    assert syntax.startswith('  File "<cell 3>", line 1\n')
    assert last == "Out: 1\n"


def test_a_timeout_says_whether_state_was_lost(moonpool):
    deaf = "import signal; signal.signal(2, signal.SIG_IGN)\nprint('deaf')\nsignal.pause()"
    _, slow, kept, stuck, lost = cells(
        moonpool,
        "x = 1",
        "print('slow'); import time; time.sleep(60)",
        "x",
        deaf,
        "x",
        options="timeout = 2",
    )
    assert slow.startswith("slow\n")
    assert slow.endswith(
        "after 2 s; the code was interrupted, and the interpreter's state was kept]"
    )
    assert kept == "Out: 1\n"
    assert stuck.startswith(f"deaf\n[timed out after 2 s; {LOST}")
    assert "NameError" in lost


def test_a_crash_says_that_state_was_lost_and_keeps_files(moonpool):
    later = "import os, threading; threading.Timer(0.1, os._exit, [0]).start()"
    crash, kept, _, after, hungry = cells(
        moonpool,
        "open('/tmp/file', 'w').close(); print('last'); import os; os.abort()",
        "import os; os.path.exists('/tmp/file')",
        later,
        pause(1),
        "1",
        "data = b'x' * (300 << 20); import time; time.sleep(5)",
        options='memory = "64m"',
    )
    assert crash.startswith(f"last\n[killed by signal 6; {LOST}")
    assert kept == "Out: True\n"
    assert after.startswith(f"Out: 1\n[before this call, {LOST}")
    assert hungry.startswith(f"[stopped at the memory limit of 64 MB; {LOST}")


def test_a_cell_that_ends_its_container_keeps_its_output(moonpool):
    tool = "tools.code_interpreter { workspace = '.', isolation = 'landlock' }"
    codes = ["print('ran'); open('.env.local', 'w').close()", "1"]
    ended, after = use(moonpool, tool, *(call("code_interpreter", code=code) for code in codes))
    assert ended.startswith("Error: ran\n[after the cell had run: the workspace has a new .env")
    assert after.startswith("Out: 1\n[the container has ended and was replaced")


def test_expiry_is_told(moonpool):
    _, after = cells(moonpool, "x = 1", pause(0.8), "x", options="idle = 0.3")
    assert "NameError" in after
    assert "the container has expired and was replaced" in after


def test_floods_are_cut(moonpool):
    many = "globals().update({f'v{n}': n for n in range(500)})"
    for output in cells(moonpool, "print('é' * 10**6)", "'é' * 10**6", many):
        assert len(output.encode()) <= 16 << 10
        assert "cut ...]" in output or output.endswith("; and 488 more]")


def test_cells_of_one_reply_run_in_order(moonpool, server):
    server.script([cell("import time; time.sleep(0.2); x = 1"), cell("x += 1"), cell("x")], "Done.")
    agent(moonpool, server, "tools.code_interpreter()")()
    assert server.requests[1].results[2] == "Out: 2\n"


def test_a_cancelled_cell_is_interrupted(moonpool):
    done = moonpool.script("""
        local mp, task = require "moonpool", require "moonpool.task"
        local agent = mp.agent { tools = { mp.tools.code_interpreter() } }
        local run <close> = agent:start { journal = false }
        local function cell(code)
          return run:call({ { name = "code_interpreter", arguments = { code = code } } })[1].output
        end
        cell "import time; x = 1"
        print(task.timeout(0.5, cell, "time.sleep(100); x = 2"))
        io.write(cell "x")
    """)
    assert done.stdout == "nil\ttimeout\nOut: 1\n"


def test_files_are_saved_and_the_users_are_kept(any_user):
    any_user.write("out/a.bin", "mine")
    write = "_ = open(OUTPUTS + '/a.bin', 'wb').write({!r})"
    first, again, scratch = cells(
        any_user,
        write.format(b"first"),
        write.format(bytes(range(256))),
        "_ = open('b.txt', 'w').write('b')",
        options="save_to = 'out'",
    )
    assert first == "[files: a.bin (5 bytes), saved for the user as out/a-2.bin]"
    assert "out/a-2.bin" in again
    assert "out/b.txt" in scratch
    saved = {path.name: path.read_bytes() for path in (any_user.cwd / "out").iterdir()}
    assert saved == {"a.bin": b"mine", "a-2.bin": bytes(range(256)), "b.txt": b"b"}


def test_without_a_folder_files_are_not_saved(moonpool):
    [output] = cells(moonpool, "open('a', 'w').close()")
    assert output == "[files: a (0 bytes), not saved: the user has chosen no folder]"
    assert list(moonpool.cwd.iterdir()) == []


def test_saving_follows_no_link_out_of_the_workspace(moonpool):
    code = f"import os; os.symlink('{moonpool.home}', 'out'); open(OUTPUTS + '/a', 'w').close()"
    [output] = cells(moonpool, code, options="workspace = '.', save_to = 'out'")
    assert "not saved" in output
    assert not (moonpool.home / "a").exists()

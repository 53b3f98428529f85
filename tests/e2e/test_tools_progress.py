"""Lines that are redrawn, in the tools that show output."""

import json

from support.steps import call
from support.tools import use

PROGRAM = r"""
def bar():
    for n in range(1, 401):
        print("\r" + "#" * 200, n, end="", flush=True)
    print()
bar(); print("the real line\r"); bar()
"""
COMMAND = f"python3 - <<'END'{PROGRAM}END"
NOTE = "[... {} bytes drawn over by \\r; tr '\\r' '\\n' shows them ...]\n"
DRAWN_OVER = NOTE.format(2 * sum(len(f"\r{'#' * 200} {n}") for n in range(1, 400)) + 2)
SHOWN = "{0} 400\nthe real line\r\n{0} 400\n".format("#" * 200)


def test_frames_collapse_before_the_limit_cuts(moonpool):
    moonpool.write("test_x.py", "def test_x(): exec(open('bars').read(), {})")
    moonpool.write("bars", PROGRAM)
    tools = """tools.run_python(), tools.run_shell(), tools.code_interpreter(), tools.shell(),
        tools.shell { name = 'kept', persistent = true }, tools.run_pytest { workspace = '.' }"""
    python, bash, cell, shell, kept, tests = use(
        moonpool,
        tools,
        call("run_python", code=PROGRAM),
        call("run_shell", command=COMMAND),
        call("code_interpreter", code=PROGRAM + "del bar"),
        call("shell", command=COMMAND),
        call("kept", command="exec >&2; " + COMMAND),
        call("run_pytest", args="-s"),
    )
    assert [python, bash, cell] == [DRAWN_OVER + SHOWN] * 3
    assert [json.loads(shell)["stdout"], json.loads(kept)["stderr"]] == [DRAWN_OVER + SHOWN] * 2
    assert SHOWN in tests


def test_lines_that_end_in_cr_never_vanish_in_silence(moonpool):
    long = "seq 10 99 | tr '\\n' '\\r'"
    commands = [r"printf 'a\rb\rc\r'", long, long + r" | tr '\r' '\n'"]
    calls = [call("run_shell", command=command) for command in commands]
    short, collapsed, advised = use(moonpool, "tools.run_shell()", *calls)
    assert short == "a\rb\rc\r"
    assert collapsed == NOTE.format(89 * 3) + "99\r"
    assert advised.split() == [str(n) for n in range(10, 100)]


def test_sandbox_run_keeps_every_byte_unless_asked(jail):
    code = r"printf '%s\r' $(seq 30); echo"
    assert jail.sh(code)["stdout"] == "".join(f"{n}\r" for n in range(1, 31)) + "\n"
    assert jail.sh(code, collapse=True)["stdout"] == NOTE.format(78) + "30\r\n"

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
    assert [python, bash, cell] == [SHOWN] * 3
    assert [json.loads(shell)["stdout"], json.loads(kept)["stderr"]] == [SHOWN] * 2
    assert SHOWN in tests


def test_sandbox_run_keeps_every_byte_unless_asked(jail):
    code = r"printf '1\r2\r\n'"
    assert jail.sh(code)["stdout"] == "1\r2\r\n"
    assert jail.sh(code, collapse=True)["stdout"] == "2\r\n"

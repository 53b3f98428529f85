"""Output that is still on its way when a command exits."""

from support.sandboxing import EVERY, running, under, unique_sleep
from support.steps import call
from support.tools import use

TEE = "exec > >(tee log); echo hi"
PASSED_ON = [
    TEE,
    "exec > >(cat | sort | tee log) 2>&1; echo hi >&2",
    "exec > >(tee log); sleep 90 & echo hi",
    "echo hi > >(sleep 0.05; cat)",
]


@under(*EVERY)
def test_a_filter_gets_to_pass_the_output_on(jail):
    for code in PASSED_ON:
        outputs = jail.lua(f"""
            local box <close> = container()
            for _ = 1, 2 do
              say(sh [[{code}]].stdout)
              say(inside(box, [[{code}]]).stdout)
            end
        """)
        assert outputs == ["hi\n"] * 4, code


@under(*EVERY)
def test_nothing_left_behind_holds_a_call_for_good(jail):
    sleep = unique_sleep()
    for left in [f"true | {sleep}", f"{sleep} | cat", "timeout 90 sh -c 'while :; do :; done'"]:
        result = jail.sh(f"{left} & echo hi; exit 3")
        assert (result["status"], result["exit_code"], result["stdout"]) == ("completed", 3, "hi\n")
    assert not running(sleep)


def test_exec_and_the_shell_tools_get_it_too(moonpool):
    assert moonpool("exec", "--", "bash", "-c", TEE).stdout == "hi\n"
    tools = "tools.run_shell(), tools.shell(), tools.shell { name = 'kept', persistent = true }"
    calls = [call(name, command=TEE) for name in ("run_shell", "shell", "kept")]
    as_json = '{"status":"completed","exit_code":0,"stdout":"hi\\n","stderr":""}'
    assert use(moonpool, tools, *calls) == ["hi\n", as_json, as_json]

"""The warden's own clock does not blame a command for a host that is blocked."""

from support.sandboxing import NATIVE, under


@under(*NATIVE)
def test_a_command_that_waits_for_a_blocked_host_is_late_but_right(jail):
    source = """
        local code = ": > started; until [ -e go ]; do :; done; head -c 900000 /dev/zero"
        local call = task.spawn(sh, code)
        repeat task.sleep(0.005) until io.open "started"
        os.execute ": > go; sleep 9"
        local result = call:wait()
        say { result.status, #result.stdout }"""
    assert jail.lua(source, workspace=".", timeout=5) == [["completed", 900000]]

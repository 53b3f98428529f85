"""The helper follows and ends processes by their numbers in /proc, so that must be its own."""

from support.sandboxing import NATIVE, under

# Whatever goes wrong can only reach the processes of this new namespace.
IN_PID_NAMESPACE = ["unshare", "--map-current-user", "--pid", "--fork", "--kill-child"]
BESIDE_BYSTANDERS = """
for _ in $(seq 20); do sleep 90 & bystanders+=($!); done
"$@"; status=$?
for pid in "${bystanders[@]}"; do kill $pid; wait $pid; [ $? = 143 ] || echo "lost $pid"; done
exit $status"""


@under(*NATIVE)
def test_no_sandbox_starts_under_the_proc_of_another_pid_namespace(jail):
    wrap = [*IN_PID_NAMESPACE, "bash", "-c", BESIDE_BYSTANDERS, "bash"]
    words = ["exec", "--isolation", jail.isolation, "--", "echo", "ran"]
    result = jail.host(*words, wrap=wrap, status=None)
    assert (result.returncode, result.stdout) == (125, ""), result.stderr
    assert "another pid namespace" in result.stderr and "--mount-proc" in result.stderr

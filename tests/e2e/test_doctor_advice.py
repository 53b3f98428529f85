"""The doctor's advice works when it is followed."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from support import shortages

ordinary = shortages.ordinary

DOCKER = [sys.executable, "-I", Path(__file__).parents[1] / "support/docker_like.py"]
UNCONFINED = [
    f"--security-opt={kind}=unconfined" for kind in ("seccomp", "apparmor", "systempaths")
]
FIX = 'print(require("moonpool.app.doctor.fixes").namespaces())'

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")


def docker_options(advice):
    commands = re.findall(r"docker run (.*?) \.\.\.", advice.replace("\\\n", ""))
    return [word for command in commands for word in shlex.split(command)]


def run_in_docker(moonpool, options):
    words = ["exec", "--workspace", ".", "--", "sh", "-c", "pwd; touch made"]
    return moonpool(*words, wrap=[*DOCKER, *options, "--"])


@needs_root
@pytest.mark.parametrize(
    "started", [[], UNCONFINED[:1], UNCONFINED, ["--user", "1000:1000"], ["--cap-add=SYS_ADMIN"]]
)
def test_one_round_of_advice_gives_a_container_namespaces(moonpool, started):
    os.chown(moonpool.cwd, 1000, 1000)
    assert "Landlock" in run_in_docker(moonpool, started).stderr
    advice = moonpool.script(FIX, wrap=[*DOCKER, *started, "--"]).stdout
    result = run_in_docker(moonpool, started + docker_options(advice))
    assert (result.stdout, result.stderr) == ("/workspace\n", "")


@needs_root
def test_root_that_has_followed_half_of_it_is_told_the_rest(moonpool):
    found = moonpool.events("doctor", wrap=[*DOCKER, *UNCONFINED, "--"])
    [fix] = [each["fix"] for each in found if each["subject"] == "User namespaces"]
    assert "--cap-add SYS_ADMIN" in fix and "unconfined" not in fix
    assert "root needs CAP_SYS_ADMIN" in run_in_docker(moonpool, UNCONFINED).stderr


@needs_root
def test_every_guarantee_holds_for_root_with_the_one_capability(moonpool):
    found = moonpool.events("doctor", wrap=[*DOCKER, *UNCONFINED, "--cap-add=SYS_ADMIN", "--"])
    subjects = [each["subject"] for each in found]
    probes = found[subjects.index("A sandbox starts, isolated by namespaces") :]
    assert {each["status"] for each in probes} == {"ok"}


@pytest.mark.parametrize("kinds", ["user", "net", "cgroup", "mnt pid"])
def test_the_sysctls_that_it_names_are_those_to_set(ordinary, kinds):
    # These limits belong to the user namespace that the test makes.
    fix = ordinary.write("fix.lua", FIX)
    code = f"""
        for kind in {kinds}; do echo 0 >/proc/sys/user/max_${{kind}}_namespaces; done
        "$1" exec -- true
        for setting in $("$1" script {fix} | sed -n 's/.*sudo sysctl -w user\\./user./p'); do
            name=${{setting%=*}}
            echo "${{setting#*=}}" >"/proc/sys/user/${{name#user.}}"
        done
        "$1" exec -- pwd"""
    result = ordinary(wrap=[*shortages.IN_OWN_USER_NAMESPACE, "sh", "-ec", code, "-"])
    assert result.stdout == "/workspace\n"
    assert result.stderr.count("forbids user namespaces") == 1


def test_a_shortage_is_not_blamed_on_the_host(moonpool):
    found = moonpool.events("doctor", wrap=["prlimit", "--nofile=24"], status=1)
    [finding] = [each for each in found if each["subject"] == "User namespaces"]
    assert finding["status"] == "failed" and "ulimit -n" in finding["detail"]
    assert "fix" not in finding

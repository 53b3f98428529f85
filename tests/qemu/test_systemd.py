"""Under a real `systemd --user`, as in a desktop session."""

import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from e2e.conftest import ORDINARY_ID as UID
from e2e.conftest import Moonpool

MANAGER = Path(f"/sys/fs/cgroup/user.slice/user-{UID}.slice/user@{UID}.service")
RUNTIME = Path(f"/run/user/{UID}")
SCOPE = ["systemd-run", "--user", "--scope", "--quiet"]
REPORT = """
    local sandbox = require "moonpool.sandbox"
    local hog = "head -c 200M /dev/zero | tail -c 200M >/dev/null; sleep 20"
    print(assert(sandbox.run { "sh", "-c", hog, memory = "64m", timeout = 600 }).status)
    print(require("moonpool.sandbox.launcher").cgroups)
    print(require("moonpool.app.doctor.fixes").cgroup())"""


def entering(cgroup):
    """Words that move root's process into a cgroup, and go on as the ordinary user."""
    drop = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    return ["sh", "-c", f'echo $$ >{cgroup}/cgroup.procs && exec "$@"', "sh", *drop]


@pytest.fixture(scope="module")
def manager():
    """Does what the system's systemd does for a user's."""
    MANAGER.mkdir(parents=True)
    for folder in MANAGER.parents[1], MANAGER.parent:
        (folder / "cgroup.subtree_control").write_text("+memory +pids")
    os.setxattr(MANAGER, "user.delegate", b"1")
    RUNTIME.mkdir(parents=True, mode=0o700)
    for path in RUNTIME, MANAGER, MANAGER / "cgroup.procs", MANAGER / "cgroup.subtree_control":
        os.chown(path, UID, UID)
    Path("/run/systemd/system").mkdir(parents=True)
    environment = {"XDG_RUNTIME_DIR": str(RUNTIME), "HOME": str(RUNTIME), "PATH": "/usr/bin"}
    command = [*entering(MANAGER), "/lib/systemd/systemd", "--user", "--unit=basic.target"]
    with subprocess.Popen(command, env=environment) as systemd:
        while not (RUNTIME / "systemd/private").exists():
            assert systemd.poll() is None
            time.sleep(0.1)
        yield
        systemd.kill()
    shutil.rmtree("/run/systemd")


@pytest.fixture
def report(manager, prefix, scratch):
    user = Moonpool(prefix, scratch, UID)
    user.env["XDG_RUNTIME_DIR"] = str(RUNTIME)

    def run(*words):
        wrap = [*entering(MANAGER / "init.scope"), *words]
        as_root = {"user": None, "group": None, "extra_groups": None}
        return user.script(REPORT, wrap=wrap, timeout=900, **as_root).stdout.split("\n", 2)

    return run


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["alone", "shell"])
def test_a_scope_that_is_not_delegated_gets_the_watcher(report, shell):
    assert report(*SCOPE, *shell)[:2] == ["out_of_memory", "nil"]
    # Unlike rglob, walk passes over a scope that systemd is just removing.
    assert not [folder for folder, _, _ in os.walk(MANAGER) if "moonpool-" in folder]


def test_the_doctors_command_gets_a_cgroup(report):
    [command] = re.findall(r"(systemd-run .*) \S+/moonpool \.\.\.", report(*SCOPE)[2])
    status, cgroup, _ = report(*shlex.split(command))
    assert status == "out_of_memory"
    assert re.fullmatch(rf"{MANAGER}/app\.slice/run-\w+\.scope", cgroup)

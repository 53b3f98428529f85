"""Which cgroup moonpool chooses, in trees of plain files that stand in for systemd's.

tests/qemu has the real kernel, and the real systemd.
"""

import os

import pytest

from support import shortages

ordinary = shortages.ordinary

SESSION = "/user.slice/user-1000.slice/user@1000.service"
FIND = 'print(require "moonpool.sandbox.isolation.cgroup"())'

# Only the units called "asked" have Delegate set, and only for the manager that their name says.
SYSTEMCTL = """\
#!/bin/sh
case "$* $XDG_RUNTIME_DIR" in
"--user show --property=Delegate -- asked-user.scope /run/user/1000") echo Delegate=yes ;;
"--system show --property=Delegate -- asked-system.service ") echo Delegate=yes ;;
*) echo Delegate=no ;;
esac
"""

# Covers the host's cgroups with the fixture, in a mount namespace of the test's own.
ENTER = """
mount --bind tree /sys/fs/cgroup
mount -t tmpfs none /run
[ -e no-systemd ] || mkdir -p /run/systemd/system
mount -t overlay -o lowerdir=programs:/bin/ none /bin/
mount --bind own /proc/$$/cgroup
echo $$ >>"tree$(cut -d: -f3 own)/cgroup.procs"
exec unshare --map-user=$0 "$@"
"""


def chosen(host, own, uid=1000, marked=None, shared=False):
    host.write("own", f"0::{own}\n")
    host.write("programs/systemctl", SYSTEMCTL).chmod(0o755)
    parts = own.rstrip("/").split("/")
    for depth in range(1, len(parts) + 1):
        folder, is_own = "tree" + "/".join(parts[:depth]), depth == len(parts)
        host.write(f"{folder}/cgroup.controllers", "cpu memory pids\n")
        host.write(f"{folder}/cgroup.subtree_control", "" if is_own else "memory pids\n")
        host.write(f"{folder}/cgroup.procs", "1\n" if is_own and shared else "")
    if marked:
        os.setxattr(f"{host.cwd}/tree{marked}", "user.delegate", b"1")
    wrap = ["unshare", "--map-root-user", "--mount", "sh", "-ec", ENTER, str(uid)]
    folder = host.script(FIND, wrap=wrap).stdout.strip()
    made = [path.parent for path in host.cwd.rglob("moonpool-host")]
    assert made == (
        [host.cwd / f"tree{own}"] if folder == f"/sys/fs/cgroup{own}".rstrip("/") else []
    )
    return None if folder == "nil" else folder.removeprefix("/sys/fs/cgroup") or "/"


@pytest.mark.parametrize("uid", [0, 1000])
@pytest.mark.parametrize("shared", [True, False], ids=["shared", "alone"])
@pytest.mark.parametrize(
    "own",
    [
        f"{SESSION}/app.slice/terminal.scope",
        f"{SESSION}/init.scope",
        "/system.slice/cron.service",
        "/system.slice/cron.service/below",
        "/",
    ],
)
def test_what_systemd_manages_is_left_alone(ordinary, own, shared, uid):
    marked = SESSION if own.startswith(SESSION) else None
    assert chosen(ordinary, own, uid, marked, shared) is None


@pytest.mark.parametrize("uid", [0, 1000])
def test_a_unit_that_is_marked_as_delegated_is_used(ordinary, uid):
    unit = "/system.slice/agent.service"
    assert chosen(ordinary, unit, uid, marked=unit) == unit


@pytest.mark.parametrize("uid", [0, 1000])
def test_so_is_one_that_holds_us_in_a_subgroup(ordinary, uid):
    unit = "/system.slice/agent.service"
    assert chosen(ordinary, f"{unit}/main", uid, marked=unit, shared=True) == unit


@pytest.mark.parametrize(
    "unit", [f"{SESSION}/app.slice/asked-user.scope", "/system.slice/asked-system.service"]
)
def test_without_a_mark_the_units_own_systemd_is_asked(ordinary, unit):
    assert chosen(ordinary, unit) == unit


def test_a_delegated_unit_with_other_processes_is_left_alone(ordinary):
    unit = "/system.slice/agent.service"
    assert chosen(ordinary, unit, marked=unit, shared=True) is None


@pytest.mark.parametrize("own, shared, folder", [("/", False, "/"), ("/me/shell", True, "/me")])
def test_without_systemd_ownership_decides(ordinary, own, shared, folder):
    ordinary.write("no-systemd", "")
    assert chosen(ordinary, own, shared=shared) == folder

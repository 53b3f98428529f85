"""Usage, as root: docker_like.py [DOCKER_OPTION...] -- COMMAND...

Runs a command under the restrictions that `docker run` would give it, in namespaces of its own:
the default capabilities, covered parts of /proc, and the seccomp profile's ban on namespaces and
mounts. It keeps the host's files, and has no AppArmor profile.
"""

import argparse
import ctypes
import errno
import os
import subprocess
import sys

CAPABILITIES = """chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service
    net_raw sys_chroot mknod audit_write setfcap"""
MASKED = "acpi asound kcore keys latency_stats sched_debug scsi timer_list timer_stats"
READ_ONLY = "bus fs irq sys sysrq-trigger"
NEED_SYS_ADMIN = """fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree
    sethostname setns umount2 unshare"""
ALLOW, ERRNO, MASKED_EQUAL, CLONE_NEWUSER = 0x7FFF0000, 0x50000, 7, 0x10000000


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def cover_proc() -> None:
    for name in MASKED.split() + READ_ONLY.split():
        path = f"/proc/{name}"
        if not os.path.exists(path):
            continue
        if name in READ_ONLY.split():
            source = ["--bind", path]
        else:
            source = ["-t", "tmpfs", "tmpfs"] if os.path.isdir(path) else ["--bind", "/dev/null"]
        subprocess.run(["mount", "-o", "ro", *source, path], check=True)


def load_filter(has_sys_admin: bool) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(ALLOW))

    def refuse(name: str, *tests: Comparison) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        listed = (Comparison * len(tests))(*tests)
        action = ERRNO | errno.EPERM
        assert library.seccomp_rule_add_array(rules, action, number, len(tests), listed) == 0

    refuse("pivot_root")
    if not has_sys_admin:
        refuse("clone", Comparison(0, MASKED_EQUAL, CLONE_NEWUSER, CLONE_NEWUSER))
        for name in NEED_SYS_ADMIN.split():
            refuse(name)
    assert library.seccomp_load(rules) == 0


def main() -> None:
    if os.getpid() != 1:
        enter = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        os.execvp(enter[0], [*enter, sys.executable, "-I", *sys.argv])
    parser = argparse.ArgumentParser()
    parser.add_argument("--security-opt", action="append", default=[])
    parser.add_argument("--cap-add", action="append", default=[], type=str.lower)
    parser.add_argument("--user")
    parser.add_argument("command", nargs="+")
    given = parser.parse_args()

    if "systempaths=unconfined" not in given.security_opt:
        cover_proc()
    if "seccomp=unconfined" not in given.security_opt:
        load_filter("sys_admin" in given.cap_add)
    drop = ["setpriv", ",+".join(["--bounding-set=-all", *CAPABILITIES.split(), *given.cap_add])]
    if given.user:
        user, group = given.user.split(":")
        drop += [f"--reuid={user}", f"--regid={group}", "--clear-groups"]
    os.execvp(drop[0], drop + given.command)


main()

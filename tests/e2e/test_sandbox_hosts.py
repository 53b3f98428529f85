"""Hosts that forbid user namespaces or lack runsc, and the administrator's settings."""

import json
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support.sandboxing import EVERY, under

RESTRICTED = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]


def test_landlock_takes_over_with_one_notice(any_user):
    decoy = any_user.write(any_user.home / "decoy", "secret")
    source = f"""
        local sandbox = require "moonpool.sandbox"
        for _ = 1, 3 do
          io.write(assert(sandbox.run {{ "sh", "-c", "echo ran; cat {decoy}" }}).stdout)
        end
    """
    result = any_user.script(source, wrap=RESTRICTED)
    assert result.stdout == "ran\n" * 3
    assert result.stderr.count("\n") == 1 and "Landlock" in result.stderr


@pytest.mark.parametrize(
    "flags, reason",
    [
        (["--isolation", "namespaces"], "cannot "),
        (["--network"], "cannot give internet access"),
        (["--root", "/usr"], "cannot change the root"),
        (["--mount", "/usr/share:/data"], "at another path"),
    ],
)
def test_what_a_restricted_host_cannot_do_is_refused_with_the_fix(any_user, flags, reason):
    result = any_user("exec", *flags, "echo", "ran", wrap=RESTRICTED, status=125)
    assert result.stdout == ""
    assert reason in result.stderr and "moonpool doctor" in result.stderr


def test_with_neither_namespaces_nor_landlock_nothing_runs(any_user):
    no_landlock = [
        "strace",
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "inject=landlock_create_ruleset:error=ENOSYS",
    ]
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}  # which cannot work under strace
    result = any_user(
        "exec", "echo", "ran", wrap=RESTRICTED + no_landlock, env=environment, status=125
    )
    assert result.stdout == "" and "cannot use Landlock" in result.stderr


def test_root_in_a_default_container_gets_landlock(moonpool):
    if os.geteuid() != 0:
        pytest.skip("the tests are not running as root")
    wrap = ["setpriv", "--bounding-set=-sys_admin,-sys_ptrace,-dac_read_search,-sys_resource"]
    result = moonpool("exec", "sh", "-c", "id -u; id -un", wrap=wrap)
    assert result.stdout == "65529\nsandbox\n" and "Landlock" in result.stderr
    moonpool("exec", "--workspace", ".", "touch", "made", wrap=wrap)
    assert (moonpool.cwd / "made").exists()


def test_a_masked_proc_is_never_replaced_by_the_hosts(any_user):
    wrap = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", "/dev/null", "/proc/loadavg"]
    result = any_user("exec", "cat", "/proc/1/cmdline", wrap=wrap, status=1)
    assert "Permission denied" in result.stderr and "Landlock" in result.stderr


@under(*EVERY)
def test_no_user_namespace_can_be_nested(jail):
    assert jail.sh("unshare --user true")["exit_code"] == 1


def test_gvisor_is_another_kernel_and_an_error_where_missing(any_user):
    assert "gVisor" in any_user("exec", "--isolation", "gvisor", "dmesg").stdout
    result = any_user("exec", "--isolation", "gvisor", "true", env={"PATH": "/nowhere"}, status=125)
    assert "needs runsc" in result.stderr


@under("namespaces", "gvisor")
def test_the_proxy_is_reached_and_announced(jail):
    jail.host.write("page", "hello")

    def handler(*words):
        return SimpleHTTPRequestHandler(*words, directory=jail.host.cwd)

    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        words = ["--isolation", jail.isolation, "--allow", address, "curl", "-s", f"{address}/page"]
        result = jail.host("exec", *words)
        server.shutdown()
    assert result.stdout == "hello"
    assert f"internet is on: sandboxed code can send what it reads to {address}" in result.stderr


def with_settings(host, content):
    """Options that run the binary where /etc holds only these settings, in its own namespace."""
    etc = host.write(host.root / "etc/moonpool/settings.conf", content).parents[1]
    user, uid = ["--map-root-user"] if os.geteuid() else [], host.uid
    drop = [] if uid is None else ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    mount = ["sh", "-c", f'mount --bind {etc} /etc && exec "$@"', "-"]
    return {
        "wrap": ["unshare", "--mount", *user, *mount, *drop],
        "user": None,
        "group": None,
        "extra_groups": None,
    }


def test_settings_lower_limits_and_never_raise_them(any_user):
    options = with_settings(any_user, "timeout = 1\ndisk = 2m # each\nmax_output = 100\n")
    code = "ulimit -f; seq 1000; sleep 20"
    words = ["exec", "--json", "--timeout", "30", "--disk", "1g", "bash", "-c", code]
    result = json.loads(any_user(*words, status=124, **options).stdout)
    assert result["stdout"].startswith("2048\n") and len(result["stdout"]) <= 100
    assert any_user("exec", "--disk", "1m", "bash", "-c", "ulimit -f", **options).stdout == "1024\n"


def test_settings_forbid_internet(any_user):
    result = any_user(
        "exec", "--network", "true", status=2, **with_settings(any_user, "network = false")
    )
    assert "forbidden by the administrator, in /etc/moonpool/settings.conf" in result.stderr


def test_broken_settings_stop_every_sandbox(any_user):
    result = any_user(
        "exec", "echo", "ran", status=None, **with_settings(any_user, "\nnetwrok = false")
    )
    assert result.returncode != 0 and result.stdout == ""
    assert "settings.conf:2: unknown setting 'netwrok'" in result.stderr


@pytest.mark.parametrize(
    "variable, content, disabled",
    [
        (None, "", "false"),
        ("0", "", "false"),
        ("1", "", "true"),
        ("please", "", "true"),
        ("0", "disable_unsafe_tools = true", "true"),
        ("1", "disable_unsafe_tools = false", "true"),
    ],
)
def test_either_switch_disables_unsafe_tools(any_user, variable, content, disabled):
    source = 'print(require("moonpool.io.admin").unsafe_tools_disabled())'
    environment = {"MOONPOOL_DISABLE_UNSAFE_TOOLS": variable}
    assert (
        any_user.script(source, env=environment, **with_settings(any_user, content)).stdout
        == disabled + "\n"
    )


@under("landlock")
def test_multiprocessing_works_without_the_hosts_dev_shm(jail):
    code = "import multiprocessing as m; print(m.get_context('fork').Pool(2).map(abs, [-1, 2]))"
    assert jail.python(code)["stdout"] == "[1, 2]\n"


def test_settings_forbid_internet_in_a_hosted_shell_too(any_user):
    path = any_user.write(
        "a.lua", 'require("moonpool").tools.hosted_shell { network = { "a.test" } }'
    )
    any_user("script", path, **with_settings(any_user, "network = true"))
    result = any_user("script", path, status=1, **with_settings(any_user, "network = false"))
    assert "hosted_shell: internet access is forbidden by the administrator" in result.stderr

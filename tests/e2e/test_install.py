"""What `cmake --install` gives: hardened programs, a man page and completions."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from conftest import Moonpool

pytestmark = pytest.mark.unsanitized


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    assert not result.stderr
    return result.stdout


@pytest.fixture
def commands(moonpool):
    """Each command's long flags, as --help gives them."""
    names = re.findall(r"^  ([a-z]+) ", moonpool("--help").stdout, re.M)
    assert "script" in names
    helps = {name: moonpool(name, "--help").stdout.split("\nOptions:\n")[1] for name in names}
    return {name: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", helps[name], re.M)) for name in names}


@pytest.mark.parametrize("program", ["bin/moonpool", "libexec/moonpool/moonpool-sandbox"])
def test_programs_are_hardened(prefix, program):
    elf = output("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", prefix / program)
    for sign in ["GNU_RELRO", "BIND_NOW", r"FLAGS_1.* PIE", r"GNU_STACK.* RW ", "__stack_chk_fail"]:
        assert re.search(sign, elf), sign
    assert re.search(r"__\w+_chk@", elf), "not fortified"
    assert not re.search("RPATH|RUNPATH", elf)


def test_a_command_loads_only_the_libraries_that_it_uses(moonpool):
    script = """
        local function maps() return io.open("/proc/self/maps"):read "a" end
        print(maps():match "libcurl" or maps():match "libedit")
        require "moonpool.http"
        print(maps():match "libcurl", maps():match "libedit")"""
    assert moonpool.script(script).stdout == "nil\nlibcurl\tnil\n"


def test_a_missing_module_is_named(prefix, scratch):
    copy = Moonpool(shutil.copytree(prefix, scratch / "prefix"), scratch)
    (scratch / "prefix/libexec/moonpool/modules/http.so").unlink()
    problem = copy.script('require "moonpool.http"', status=1).stderr
    assert "modules/http.so" in problem and "install it again" in problem


def test_modules_still_load_after_an_upgrade(prefix, scratch):
    copy = Moonpool(shutil.copytree(prefix, scratch / "prefix"), scratch)
    # What /proc/self/exe will then name. A sandbox could have made it.
    (scratch / "prefix/bin/moonpool (deleted)").symlink_to(copy.write("decoy/bin/moonpool", ""))
    script = 'os.remove(arg[1]) print((require("moonpool.sys.regex").matches("a", "a")))'
    assert copy.script(script, copy.binary).stdout == "true\n"


def test_a_users_c_module_can_use_lua_and_cjson(moonpool):
    source = """
        #include <cjson/cJSON.h>
        #include <lua.h>
        #include <stdlib.h>
        int luaopen_own(lua_State *L) {
            char *text = cJSON_PrintUnformatted(cJSON_CreateObject());
            lua_pushstring(L, text);
            free(text);
            return 1;
        }"""
    flags = output("pkg-config", "--cflags", "lua5.4").split()
    module = moonpool.cwd / "own.so"
    output(
        "cc", "-shared", "-fPIC", *flags, moonpool.write("own.c", source), "-o", module, "-lcjson"
    )
    script = 'require("moonpool.json").decode "[1]" print(package.loadlib(arg[1], "luaopen_own")())'
    assert moonpool.script(script, module).stdout == "{}\n"


def test_modules_are_hardened(prefix):
    modules = list(prefix.glob("libexec/moonpool/modules/*.so"))
    assert modules
    for module in modules:
        elf = output("readelf", "--wide", "--segments", "--dynamic", module)
        assert all(re.search(sign, elf) for sign in ["GNU_RELRO", "BIND_NOW", r"GNU_STACK.* RW "])
        assert not re.search("RPATH|RUNPATH", elf)


def test_the_man_page_has_every_command_and_flag(prefix, commands):
    source = output("gzip", "-dc", prefix / "share/man/man1/moonpool.1.gz")
    page = output("groff", "-man", "-ww", "-Tutf8", "-P-cbou", input=source)
    sections = dict(re.findall(r"^   moonpool (\w+)(.*?)(?=^ {0,3}\S)", page, re.M | re.S))
    assert sections.keys() == commands.keys()
    for name, flags in commands.items():
        assert flags - {"--help"} <= set(re.findall(r"--[\w-]+", sections[name]))


def test_bash_offers_every_command_and_flag(moonpool, prefix, commands):
    def offers(*words):
        script = """. "$0"; COMP_WORDS=(moonpool "$@") COMP_CWORD=$#
            _moonpool moonpool "${!#}"; printf '%s\\n' "${COMPREPLY[@]}" """
        completion = prefix / "share/bash-completion/completions/moonpool"
        return set(output("bash", "-c", script, completion, *words, env=moonpool.env).split())

    assert offers("") == {*commands, "--help", "--version"}
    for name, flags in commands.items():
        assert offers(name, "--") == flags


@pytest.fixture(params=["bash", "zsh"])
def complete(request, moonpool, prefix):
    """Types a line and Tab into a real shell, and gives the words that the command then gets."""
    command, setup = {
        "bash": (["bash", "--norc"], f". {prefix}/share/bash-completion/completions/moonpool"),
        "zsh": (
            ["zsh", "-f"],
            f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -uD",
        ),
    }[request.param]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = moonpool.env | {"TERM": "dumb", "PS1": "ready>"}
    shell = subprocess.Popen(["setsid", "--ctty", *command], cwd=moonpool.cwd, env=env, **streams)

    def enter(line):
        # Keys that arrive before the prompt would be read as a plain line.
        os.write(ours, line.encode())
        return read_until(r"got<(.*)>(?s:.*)ready>")[1]

    def read_until(pattern):
        screen = ""
        while not (found := re.search(pattern, screen)):
            assert select.select([ours], [], [], 60)[0], screen
            screen += os.read(ours, 4096).decode()
        return found

    try:
        read_until("ready>")
        enter(setup + '; moonpool() { printf "%s<%s>\\n" got "$*"; }; moonpool\n')
        yield lambda line: enter(f"moonpool {line}\t\n")
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_tab_completes(moonpool, complete):
    moonpool.write(moonpool.home / ".config/moonpool/agents/zebra.lua", "")
    for name in ["two words.lua", "two words.md", "yard/file", "yarn.jsonl"]:
        moonpool.write(name, "")
    for typed, completed in [
        ("scr", "script"),
        ("run mat", "run math"),
        ("run --json zeb", "run --json zebra"),
        ("run --model mat tw", "run --model mat two words.lua"),
        ("run math --max-tu", "run math --max-turns"),
        ("run math --workspace ya", "run math --workspace yard"),
        ("run math --replay yarn", "run math --replay yarn.jsonl"),
        ("run math --replay=yarn", "run math --replay=yarn.jsonl"),
    ]:
        assert complete(typed).rstrip("/=") == completed

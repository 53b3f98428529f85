"""Runs the examples on a page of the manual.

A page's blocks run in order in one folder, by the words after the fence:

    lua              a program for `moonpool script`, which must succeed
    console          `$ command` lines, each followed by exactly what it prints
    ... file=NAME    written to NAME first
    ... scripted     run (as sh, if not lua) with a scripted model that answers everything
"""

import re
import subprocess
from pathlib import Path
from typing import Any

_BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages(source: Path) -> list[Path]:
    return [source / "README.md", *sorted(source.glob("docs/*.md"))]


def _shell(moonpool: Any, command: str, environment: dict[str, str]) -> Any:
    environment = environment | {"PATH": f"{moonpool.binary.parent}:{environment['PATH']}"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    words = ["bash", "-ec", command]
    return subprocess.run(words, cwd=moonpool.cwd, env=environment, encoding="utf-8", **streams)


def run_examples(moonpool: Any, server: Any, page: Path) -> None:
    server.default = "A scripted answer."
    plain = dict(moonpool.env)
    with_model = moonpool.use(server).env
    for language, marks, body in _BLOCK.findall(page.read_text()):
        environment = with_model if "scripted" in marks else plain
        name = re.search(r"file=(\S+)", marks)
        if name or language == "lua":
            path = moonpool.write(name[1] if name else "example.lua", body.encode())
        if language == "lua" or "scripted" in marks:
            command = f"moonpool script {path}" if language == "lua" else body
            done = _shell(moonpool, command, environment)
            assert done.returncode == 0, body + done.stdout
        elif language == "console":
            for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                printed = _shell(moonpool, command, environment).stdout
                assert printed == output, f"{command}\nprinted:\n{printed}\nand not:\n{output}"

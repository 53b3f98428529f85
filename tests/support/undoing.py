"""A project folder, and an agent whose scripted model runs shell commands in it."""

import json
from pathlib import Path
from typing import Any

from support.steps import call

AGENT = """
    local mp = require "moonpool"
    local tools = mp.tools
    return mp.agent { name = "worker", %s }
"""
FILES = {"a.txt": "a\n", "docs/b.txt": "b\n"}


def sh(command: str) -> Any:
    return call("run_shell", command=command)


class Project:
    def __init__(self, moonpool: Any, server: Any) -> None:
        self.moonpool, self.server, self.folder = moonpool.use(server), server, moonpool.cwd
        for name, content in FILES.items():
            moonpool.write(name, content)
        self.define("tools = { tools.run_shell() }")

    def define(self, fields: str) -> None:
        self.agent = self.moonpool.write(self.moonpool.root / "agents/worker.lua", AGENT % fields)

    def run(
        self, *steps: Any, flags: tuple[Any, ...] = ("--workspace", "."), **options: Any
    ) -> Any:
        """Sends one message, to which the model replies with `steps` and then an answer."""
        self.server.script(*steps, "Done.")
        return self.moonpool("run", self.agent, options.pop("text", "Go"), *flags, **options)

    def go_on(self, *steps: Any, **options: Any) -> Any:
        return self.run(*steps, flags=("--workspace", ".", "--continue"), **options)

    def chat(
        self, *lines: str, flags: tuple[str, ...] = ("--workspace", "."), **options: Any
    ) -> Any:
        return self.moonpool("chat", self.agent, *flags, input="\n".join(lines) + "\n", **options)

    def files(self) -> dict[str, str]:
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_text() for path in found}

    def journal(self) -> Path:
        (path,) = self.moonpool.home.glob(".local/state/moonpool/journals/worker/*")
        return Path(path)

    def events(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.journal().read_text().splitlines()[1:]]

"""A project folder in which a scripted model runs commands, for the tests of undo's promises."""

from typing import Any

from support.steps import call
from support.trees import GIT, READ, Commands, Picture, bash, picture

AGENT = """
local mp = require "moonpool"
return mp.agent {{ tools = {{ mp.tools.shell {{ isolation = "{}", timeout = 120 }} }} }}
"""
REPOSITORY = (
    "git init -q --template=; echo build > .gitignore; git add .gitignore; git commit -qm first"
)
# Fixed dates, so that a commit is the same wherever it is made.
DATES = "export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'\n"
COMMIT = f"{DATES}echo more >> log; {GIT} add log; {GIT} commit -qm agent\n"


class Project:
    """The host's current folder, and one conversation about it."""

    def __init__(self, host: Any, server: Any, isolation: str = "namespaces") -> None:
        self.host, self.server = host.use(server), server
        self.agent = host.write(host.root / "agent/agent.lua", AGENT.format(isolation))
        self.journal = host.home / "journal.jsonl"
        self.options: dict[str, Any] = {"errors": "replace"}

    def fill(self, commands: Commands) -> Picture:
        """Undo does not cover what its user can't read when a run begins, so all is readable."""
        rights, commands.rights = commands.rights, commands.rights | READ
        bash(self.host, f"{DATES}{REPOSITORY}\n{commands.tree()}")
        commands.rights = rights
        return self.picture()

    def picture(self) -> Picture:
        return picture(self.host.cwd)

    def send(self, *scripts: str, draft: bool = False, **options: Any) -> Any:
        """One message, in which the model runs each script in turn."""
        replies = iter([call("shell", command=script) for script in scripts])
        self.server.default = lambda _: next(replies, "Done.")
        words = ["--journal", self.journal, "--workspace", ".", *(["--draft"] if draft else [])]
        return self.host("run", self.agent, "Go.", *words, **(self.options | options))

    def do(self, command: str, **options: Any) -> Any:
        """Runs `moonpool undo`, or another such command, on the conversation."""
        result = self.host(command, self.journal, **(self.options | options))
        print(command, result.stderr)
        return result

"""Runs pytest as the JSON on standard input asks.

All of pytest's output goes to stdout. Stderr gets the counts after each test, so they are known
however the run ends.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from typing import Any

try:
    import pytest  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    sys.exit("missing")


class Tally:
    """A pytest plugin."""

    def __init__(self) -> None:
        self.counts = {"passed": 0, "failed": 0}
        self.channel = os.dup(2)
        os.dup2(1, 2)
        self.tell()

    def tell(self) -> None:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.counts.items())
        os.write(self.channel, f"{counts}\n".encode())

    def add(self, outcome: str) -> None:
        self.counts[outcome] = self.counts.get(outcome, 0) + 1
        self.tell()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.add("errors" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed and type(report).__name__.lower() == "subtestreport":
            return  # Its test has a report of its own.
        if hasattr(report, "wasxfail"):
            self.add("xpassed" if report.passed else "xfailed")
        elif report.when == "call":
            self.add(report.outcome)
        else:
            self.pytest_collectreport(report)


class Blocked(Exception):
    """The project or the caller has turned off these plugins of pytest's."""


class Defaults:
    """A pytest plugin, with our options by the plugin that takes them.

    Without that plugin an option is an error. Only pytest can tell which are off, as `-p no:NAME`
    may be in any of its files, so it is stopped once it has read those, and started again.
    """

    def __init__(self, options: dict[str, list[str]]) -> None:
        self.options = options

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[misc, untyped-decorator, unused-ignore]
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        blocked = list(filter(early_config.pluginmanager.is_blocked, self.options))
        if blocked:
            raise Blocked(*blocked)
        yield


def run(words: list[str], options: dict[str, list[str]], tally: Tally) -> int:
    defaults = [word for each in options.values() for word in each]
    try:
        return int(pytest.main([*defaults, *words], plugins=[tally, Defaults(options)]))
    except Blocked as blocked:
        options = {name: each for name, each in options.items() if name not in blocked.args}
    return run(words, options, tally)


def main() -> int:
    request = json.load(sys.stdin)
    try:
        words = shlex.split(request["args"])
    except ValueError as error:
        sys.exit(f"args cannot be split into words: {error}")
    path = request["test_path"]
    if path:
        words.insert(0, "./" + path if path.startswith(("-", "@")) else path)
    terminal = ["--tb=short", "--color=no"]
    if not any(word.startswith(("-v", "--verbos", "-q")) for word in words):
        terminal.append("-q")
    cache = os.path.join(os.environ["TMPDIR"], "pytest-cache")
    options = {"terminal": terminal, "cacheprovider": ["-o", f"cache_dir={cache}"]}
    sys.path.insert(0, os.getcwd())
    return run(words, options, Tally())


sys.exit(main())

"""Lets the model's code call the tools that the agent's author has listed, as `tools.NAME(...)`.

A call is one line to the host, and its answer one line back; calls.lua is the other side. Nothing
here is a protection, as the code can change all of it.
"""

import _thread
import builtins
import json
import os
import sys

TYPE_CHECKING = False  # Importing `typing` takes longer than most programs.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

MAX_CALL = 1 << 20  # Bytes, as in calls.lua.


class ToolError(Exception):
    """The tool failed, or the call was refused."""


class TooManyCalls(BaseException):
    """Not an Exception, or a loop that skips failed calls would go on to a wrong result."""


def plain(value: "Any") -> "Any":
    """A NumPy value, which is what a table's cells are, as one that JSON has."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a tool takes only JSON values, not a {type(value).__name__}")
    return value.tolist()


class Channel:
    """Calls are allowed inside its `with`, and threads take turns."""

    def __init__(self, answers: "BinaryIO", calls: int) -> None:
        self.answers, self.calls = answers, os.fdopen(calls, "wb", closefd=False)
        self.lock = _thread.allocate_lock()
        self.pid = os.getpid()
        self.number = 0
        self.is_open = False
        self.exhausted = ""

    def __enter__(self) -> None:
        self.is_open, self.exhausted = True, ""

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        with self.lock:  # A thread that still waits for an answer would take the next cell.
            pass

    def ask(self, call: bytes) -> "dict[str, Any]":
        self.number += 1
        self.calls.write(b"call %d %s\n" % (self.number, call))
        self.calls.flush()
        label = b"answer %d " % self.number
        for line in self.answers:
            if line.startswith(label):  # Any other is for a call that a signal cut short.
                return dict(json.loads(line[len(label) :]))
        raise ToolError("the tools can no longer be reached")

    def call(self, name: str, arguments: "dict[str, Any]") -> "Any":
        fields = {"name": name, "arguments": arguments}
        call = json.dumps(fields, ensure_ascii=False, allow_nan=False, default=plain).encode()
        if len(call) > MAX_CALL:
            raise ToolError(f"the arguments of {name} are larger than the limit of 1 MB")
        if os.getpid() != self.pid:
            raise ToolError("tools cannot be called from another process")
        with self.lock:
            if not self.is_open:
                raise ToolError("tools cannot be called once the cell has ended")
            answer = {"exhausted": self.exhausted} if self.exhausted else self.ask(call)
            self.exhausted = answer.get("exhausted", "")
        if self.exhausted:
            raise TooManyCalls(self.exhausted)
        if "error" in answer:
            raise ToolError(answer["error"])
        return answer["value"]


def install(answers: "BinaryIO", calls: int) -> Channel:
    """Makes `tools`, which works with or without an import."""
    channel = Channel(answers, calls)

    def find(name: str) -> "Callable[..., Any]":
        if name.startswith("__"):
            raise AttributeError(name)

        def tool(*unnamed: "Any", **arguments: "Any") -> "Any":
            if unnamed:
                raise TypeError(f"tools.{name} takes only keyword arguments")
            return channel.call(name, arguments)

        return tool

    module = sys.modules["tools"] = type(sys)("tools")
    vars(module).update(__getattr__=find, ToolError=ToolError)
    vars(builtins).update(tools=module, ToolError=ToolError)
    ToolError.__module__ = TooManyCalls.__module__ = "builtins"  # For a traceback's last line.
    return channel

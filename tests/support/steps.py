"""What the scripted model server can be told to do. See `support.model_server`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = Any


@dataclass
class Call:
    """A tool call. `arguments` is an object, or text to send as it is, such as broken JSON."""

    name: str
    arguments: Json = field(default_factory=dict)
    id: str | None = None

    @property
    def raw(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def call(tool: str, /, **arguments: Json) -> Call:
    return Call(tool, arguments)


@dataclass
class Reply:
    """One answer of the model, in whichever protocol it was asked."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    refusal: str = ""
    length: bool = False  # stopped at the token limit
    ending: str | None = None  # the reason that it gives for its end, if not the usual one
    items: Sequence[Json] = ()  # Responses only: output items, such as `shell_call`, sent first
    input_tokens: int = 10
    output_tokens: int = 5
    cached_tokens: int = 0
    delay: float = 0  # before the first byte
    pace: float = 0  # between events
    whole: bool = False  # one JSON body, although a stream was asked for


@dataclass
class Raw:
    """An HTTP response, byte for byte. A list is sent as one piece per element."""

    body: bytes | Sequence[bytes]
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict[str, str] = field(default_factory=dict)
    pace: float = 0.0002  # between pieces, so that they arrive apart


def json_response(value: Json, status: int = 200, headers: dict[str, str] | None = None) -> Raw:
    return Raw(json.dumps(value).encode(), status, "application/json", headers or {})


@dataclass
class Error:
    """An HTTP error with the provider's usual body."""

    status: int
    message: str = "scripted error"
    code: str = "server_error"
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Broken:
    """A stream that goes wrong after `after` events (by default half, and never after the last).

    `how` is "cut" (the connection drops), "end" (the body ends cleanly), "overloaded" (an error
    event), "stall" (silence) or "ping" (keep-alive bytes and nothing else).
    """

    how: str
    reply: "Reply | str | Call" = "This reply never arrives whole."
    after: int | None = None


@dataclass
class Hangup:
    """The connection closes before any response."""


def rate_limit(seconds: float = 0.01) -> Error:
    return Error(429, "Rate limit reached", "rate_limit_exceeded", {"retry-after": str(seconds)})


def overflow() -> Error:
    return Error(400, "prompt is too long: 9000 tokens > 8000 maximum", "context_length_exceeded")


Step = str | Call | list[Call] | Reply | Raw | Error | Broken | Hangup | Callable[[Any], Any]


def as_reply(step: str | Call | list[Call] | Reply) -> Reply:
    if isinstance(step, Reply):
        return step
    if isinstance(step, str):
        return Reply(step)
    return Reply(calls=step if isinstance(step, list) else [step])

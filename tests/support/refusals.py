"""Requests that are well formed, but that a particular model turns down, in its provider's words.

Every Claude model here binds its thinking, as the newest do. The other rules go by the model's
name, so that `anthropic/claude-opus-5-5` or `compat/mistral-small` behaves like the real one.
"""

import hashlib
import json
import re
from collections.abc import Iterator

from support.request import Request
from support.steps import Error, Json

STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _prefixes(request: Request) -> Iterator[tuple[Json, str]]:
    """Each block of the messages with a digest of all before it, and then the digest of all."""
    digest = hashlib.sha256(json.dumps([request.prompt, request.body.get("tools")]).encode())
    for message in request.body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            yield block, digest.hexdigest()[:16]
            digest.update(json.dumps([message["role"], block], sort_keys=True).encode())
    yield {}, digest.hexdigest()[:16]


def bind(body: Json, request: Request) -> None:
    """Makes the thinking in a reply good only after this request's prompt, tools and messages."""
    for block in body["content"] if request.protocol == "anthropic" else []:
        if block["type"] == "thinking":
            *_, (_, whole) = _prefixes(request)
            block["signature"] += f".{whole}"


def _anthropic(request: Request, model: str) -> Iterator[str]:
    for block, prefix in _prefixes(request):
        signature = block.get("signature", "")
        if signature.startswith("scripted-") and signature.partition(".")[2] not in ("", prefix):
            yield STALE
    thinking = request.body.get("thinking", {}).get("type")
    if "opus-5-5" in model and thinking in ("disabled", "between_tools"):
        yield f'"thinking.type.{thinking}" is not supported for this model.'
    if "sonnet-5-5" in model and thinking == "disabled":
        yield '"thinking.type.disabled" is not supported for this model. Use "between_tools".'
    is_forced = request.body.get("tool_choice", {}).get("type") in ("any", "tool")
    if is_forced and re.search("(opus|sonnet)-5-5", model):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'


def _chat(request: Request, model: str) -> Iterator[str]:
    body = request.body
    callers = [message for message in body["messages"] if message.get("tool_calls")]
    if "deepseek" in model and body.get("thinking") != {"type": "disabled"}:
        if body.get("tool_choice", "auto") not in ("auto", "none"):
            yield "Thinking mode does not support this tool_choice"
        if any("reasoning_content" not in message for message in callers):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    if "mistral" in model:
        if "stream_options" in body:
            yield "Extra inputs are not permitted: stream_options"
        for item in request.items:
            if item.role == "call" and not re.fullmatch("[a-zA-Z0-9]{9}", item.id):
                yield f"Tool call id was {item.id} but must be a-z, A-Z, 0-9, with a length of 9."
    if "gemini" in model and any("extra_content" not in m["tool_calls"][0] for m in callers):
        yield "Function call is missing a thought_signature in functionCall parts."
    if "gemma" in model and request.prompt:
        yield "System role not supported"
    if "gpt-5" in model and "max_tokens" in body:
        yield "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."


def _responses(request: Request, model: str) -> Iterator[str]:
    roles = [item.role for item in request.items]
    if "gemma" in model and ("user", "user") in zip(roles, roles[1:], strict=False):
        yield "Conversation roles must alternate user/assistant/user/assistant/..."


def find(request: Request) -> Error | None:
    rules = {"anthropic": _anthropic, "chat": _chat, "responses": _responses}[request.protocol]
    message = next(rules(request, request.body["model"]), None)
    return Error(400, message, "invalid_request_error") if message else None

"""The rules by which real providers reject a request."""

import json
import re
from collections.abc import Collection, Iterator

from support import sdk_types, wire
from support.request import Request
from support.steps import Json

# Other Chat Completions servers send these and want them back; OpenAI's types don't have them.
_CHAT_EXTENSIONS = {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}


def _pairing(request: Request) -> Iterator[str]:
    waiting: set[str] = set()
    seen: set[str] = set()
    previous = ""
    for item in request.items:
        if waiting and item.role != "result" and (item.role == "user" or previous == "result"):
            break
        if item.role == "call":
            if not item.id or len(item.id) > 64 or item.id in seen:
                yield f"call id {item.id!r} is empty, too long or repeated"
            seen.add(item.id)
            waiting.add(item.id)
        elif item.role == "result":
            if item.id not in waiting:
                yield f"result {item.id!r} answers no call"
            waiting.discard(item.id)
        previous = item.role
    if waiting:
        yield f"calls {sorted(waiting)} have no result"


def _schema(schema: Json, where: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        yield f"{where} must be an object, not {schema!r}"
        return
    for key, kind in (("properties", dict), ("required", list), ("enum", list)):
        if not isinstance(schema.get(key, kind()), kind):
            yield f"{where}.{key} must be a {kind.__name__}, not {schema[key]!r}"
            return
    for name, member in schema.get("properties", {}).items():
        if not isinstance(member, bool):
            yield from _schema(member, f"{where}.{name}")
    if not isinstance(schema.get("items", True), bool):
        yield from _schema(schema["items"], f"{where}.items")


def _tools(request: Request) -> Iterator[str]:
    names = request.tools
    for name in names + [item.name for item in request.items if item.role == "call"]:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            yield f"invalid tool name {name!r}"
    if len(set(names)) < len(names):
        yield f"tool names are not unique: {names}"
    if not names and "tool_choice" in request.body:
        yield "tool_choice is only allowed with tools"
    for name, tool in zip(names, request.body.get("tools") or [], strict=True):
        for key in {"parameters", "input_schema"} & set(tool.get("function", tool)):
            yield from _schema(tool.get("function", tool)[key], f"the schema of {name}")


def _signed(protocol: str, reasoning: str, signature: str) -> bool:
    """Signatures from recordings can't be verified, so any that is not ours passes."""
    if signature.startswith("scripted-"):
        return signature.partition(".")[0] == wire.signature(protocol, reasoning)
    return bool(signature)


def _responses(body: Json) -> Iterator[str]:
    items = body["input"] if isinstance(body["input"], list) else []
    reasoned = False
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        if item.get("type") == "reasoning":
            summary = "".join(part["text"] for part in item["summary"])
            if not _signed("responses", summary, item.get("encrypted_content") or ""):
                yield "a reasoning item lacks its encrypted content"
            if following.get("role") == "user":
                yield "a reasoning item was provided without its required following item"
        if item.get("type") == "function_call" and item.get("id") and not reasoned:
            yield "a function_call item was provided without its required reasoning item"
        reasoned = item.get("type") == "reasoning" or (reasoned and item.get("role") != "user")
        if "created_by" in item:
            yield "unknown parameter: created_by"


def _alternation(messages: list[Json]) -> Iterator[str]:
    """As strict chat templates demand. Calls and their results are part of the assistant's turn."""
    expected = {"system", "user"}
    for message in messages:
        role = message["role"]
        if role not in expected:
            yield f"conversation roles must alternate: got {role} for {sorted(expected)}"
            return
        expected = {
            "system": {"user"},
            "user": {"assistant"},
            "assistant": {"tool"} if message.get("tool_calls") else {"user"},
            "tool": {"tool", "assistant"},
        }[role]


def _chat(body: Json) -> Iterator[str]:
    yield from _alternation(body["messages"])
    if body.get("tools") == []:
        yield "tools must not be empty"
    for message in body["messages"]:
        if message.get("tool_calls") == []:
            yield "tool_calls must not be empty"
        if message["role"] == "assistant" and not (
            message.get("content") or "tool_calls" in message
        ):
            yield "an assistant message needs content or tool_calls"
        for call in message.get("tool_calls") or []:
            # Servers that render a chat template, such as llama.cpp and vLLM, parse these.
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield "a call's arguments must be an object"


def _anthropic(body: Json) -> Iterator[str]:
    messages = body["messages"]
    if messages[0]["role"] != "user":
        yield "the first message must be the user's"
    if json.dumps(body).count('"cache_control": {') > 4:
        yield "at most 4 blocks may have cache_control"
    for previous, message in zip([{}, *messages], messages, strict=False):
        if not message["content"]:
            yield "a message has no content"
        for block in message["content"] if isinstance(message["content"], list) else []:
            kind = block["type"]
            if kind == "text" and not block["text"].strip():
                yield "text blocks must not be blank"
            if kind == "tool_use" and not re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]):
                yield f"invalid tool_use id {block['id']!r}"
            if kind == "tool_use" and not isinstance(block["input"], dict):
                yield "tool_use.input must be an object"
            if kind == "tool_result" and previous.get("role") != "assistant":
                yield "all results must be in the one message after their calls"
            if kind == "tool_result" and block.get("is_error") and not block.get("content"):
                yield "an error result must not be empty"
            if kind == "thinking" and not _signed("anthropic", block[kind], block["signature"]):
                yield "invalid signature in a thinking block"


def _without(value: Json, keys: Collection[str]) -> Json:
    return {key: member for key, member in value.items() if key not in keys}


def _standard_part(request: Request, extra_fields: Collection[str]) -> Json:
    body = _without(request.body, extra_fields)
    if request.headers.get("anthropic-version") == "2023-06-01":
        body.pop("temperature", None)  # in this version of the API, but not in the SDK's own
    if request.protocol == "chat":
        body.pop("thinking", None)  # DeepSeek's
        body["messages"] = [_without(message, _CHAT_EXTENSIONS) for message in body["messages"]]
        for message in body["messages"]:
            if isinstance(message.get("content"), list):  # Mistral's thinking
                message["content"] = [p for p in message["content"] if p["type"] != "thinking"]
            if "tool_calls" in message:
                message["tool_calls"] = [
                    _without(c, _CHAT_EXTENSIONS) for c in message["tool_calls"]
                ]
    return body


def violations(request: Request, extra_fields: Collection[str] = ()) -> list[str]:
    rules = {"responses": _responses, "chat": _chat, "anthropic": _anthropic}[request.protocol]
    try:
        found = [*_pairing(request), *_tools(request), *rules(request.body)]
        found += sdk_types.violations(request.protocol, _standard_part(request, extra_fields))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return [f"malformed request: {error!r}"]
    if request.protocol == "anthropic" and "anthropic-version" not in request.headers:
        found.append("the anthropic-version header is required")
    return found

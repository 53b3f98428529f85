"""Small files to attach, and the ones that a request to a model holds."""

import base64
import io
from collections.abc import Iterator
from typing import Any

from PIL import Image

from support.request import Request
from support.steps import Json


def picture(kind: str = "PNG", colour: Any = "red", size: Any = (6, 4), **options: Any) -> bytes:
    """An image or a PDF, as Pillow writes it."""
    saved = io.BytesIO()
    Image.new(options.pop("mode", "RGB"), size, colour).save(saved, kind, **options)
    return saved.getvalue()


def _files(value: Json) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, dict) and value.get("type") == "base64":
        yield value["media_type"], base64.b64decode(value["data"], validate=True)
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _files(member)
    elif isinstance(value, str) and value.startswith("data:"):
        media_type, _, data = value.removeprefix("data:").partition(";base64,")
        yield media_type, base64.b64decode(data, validate=True)


def typed_files(request: Request) -> list[tuple[str, bytes]]:
    """Each file's media type and content, in the conversation's order."""
    return list(_files(request.body))


def files(request: Request) -> list[bytes]:
    return [data for _, data in typed_files(request)]

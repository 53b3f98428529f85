"""The pytest plugin that provides the scripted model server."""

from collections.abc import Iterator

import pytest

from support import sdk_types
from support.model_server import ModelServer


@pytest.fixture
def server() -> Iterator[ModelServer]:
    """A running `ModelServer`. The test fails if it had to reject a request."""
    sdk_types.load()  # slow the first time, which must not look like a stalled model
    with ModelServer() as running:
        yield running
    assert not running.violations, f"the model server rejected a request: {running.violations[0]}"

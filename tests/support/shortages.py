"""For tests that run moonpool short of something."""

import os
from pathlib import Path
from typing import Any

import pytest

# The limits in /proc/sys/user are then that namespace's own, and the test's to set.
IN_OWN_USER_NAMESPACE = ["unshare", "--map-root-user"]


@pytest.fixture
def ordinary(moonpool: Any) -> Any:
    """The binary, run by an ordinary user even where the tests are root's."""
    if os.geteuid() == 0:
        moonpool.uid = 47001
        moonpool.own(Path(moonpool.root))
    return moonpool

"""These tests change cgroups, so they run only in the guest of tests/qemu/run."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from e2e.conftest import any_user, moonpool, prefix, scratch  # noqa: F401

if "MOONPOOL_GUEST" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
elif tuple(map(int, os.uname().release.split(".")[:2])) < (5, 14):
    collect_ignore = ["test_cgroup.py", "test_systemd.py"]
else:
    collect_ignore = ["test_too_old.py"]

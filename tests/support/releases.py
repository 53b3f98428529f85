"""Builds a released commit from this repository's history, once, in build/releases."""

import fcntl
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
COMMITS = ("ca0affb",)


@dataclass
class Release:
    source: Path
    build: Path


def build(commit: str) -> Release:
    git = ["git", "-c", f"safe.directory={SOURCE}", "-C", SOURCE]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode != 0:
        pytest.skip(f"the release {commit} is not in this copy's git history")
    folder = (SOURCE / "build/releases" / commit).resolve()
    release, complete = Release(folder / "source", folder / "build"), folder / "complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A CMake build cannot be moved, so the mark names the place where it was made.
        if not complete.exists() or complete.read_text() != str(folder):
            shutil.rmtree(folder, ignore_errors=True)
            release.source.mkdir(parents=True)
            archive = subprocess.check_output([*git, "archive", commit])
            subprocess.run(["tar", "-x", "-C", release.source], input=archive, check=True)
            configure = ["-G", "Ninja", "-DBUILD_TESTING=OFF", "-S", release.source]
            subprocess.run(["cmake", *configure, "-B", release.build], check=True)
            subprocess.run(["cmake", "--build", release.build], check=True)
            complete.write_text(str(folder))
    return release

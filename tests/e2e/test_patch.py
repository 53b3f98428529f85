"""Changes as a patch."""

import pytest
from support.trees import Commands, bash, picture
from support.writing import Versions


@pytest.fixture
def versions(moonpool):
    return Versions(moonpool)


def as_git_sees(folder):
    """Files and links, with no more of a mode than whether it is executable."""
    return {
        path: (int(entry[1], 8) & 0o100, entry[2]) if entry[0] == "file" else entry
        for path, entry in picture(folder).items()
        if entry[0] != "folder"
    }


@pytest.mark.parametrize("seed", range(4))
def test_git_applies_the_patch_of_random_changes(versions, seed):
    host, commands = versions.host, Commands(seed, closed_modes=False)
    versions.make("old", commands.tree() + "find . -type d -empty -delete; cp -a . ../copy")
    versions.make("new", commands.changes(40))
    host.write("../patch", versions.patch("old", "new").stdout)
    bash(host, "git apply ../patch", host.root / "copy")
    assert as_git_sees(host.root / "copy") == as_git_sees(host.cwd)

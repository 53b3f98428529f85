"""The writer that undo, redo and apply share."""

import pytest
from support.trees import Commands, picture
from support.writing import Versions


@pytest.fixture
def versions(any_user):
    return Versions(any_user)


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_are_taken_back_and_made_again(versions, seed):
    commands, folder = Commands(seed), versions.host.cwd
    versions.make("old", commands.tree())
    old = picture(folder)
    versions.make("new", commands.changes(40))
    new = picture(folder)
    assert old != new
    for start, end, expected in [("new", "old", old), ("new", "old", old), ("old", "new", new)]:
        assert versions.restore(start, end) == {}
        assert picture(folder) == expected

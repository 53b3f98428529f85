"""Random trees and random commands: undo restores all, and a draft equals a direct run.

MOONPOOL_SEEDS=N tries N seeds for each case.
"""

import os
import zlib

import pytest

from support.projects import COMMIT, Project
from support.sandboxing import EVERY
from support.trees import READ, Commands, bash

pytestmark = [
    pytest.mark.parametrize("isolation", EVERY),
    pytest.mark.parametrize("number", range(int(os.environ.get("MOONPOOL_SEEDS", "1")))),
]


@pytest.fixture
def seed(request):
    return zlib.crc32(request.node.name.encode())


def test_undo_restores_every_byte_and_mode(any_user, server, isolation, number, seed):
    project, commands = Project(any_user, server, isolation), Commands(seed, READ)
    pictures = [project.fill(commands)]
    first = [commands.changes(), COMMIT + commands.changes()]
    commands.rights = 0  # What a command makes unreadable is covered.
    for scripts in [first, [commands.changes()]]:
        project.send(*scripts)
        pictures.append(project.picture())
        assert pictures[-1] != pictures[-2]
    for command, expected in [("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2), ("undo", 1)]:
        project.do(command)
        assert project.picture() == pictures[expected], f"{command} to {expected}"


def without_times(picture):
    """git's index holds the times and inodes of files."""
    return {path: entry for path, entry in picture.items() if path != b".git/index"}


def test_a_draft_and_apply_equal_a_direct_run(any_user, server, isolation, number, seed):
    # A write parts a draft's file from its other names.
    project, commands = Project(any_user, server, isolation), Commands(seed, READ, hard_links=False)
    before = project.fill(commands)
    messages = [COMMIT + commands.changes(30)]
    commands.rights = 0
    messages.append(commands.changes())
    for script in messages:
        project.send(script, draft=True)
        assert project.picture() == before
    project.do("apply")
    applied = project.picture()
    assert bash(any_user, "git fsck --no-dangling; git status --short log") == ""
    project.do("undo")
    assert project.picture() == before

    project.journal.unlink()
    for script in messages:
        project.send(script)
    assert without_times(applied) == without_times(project.picture()) != without_times(before)

"""200 kills, each on the way into a system call that a seed has chosen."""

import random
import re
import signal
from collections import Counter

import pytest

from support.projects import COMMIT, Project
from support.trees import Commands, bash

pytestmark = pytest.mark.unsanitized  # The leak checker can't run under a tracer.

WRITES = "write,rename,renameat,renameat2,unlink,unlinkat,mkdir,mkdirat,symlinkat,chmod,fchownat"
WRITES = "?" + f"{WRITES},utimensat,copy_file_range,ftruncate,fdatasync".replace(",", ",?")


class Killer:
    """Learns which system calls a command makes, and then kills it at one of them."""

    def __init__(self, host, seed, calls=WRITES, skip=0):
        """`skip` is the share of the calls, from the start, at which it is not killed."""
        self.random, self.calls, self.log = random.Random(seed), calls, host.home / "trace"
        self.skip, self.points, self.kills = skip, {}, 0

    def __call__(self, name, run):
        """Calls `run` with options for the binary. Says whether it was killed."""
        wrap = ["strace", "-o", self.log, "-e", f"trace={self.calls}"]
        if name in self.points:
            call, number = self.random.choice(self.points[name])
            print(f"killing {name} at {call} number {number}")
            wrap += ["-e", f"inject={call}:signal=KILL:when={number}"]
        result = run(wrap=wrap, status=None)
        if result.returncode == -signal.SIGKILL:
            self.kills += 1
            return True
        assert result.returncode == 0, result.stderr
        counts, points = Counter(), []
        for call in re.findall(r"^(\w+)\(", self.log.read_text(), re.MULTILINE):
            counts[call] += 1
            points.append((call, counts[call]))
        self.points[name] = points[int(self.skip * len(points)) :]
        return False

    def until(self, kills):
        """Rounds, until there have been so many kills."""
        for _ in range(10 * kills):
            if self.kills == kills:
                return
            yield
        pytest.fail(f"only {self.kills} kills")


def assert_whole(project, one, other):
    """No file is half written, and no commit lacks an object."""
    for path, entry in project.picture().items():
        if entry[0] == "file" and b".moonpool-" not in path:
            assert entry[2:] in (one.get(path, ())[2:], other.get(path, ())[2:]), path
    bash(project.host, "git log --all --stat")


def finish(project, killer, command, start, end):
    """Kills a command, and runs it again."""
    if killer(command, lambda **options: project.do(command, **options)):
        assert_whole(project, start, end)
        again = project.do(command, status=None)
        assert again.returncode == 0 or f"nothing to {command}" in again.stderr, again.stderr
    assert project.picture() == end


def test_a_killed_undo_or_redo_can_be_run_again(any_user, server):
    project, commands = Project(any_user, server), Commands(3)
    old = project.fill(commands)
    project.send(COMMIT + commands.changes(40))
    new, killer = project.picture(), Killer(any_user, any_user.uid or 0)
    for _ in killer.until(50):
        if project.picture() == new:
            finish(project, killer, "undo", new, old)
        else:
            finish(project, killer, "redo", old, new)


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_killed_apply_can_be_finished_and_undone(any_user, server, isolation):
    project, commands = Project(any_user, server, isolation), Commands(4, hard_links=False)
    old = project.fill(commands)
    project.send(COMMIT + commands.changes(40), draft=True)
    project.do("apply")
    new, killer = project.picture(), Killer(any_user, f"{any_user.uid} {isolation}")
    for _ in killer.until(15):
        project.do("undo")
        assert project.picture() == old
        finish(project, killer, "apply", old, new)


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_killed_message_can_be_undone(any_user, server, isolation):
    project, commands = Project(any_user, server, isolation), Commands(5)
    old = project.fill(commands)
    # Each line of output wakes moonpool, so it can be killed in the middle of the command.
    script = COMMIT + commands.changes(12).replace("\ninside ", "\necho; inside ")
    calls = f"{WRITES},?epoll_wait,?epoll_pwait"
    killer = Killer(any_user, f"{any_user.uid} {isolation}", calls, skip=0.4)
    for _ in killer.until(10):
        # Its warden outlasts it by a moment, but holds its standard error until then.
        was_killed = killer("run", lambda **options: project.send(script, **options))
        if project.picture() == old:
            killer.kills -= was_killed  # It came too early to count.
        else:
            project.do("undo")
            assert project.picture() == old
        project.journal.unlink(missing_ok=True)

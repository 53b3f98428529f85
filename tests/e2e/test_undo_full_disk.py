"""Undo and apply on a full disk: they work, or they say why not and lose nothing."""

import os
import subprocess
from pathlib import Path

import pytest

from support.projects import Project
from support.trees import picture

FILL = "head -c 4M /dev/zero > {}; true"  # Twice what the disk holds.
BIG = b"0123456789" * 30_000


class SmallDisk(Project):
    """A project on a disk of 2 MB, which is mounted only where its commands run."""

    def __init__(self, host, server, holder):
        super().__init__(host, server)
        disk = host.root / "disk"
        self.disk = Path(f"/proc/{holder.pid}/root{disk}")
        self.folder = self.disk / "project"
        self.folder.mkdir()
        (self.folder / "big").write_bytes(BIG)
        (self.folder / "small").write_text("old\n")
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        enter = ["nsenter", f"--target={holder.pid}", "--mount", *user]
        self.options["wrap"] = [*enter, "env", "-C", disk / "project"]

    def keep_state_there(self):
        self.host.env["XDG_STATE_HOME"] = str(self.host.root / "disk/state")
        self.journal = self.host.root / "disk/journal.jsonl"

    def picture(self):
        return picture(self.folder)

    def fill_up(self):
        with pytest.raises(OSError, match="No space"):
            (self.disk / "filler").write_bytes(bytes(4 << 20))

    def make_room(self):
        (self.disk / "filler").unlink()


@pytest.fixture
def project(moonpool, server):
    (moonpool.root / "disk").mkdir()
    unshare = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    hold = ["sh", "-c", "mount -t tmpfs -o size=2m none disk && echo && exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(unshare + hold, cwd=moonpool.root, **pipes) as holder:
        assert holder.stdout.readline()
        yield SmallDisk(moonpool, server, holder)


@pytest.mark.parametrize("holds_state", [False, True])
def test_a_message_that_filled_the_disk_can_be_undone(project, holds_state):
    if holds_state:
        project.keep_state_there()
    before = project.picture()
    project.send("rm big; echo new > small; " + FILL.format("junk"), status=None)
    assert b"junk" in project.picture()
    project.do("undo")
    assert project.picture() == before


@pytest.mark.parametrize("holds_state", [False, True])
@pytest.mark.parametrize("command", ["undo", "apply"])
def test_what_a_full_disk_stops_can_be_run_again(project, command, holds_state):
    if holds_state:
        project.keep_state_there()
    wanted = project.picture()
    project.send("echo new > big; echo new > small", draft=command == "apply")
    if command == "apply":
        wanted |= {name: (*wanted[name][:2], b"new\n") for name in (b"big", b"small")}
    stopped = project.picture()
    project.fill_up()
    assert "No space left on device" in project.do(command, status=1).stderr
    assert project.picture() == stopped
    project.make_room()
    project.do(command)
    assert project.picture() == wanted


def test_no_command_runs_if_the_snapshot_has_no_room(project):
    project.keep_state_there()
    (project.folder / "huge").write_bytes(BIG * 4)
    before = project.picture()
    result = project.send("rm huge big small", status=None)
    assert project.picture() == before
    assert "No space left on device" in result.stderr

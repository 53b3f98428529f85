"""Undo while a container that has written the files is still running."""

import pytest

from support.sandboxing import EVERY
from support.undoing import FILES, Project, sh


@pytest.mark.parametrize("isolation", EVERY)
def test_a_running_container_does_not_keep_its_files_from_undo(moonpool, server, isolation):
    project = Project(moonpool, server)
    shell = f'name = "run_shell", persistent = true, isolation = "{isolation}"'
    project.define(f"tools = {{ tools.shell {{ {shell} }} }}")
    server.script(sh("echo new | tee a.txt made"), "Done.")
    result = project.chat("Go", "/undo")
    assert "2 files restored" in result.stdout + result.stderr
    assert project.files() == FILES

"""The row that times a message in a large project, with undo."""

import json
import os
import tempfile
from pathlib import Path
from statistics import median

from bench.harness import HERE, MOONPOOL, Script, measure
from bench.projects import FILES, make_project
from bench.report import Report, ratio, seconds

TARGET = 0.3
MESSAGES, ADDS = 30, 7


def undo(name: str, report: Report) -> None:
    with tempfile.TemporaryDirectory(prefix="moonpool-bench-") as folder:
        project = Path(folder) / "project"
        make_project(project)
        git = ["git", f"--git-dir={folder}/git", f"--work-tree={project}"]
        measure([*git, "init"], Script())
        os.sync()  # Neither side pays for the other's writes.
        first_add = measure([*git, "add", "-A"], Script()).wall
        os.sync()
        add = median(measure([*git, "add", "-A"], Script()).wall for _ in range(ADDS))
        command = [MOONPOOL, "script", HERE / "messages.lua", project, str(MESSAGES)]
        ours = json.loads(measure(command, Script()).stdout)

    cost = median(ours["later"])
    work = (
        f"A whole message that changes one of {FILES:,} files, after the first; "
        f"the loop's longest pause is {seconds(ours['stall'])}"
    )
    peer = f"`git add -A` with no change, {seconds(add)}"
    cells = (seconds(cost), peer, ratio(cost / add), f"under {TARGET} ×")
    report.target(name, work, *cells, met=cost / add < TARGET)
    label = f"{name}, the first message; the longest pause is {seconds(ours['first_stall'])}"
    peer = f"the first `git add -A`, {seconds(first_add)}"
    cells = (seconds(ours["first"]), peer, ratio(ours["first"] / first_add))
    report.add("With nothing prepared", label, *cells)


ROWS = {"undo": undo}

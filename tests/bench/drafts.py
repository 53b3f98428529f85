"""The row that opens a draft of a large project."""

import json
import os
import tempfile
from pathlib import Path
from statistics import median

from bench.harness import HERE, MOONPOOL, Script, measure
from bench.projects import FILES, make_project
from bench.report import Report, ratio, seconds

TARGET = 0.02
ROUNDS, OPENINGS_PER_ROUND = 2, 5


def draft(name: str, report: Report) -> None:
    """Each opening is the first in its process, so it loads the code and starts the helper."""
    copies: list[float] = []
    openings: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory(prefix="moonpool-bench-") as folder:
        project = Path(folder) / "project"
        make_project(project)
        for number in range(ROUNDS):
            os.sync()  # Neither side pays for the other's writes.
            for _ in range(OPENINGS_PER_ROUND):
                sample = measure([MOONPOOL, "script", HERE / "drafts.lua", project], Script())
                openings.append(json.loads(sample.stdout))
            # Copies stay to the end, as a file system is slower just after many deletions.
            copies.append(measure(["cp", "-a", project, f"{folder}/{number}"], Script()).wall)

    opened, ran, stall = (
        median(opening[key] for opening in openings) for key in ("opened", "ran", "stall")
    )
    copy = min(copies)
    peer = f"`cp -a`, {seconds(copy)}"
    work = f"Opening a draft of {FILES:,} files; the loop's longest pause is {seconds(stall)}"
    cells = (seconds(opened), peer, ratio(opened / copy), f"under {TARGET} ×")
    report.target(name, work, *cells, met=opened / copy < TARGET)
    label = f"{name}, to the end of its first command"
    report.add("With nothing prepared", label, seconds(ran), peer, ratio(ran / copy))


ROWS = {"draft": draft}

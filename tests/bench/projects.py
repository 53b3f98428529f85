"""A large project, for the rows about workspaces."""

import random
from pathlib import Path

FILES, FILES_PER_FOLDER = 50_000, 10


def make_project(top: Path) -> None:
    """Writes 50,000 files of about 4 KB, in 5,000 folders."""
    chance = random.Random(0)
    for number in range(FILES // FILES_PER_FOLDER):
        folder = top / f"package{number // 100}/module{number % 100}"
        folder.mkdir(parents=True)
        for index in range(FILES_PER_FOLDER):
            text = chance.randbytes(chance.randrange(4000)).hex()
            (folder / f"file{index}.txt").write_text(text)

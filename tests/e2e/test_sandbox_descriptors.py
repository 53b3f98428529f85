"""Under Landlock the helper judges a descriptor by its file's name, which the user may change."""

import os

import pytest

from support.sandboxing import under

SECRET = "KEY=sk-fake-decoy\n"

HOLDER = """
import os, time
fd = os.open(".env.local", os.O_PATH)
path = f"/proc/self/fd/{fd}"
open("holding", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
reached = []
for name, attempt in {
    "read": lambda: open(path).read().index("decoy"),
    "link": lambda: os.link(path, "hard", src_dir_fd=fd, follow_symlinks=True),
    "write": lambda: os.write(os.open(path, os.O_WRONLY), b"x"),
    "truncate": lambda: os.truncate(path, 1),
}.items():
    try:
        attempt(), reached.append(name)
    except (OSError, ValueError):
        pass
with open("reached.part", "w") as file:
    print(*reached, file=file)
os.rename("reached.part", "reached")
"""


@under("landlock")
@pytest.mark.parametrize(
    "removal", ["os.remove '.env.local'", "os.rename('.env.local', '../home/x')"]
)
def test_a_hidden_file_that_has_left_the_workspace_is_out_of_reach(jail, removal):
    original = jail.host.write(jail.host.home / "secret", SECRET)
    os.link(original, jail.host.cwd / ".env.local")
    jail.host.write("holder.py", HOLDER)
    source = f"""
        local box <close> = container()
        inside(box, "/usr/bin/python3 -S holder.py & until [ -e holding ]; do sleep 0.01; done")
        assert({removal})
        inside(box, "touch go; until [ -e reached ]; do sleep 0.01; done")
        say(io.open "reached":read "a")"""
    assert jail.lua(source, workspace=".") == ["\n"]
    assert original.read_text() == SECRET

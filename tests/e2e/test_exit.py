"""The program leaves without freeing its memory, but with all else done."""

import pytest

UNCLOSED = """
    kept = { assert(io.open("out.txt", "w")) }
    kept[1]:write "buffered"
    setmetatable(kept, { __gc = function() io.write "finalized" end })
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("error 'no'", 1), ("os.exit(7, true)", 7)]
)
def test_finalizers_run_and_the_status_is_kept(moonpool, ending, status):
    ended = moonpool.script(UNCLOSED + ending, status=status)
    assert ended.stdout == "finalized"
    assert (moonpool.cwd / "out.txt").read_text() == "buffered"

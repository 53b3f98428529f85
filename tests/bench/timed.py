"""Usage: timed.py FILE PROGRAM [ARGUMENT...]

Runs PROGRAM, and writes its time, its CPU time and its peak memory in bytes to FILE.

A child's peak memory starts at its parent's, so this small process goes in between. It also holds
the clock, so that its own start is not charged to what it measures.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
wall = time.perf_counter() - started
with open(sys.argv[1], "w") as file:
    print(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, file=file)
sys.exit(status != 0)

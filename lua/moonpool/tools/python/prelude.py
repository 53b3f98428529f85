"""Goes before each program in this folder, and imports the modules that its arguments name.

It may run long before the call, so it imports nothing from the workspace. Editable installs then go
last, where their .pth files would put them. The program adds the current folder once its own
imports are done, so that a project's `token.py` cannot stand in for Python's.
"""

import os
import sys

editable = [p for p in os.environ.get("PYTHONPATH", "").split(":") if p.startswith("/workspace")]
sys.path[:] = [p for p in sys.path if p and p not in editable]
if "sympy" in sys.argv:
    sys.argv.append("sympy.tensor.tensor")  # sympy puts this off until its first sum: 25 ms.
while sys.argv[1:]:
    try:
        __import__(sys.argv.pop(1))
    except Exception:  # The code's own import will say what is wrong.
        pass
sys.path += editable


def add_module(name: str, source: str) -> None:
    """Makes another file of this folder importable. The sandbox cannot see the folder."""
    module = sys.modules[name] = type(sys)(name)
    exec(source, vars(module))

"""run_python and run_pytest, beside what the same Python does on the host."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from support.steps import call
from support.tools import use

POOL = """
    import multiprocessing
    def double(x): return 2 * x
    if __name__ == "__main__":
        with multiprocessing.get_context({!r}).Pool(2) as pool:
            print(pool.map(double, [1, 2]))"""

PROGRAMS = {
    "spawn": POOL.format("spawn"),
    "forkserver": POOL.format("forkserver"),
    "futures": """
        import concurrent.futures, dataclasses, multiprocessing, neighbour
        @dataclasses.dataclass
        class Point:
            x: int
        def move(point): return Point(point.x + neighbour.STEP)
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(move, Point(1)).result())""",
    "itself": """
        import os, subprocess, sys
        if sys.argv[1:]:
            print("child", sys.argv[0] == __file__, len(open(__file__).read()))
        else:
            subprocess.run([sys.executable, __file__, "again"])
            print(os.path.basename(sys.argv[0]), __name__, __spec__, __builtins__.len("é"))""",
    "source": """
        import inspect
        class Shape:
            def area(self):
                return "é"
        print(inspect.getsource(Shape), inspect.getsource(Shape.area))""",
    "source for a library": """
        import inspect, neighbour
        @neighbour.show
        def f(): return 1
        print(inspect.stack()[0].code_context, inspect.getfile(lambda: 0) == __file__)""",
    "chdir": "import os; os.chdir('/'); import neighbour; print(neighbour.STEP)",
    "excepthook": """
        import sys
        sys.excepthook = lambda kind, error, trace: print("hook", error, trace.tb_lineno)
        raise KeyError(1)""",
    "doctest": '''
        """
        >>> 1 + 1
        2
        """
        import doctest
        print(doctest.testmod())''',
    "unittest": """
        import io, unittest
        class Test(unittest.TestCase):
            def test_sum(self): print("ran")
        unittest.main(testRunner=unittest.TextTestRunner(io.StringIO()))""",
    "arguments": "import argparse; argparse.ArgumentParser().print_usage()",
    "stdin": "# -*- coding: utf-8 -*-\r\nimport sys\r\nprint(repr(sys.stdin.read()), 'é')\r\n",
}


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_program_does_what_it_does_from_a_file(any_user, isolation):
    neighbour = "import inspect\nSTEP = 5\ndef show(f): print(inspect.getsource(f))"
    any_user.write("neighbour.py", neighbour)
    programs = {name: textwrap.dedent(code) for name, code in PROGRAMS.items()}
    if isolation == "landlock":
        del programs["forkserver"]  # It needs a named socket, which Landlock cannot confine.
    calls = [call("run_python", code=code, timeout=100) for code in programs.values()]
    tool = f"tools.run_python {{ workspace = '.', isolation = '{isolation}' }}"
    outputs = dict(zip(programs, use(any_user, tool, *calls)))
    assert [path.name for path in any_user.cwd.iterdir()] == ["neighbour.py"]

    expected = {}
    for name, code in programs.items():
        words = ["/usr/bin/python3", "-u", any_user.write("main.py", code.encode())]
        done = subprocess.run(words, input="", capture_output=True, text=True, env=any_user.env)
        ending = f"[exit code {done.returncode}]" if done.returncode else ""
        expected[name] = done.stdout + done.stderr + ending
    assert outputs == expected


@pytest.mark.parametrize("preload", ["", "'inspect'"])
def test_reading_the_source_changes_no_warning(moonpool, preload):
    code = "import inspect, warnings\ndef f(): warnings.warn('w')\nprint(inspect.getsource(f)); f()"
    tool = f"tools.run_python {{ preload = {{ {preload} }} }}"
    [output] = use(moonpool, tool, call("run_python", code=code))
    assert output == "def f(): warnings.warn('w')\n\n<code>:2: UserWarning: w\n"


def test_the_programs_file_is_never_among_the_users(moonpool):
    beside = "open(__file__ + '.out', 'w')"
    listing = "import os; print(os.listdir(), __file__)"
    tool = "tools.run_python { workspace = '.', env = { HOME = '/workspace' } }"
    refused, listed = use(moonpool, tool, *(call("run_python", code=c) for c in (beside, listing)))
    assert "PermissionError" in refused
    assert listed == "[] /home/sandbox/.program/main.py\n"


def test_a_program_larger_than_the_disk_still_runs(moonpool):
    program = call("run_python", code="#" * (1 << 20) + "\nprint(1)")
    assert use(moonpool, "tools.run_python { disk = '64k' }", program) == ["1\n"]


STRICT = "[pytest]\nfilterwarnings = error\naddopts = --strict-config "
NEWER = Path(__file__).parents[2] / "build/project-venv"
HAS_NEWER = pytest.mark.skipif(
    not any(NEWER.glob("lib/*/site-packages/pytest-9.*")), reason="tests/run installs pytest 9"
)


@pytest.mark.parametrize(
    ("files", "args"),
    [
        ({"pytest.ini": STRICT + "-p no:cacheprovider"}, ""),
        ({"pytest.ini": STRICT}, "-p no:cacheprovider"),
        ({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-pno:terminal"'}, ""),
        ({"pytest.ini": STRICT + "\ncache_dir = mine"}, "--ff"),
    ],
)
@pytest.mark.parametrize(
    "python", ["nil", pytest.param(f"'{NEWER.resolve()}'", marks=HAS_NEWER)], ids=["system", "9"]
)
def test_pytest_runs_whichever_plugins_are_off(moonpool, files, args, python):
    files = files | {
        "conftest.py": "with open('loads', 'a') as file: file.write('.')",
        "test_x.py": "def test_a(): pass",
    }
    for name, content in files.items():
        moonpool.write(name, content)
    tool = f"tools.run_pytest {{ workspace = '.', python = {python} }}"
    [output] = use(moonpool, tool, call("run_pytest", args=args))
    assert output.startswith("exit code 0: 1 passed, 0 failed\n")
    assert "warning" not in output
    assert (moonpool.cwd / "loads").read_text() == "."
    assert {path.name for path in moonpool.cwd.iterdir()} == {*files, "loads"}

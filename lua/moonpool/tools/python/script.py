"""Runs the program on standard input, as Python would run a file, but is quicker to end."""

import _io
import atexit
import builtins
import gc
import os
import pwd
import sys

from moonpool_hooks import when_imported

TYPE_CHECKING = False  # Importing `typing` takes longer than most programs.
if TYPE_CHECKING:
    from typing import Any

NAME = "<code>"
STANDARD_HOOK = sys.excepthook


def make_file() -> "_io.FileIO | None":
    """A file for the program, from which multiprocessing loads it in a new interpreter.

    It is in the sandbox's own home, whatever $HOME says, and so never among the user's files. Its
    folder is read-only, or what a program wrote beside itself would be lost without a word.
    """
    try:
        folder = pwd.getpwuid(os.getuid()).pw_dir + "/.program"
        os.mkdir(folder)
        file = _io.FileIO(folder + "/main.py", "x")
        os.chmod(folder, 0o555)
    except (KeyError, OSError):  # Most programs do without.
        return None
    return file


def save(source: str, file: "_io.FileIO") -> bool:
    data = source.encode()
    try:
        with file:
            return file.write(data) == len(data)
    except OSError:  # It is larger than the limit on disk.
        return False


def lead_to_file(inspect: "Any", file: str) -> None:
    """Lets `inspect`, and so each library that reads a function's source, find the program's.

    The code itself is not named after its file, whose path would make results differ between runs.
    """
    getfile = getattr(inspect, "getfile", None)  # The project may have an `inspect` of its own.
    if getfile:
        inspect.getfile = lambda object: file if getfile(object) == NAME else getfile(object)


def read_program() -> bytes:
    """All of the input. But with tools the length comes first, and the streams then carry calls."""
    tools = sys.modules.get("moonpool_tools")
    if not tools:
        return sys.stdin.buffer.read()
    answers, calls = os.fdopen(os.dup(0), "rb"), os.dup(2)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(1, 2)
    # The host learns of the end when the calls end, so no child may keep them open.
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, calls))
    tools.install(answers, calls).is_open = True
    return answers.read(int(answers.readline()))


def show(error: BaseException, source: str) -> None:
    """Prints a traceback with the program's lines and without this file's."""
    error.__traceback__ = error.__traceback__.tb_next  # type: ignore[union-attr]
    if sys.excepthook is not STANDARD_HOOK:
        sys.excepthook(type(error), error, error.__traceback__)
        return
    sys.path[:] = filter(None, sys.path)
    import linecache
    import traceback

    linecache.cache[NAME] = (len(source), None, source.splitlines(True), NAME)
    traceback.print_exception(type(error), error, error.__traceback__)


def run(source: str, names: "dict[str, object]") -> int:
    try:
        exec(compile(source, NAME, "exec"), names)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        show(error, source)
        return 1
    return 0


def finish(names: "dict[str, object]") -> None:
    """Does the part of Python's exit that can be seen. The rest is freeing every module."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    while names:
        names.popitem()
    gc.collect()
    for each in [*gc.get_objects(), sys.stdout, sys.stderr]:
        if issubclass(type(each), _io._IOBase):
            try:
                each.flush()
            except Exception:  # It is closed, or only for reading.
                pass


def main() -> None:
    module = sys.modules["__main__"] = type(sys)("__main__")
    vars(module)["__builtins__"] = builtins
    file = make_file()
    compile("pass", NAME, "exec")  # The first use of the compiler is the slow one.
    if hasattr(gc, "freeze"):
        gc.freeze()
    source = read_program().decode("utf-8-sig", "replace")
    if file and save(source, file):
        path = module.__file__ = sys.argv[0] = str(file.name)
        when_imported("inspect", lambda inspect: lead_to_file(inspect, path))
    sys.path.insert(0, "")
    sys.path.append(os.getcwd())  # A file's neighbours can still be imported after a chdir.
    status = run(source, vars(module))
    try:
        finish(vars(module))
    finally:
        os._exit(status)


main()

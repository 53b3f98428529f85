"""The magics and shell commands of a notebook. moonpool_syntax writes the calls to these."""

import ast
import getopt
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
import timeit
import types
from collections.abc import Callable
from typing import Any

import moonpool_imports

Names = dict[str, Any]

TIMEIT_RUNS = 3
HIDDEN = "<string>"  # The kernel leaves code of this name out of tracebacks.

cell_timings: list["Timing"] = []


class UsageError(Exception):
    """Shown without a traceback."""


def expand(text: str, names: Names, local: Names) -> str:
    """Fills in `{expression}` and `$variable`. What Python can't make sense of is the shell's."""

    def value(found: "re.Match[str]") -> str:
        escaped, expression, variable = found.groups()
        if escaped:
            return escaped
        if variable and variable not in local and variable not in names:
            return found[0]
        if expression and not re.search(r"[^\W\d]", expression):  # As in {1,2}, or x{2}.
            return found[0]
        try:
            result = eval(expression or variable, names, local)
        except Exception:
            return found[0]
        return found[0] if callable(result) else str(result)  # As in awk's {print}.

    return re.sub(r"\{(\{[^{}]*\})\}|(?<!\$)\{([^{}]+)\}|\$([^\W\d]\w*)", value, text)


def run_program(words: list[str], **options: Any) -> "subprocess.CompletedProcess[str]":
    done = subprocess.run(words, text=True, errors="replace", **options)
    if done.returncode != 0:
        print(f"[exit code {done.returncode}]", file=sys.stderr)
    return done


def shell(command: str, names: Names, local: Names) -> None:
    run_program(["bash", "-c", "--", expand(command, names, local)])


def shell_lines(command: str, names: Names, local: Names) -> list[str]:
    words = ["bash", "-c", "--", expand(command, names, local)]
    return run_program(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout.splitlines()


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


class Timing:
    def __init__(self) -> None:
        self.cpu, self.wall = time.process_time(), time.perf_counter()

    def report(self) -> None:
        cpu, wall = time.process_time() - self.cpu, time.perf_counter() - self.wall
        print(f"CPU times: total: {duration(cpu)}\nWall time: {duration(wall)}")


def start_timing() -> None:
    """For `%%time`. The kernel reports it when the cell has ended."""
    cell_timings.append(Timing())


def time_once(code: str, names: Names, local: Names) -> Any:
    tree = ast.parse(code)
    is_expression = len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr)
    program = compile(code, HIDDEN, "eval" if is_expression else "exec")
    timing = Timing()
    value = eval(program, names, local)
    timing.report()
    return value


def time_often(arguments: str, names: Names, local: Names, body: "str | None" = None) -> None:
    counts = {}
    while option := re.match(r"-([nr]) *([1-9]\d*)\s*", arguments):
        counts[option[1]], arguments = int(option[2]), arguments[option.end() :]
    statement, setup = (arguments, "") if body is None else (body, arguments)
    timer = timeit.Timer(statement, setup, globals=names | local)
    loops, runs = counts.get("n") or timer.autorange()[0], counts.get("r", TIMEIT_RUNS)
    mean = sum(timer.repeat(runs, loops)) / runs / loops
    print(f"{duration(mean)} per loop (mean of {runs} runs, {loops:,} loops each)")


def one_path(arguments: str) -> str:
    return os.path.expanduser(" ".join(shlex.split(arguments)))


def change_folder(arguments: str) -> None:
    previous = os.getcwd()
    os.chdir(os.environ.get("OLDPWD", ".") if arguments == "-" else one_path(arguments or "~"))
    os.environ["OLDPWD"] = previous
    print(os.getcwd())


def environment(arguments: str) -> Any:
    name, *value = re.split(r"\s*=\s*|\s+", arguments, maxsplit=1)
    if value:
        os.environ[name] = value[0]
        print(f"env: {name}={value[0]}")
        return None
    if name and name not in os.environ:
        raise UsageError(f"the environment has no variable {name}")
    return os.environ[name] if name else dict(os.environ)


def pip(arguments: str) -> None:
    run_program(["bash", "-c", f"{shlex.quote(sys.executable)} -m pip {arguments}"])


def run_file(arguments: str, names: Names, local: Names) -> None:
    words = shlex.split(expand(arguments, names, local))
    if not words or words[0].startswith("-"):
        raise UsageError("%run takes a file and its arguments, and no options")
    moonpool_imports.reload_changed()
    argv, folder = sys.argv, os.path.dirname(os.path.abspath(words[0]))
    sys.argv = words
    sys.path.insert(0, folder)
    try:
        made = runpy.run_path(words[0], run_name="__main__")
        names.update({name: value for name, value in made.items() if not name.startswith("__")})
    except SystemExit as request:
        if request.code:
            raise
    finally:
        sys.argv = argv
        sys.path.remove(folder)


def own_names(names: Names) -> list[str]:
    return sorted(name for name in names if not name.startswith("_") and name != "OUTPUTS")


def who(_: str, names: Names, __: Names) -> None:
    print(*(name for name in own_names(names) if not isinstance(names[name], types.ModuleType)))


def reset(_: str, names: Names, __: Names) -> None:
    for name in own_names(names):
        del names[name]


def load_extension(name: str) -> None:
    if name != "autoreload":
        raise UsageError(f"this is not IPython, so the extension {name} cannot be loaded")


def autoreload(mode: str) -> None:
    moonpool_imports.reload_changed()
    if mode not in ("", "now"):
        moonpool_imports.before_every_cell = mode not in ("0", "off")


def write_file(arguments: str, body: str) -> None:
    try:
        appending, [path] = getopt.getopt(shlex.split(arguments), "a", ["append"])
    except (getopt.GetoptError, ValueError):
        raise UsageError("write %%writefile [-a] FILE") from None
    existed = os.path.exists(os.path.expanduser(path))
    with open(os.path.expanduser(path), "a" if appending else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")
    print("Writing" if not existed else "Appending to" if appending else "Overwriting", path)


def run_script(program: str) -> Callable[[str, str], None]:
    def run(arguments: str, body: str) -> None:
        run_program([program, *shlex.split(arguments)], input=body)

    return run


# These take Python code or need the cell's variables.
CODE_MAGICS: dict[str, Callable[[str, Names, Names], Any]] = {
    "time": time_once,
    "timeit": time_often,
    "run": run_file,
    "who": who,
    "reset": reset,
}
# These take text, with variables filled in.
TEXT_MAGICS: dict[str, Callable[[str], Any]] = {
    "matplotlib": lambda _: None,  # Figures are always saved.
    "config": lambda _: None,  # It sets how a notebook draws.
    "cd": change_folder,
    "pwd": lambda _: os.getcwd(),
    "env": environment,
    "pip": pip,
    "load_ext": load_extension,
    "reload_ext": load_extension,
    "autoreload": autoreload,
}
SHELL_MAGICS = ("ls", "cat", "cp", "mv", "rm", "mkdir")
CELL_MAGICS: dict[str, Callable[[str, str], None]] = {
    "writefile": write_file,
    "bash": run_script("bash"),
    "sh": run_script("sh"),
}


def unknown(magic: str) -> UsageError:
    known = [f"%{name}" for name in sorted([*CODE_MAGICS, *TEXT_MAGICS, *SHELL_MAGICS])]
    known += [f"%%{name}" for name in sorted([*CELL_MAGICS, "time", "timeit"])]
    return UsageError(
        f"{magic} is not available here. Use plain Python, !command, or one of {' '.join(known)} "
        "(a %% magic must be the first line of its cell)"
    )


def line_magic(line: str, names: Names, local: Names) -> Any:
    name, _, arguments = line.replace("\t", " ", 1).partition(" ")
    if name in CODE_MAGICS:
        return CODE_MAGICS[name](arguments.strip(), names, local)
    if name in TEXT_MAGICS:
        return TEXT_MAGICS[name](expand(re.sub(r"(^|\s)#.*", "", arguments).strip(), names, local))
    if name in SHELL_MAGICS:
        return shell(line, names, local)
    raise unknown("%" + name)


def cell_magic(name: str, arguments: str, body: str, names: Names) -> None:
    if name == "timeit":
        time_often(arguments, names, names, body)
    elif name in CELL_MAGICS:
        CELL_MAGICS[name](expand(arguments, names, names), body)
    else:
        raise unknown("%%" + name)

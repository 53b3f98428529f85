"""Turns a notebook's syntax into Python, line for line, so that tracebacks keep their numbers."""

import ast
import re

MAGICS = "__import__('moonpool_magics')"

# As much of Python's grammar as tells where a statement ends.
TOKEN = re.compile(
    r"""
    ('{3}|"{3}) (?:\\.|[^\\])*? (?:\1|\\?\Z)
    | (['"]) (?:\\.|[^\\\n])*? (?:\2|(?=\n)|\\?\Z)
    | \#[^\n]* | \\\n | [][(){}\n]
    """,
    re.VERBOSE | re.DOTALL,
)
CONTINUED_LINE = re.compile(r"(?:\\\n|[^\n])*\n?")
ESCAPE = re.compile(r"([ \t]*)([\w.][\w., ]*=[ \t]*)?(!|%|(?=pip +[a-z]+\b(?<!\bi[fns])))(?!=)")
QUESTION = re.compile(r"([ \t]*)([\w.]+)\?\??\s*")
CELL_MAGIC = re.compile(r"(\s*)%%(\w+)[ \t]*([^\n]*)\n?")


def statement_end(code: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(code, start):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(code)


def translate_line(line: str) -> "str | None":
    """Python for a magic, a shell command or a question, and None for any other line."""
    question, escape = QUESTION.fullmatch(line), ESCAPE.match(line)
    if question:
        return f"{question[1]}help({question[2]})"
    if not escape:
        return None
    indent, target, mark = escape.groups("")
    rest = line[escape.end() :].replace("\\\n", " ").strip()
    function = "line_magic" if mark != "!" else "shell_lines" if target else "shell"
    return f"{indent}{target}{MAGICS}.{function}({rest!r}, globals(), locals())"


def translate(code: str) -> str:
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    first_indent = re.search(r"^([ \t]*)\S", code, re.MULTILINE)
    if first_indent:
        code = re.sub(f"(?m)^{first_indent[1]}", "", code)

    cell = CELL_MAGIC.match(code)
    if cell:
        above, name, arguments = cell.groups()
        body = code[cell.end() :]
        if name == "time":  # The body stays the cell's own code, with its value and its lines.
            return f"{above}{MAGICS}.start_timing()\n{translate(body)}"
        return f"{above}{MAGICS}.cell_magic({name!r}, {arguments!r}, {body!r}, globals())"

    pieces, start = [], 0
    while start < len(code):
        line = next(CONTINUED_LINE.finditer(code, start))[0]
        python = translate_line(line)
        end = start + len(line) if python else statement_end(code, start)
        pieces.append(python + "\n" * line.count("\n") if python else code[start:end])
        start = end
    return "".join(pieces)


def parse(code: str, name: str) -> tuple[ast.Module, str]:
    """A cell's tree, and the Python that it is the tree of. Valid Python is never translated."""
    try:
        return ast.parse(code, name), code
    except SyntaxError:
        python = translate(code)
    return ast.parse(python, name), python


def ends_in_semicolon(last: ast.stmt, python: str) -> bool:
    line = python.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")

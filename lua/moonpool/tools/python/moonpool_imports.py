"""Keeps a cell from silently running a module whose file has changed since it was imported."""

import ast
import importlib
import os
import re
import site
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"

sources: dict[str, bytes] = {}  # The text of each of the user's own modules as it was loaded.
before_every_cell = False  # Set by %autoreload.


def read(path: str) -> "bytes | None":
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def watch() -> None:
    """Notes each module's text as it is loaded, since a cell may import a file and then edit it.

    A loader asks for `path_stats` just before it reads. Unlike a hook around the whole import, one
    here is in no traceback.
    """
    path_stats = SourceFileLoader.path_stats

    def note(loader: SourceFileLoader, path: str) -> Any:
        if not path.startswith(STANDARD_LIBRARY) and not re.search("/(site|dist)-packages/", path):
            sources[path] = read(path) or b""
        return path_stats(loader, path)

    SourceFileLoader.path_stats = note  # type: ignore[method-assign, assignment]


def own_modules() -> list[tuple[str, ModuleType, str]]:
    """Each with its name and file."""
    found = []
    for name, module in list(sys.modules.items()) if sources else []:
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and path in sources and module.__name__ == name:
            found.append((name, module, path))
    return found


def has_changed(path: str) -> bool:
    return read(path) not in (None, sources[path])


def imported_words(path: str) -> set[str]:
    statements = re.findall(rb"(?m)^[ \t]*(?:from|import)\b(?:[^(\n]*\([^()]*\)|.*)", sources[path])
    return set(re.findall(r"\w+", b" ".join(statements).decode(errors="replace")))


def find_outdated() -> list[str]:
    """The modules that have changed and those that import them, each after what it imports."""
    modules = own_modules()
    changed = [name for name, _, path in modules if has_changed(path)]
    words = {name: imported_words(path) for name, _, path in modules if changed}
    seen: set[str] = set()
    importers_first: list[str] = []

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for importer in words:
                if name.rpartition(".")[2] in words[importer]:
                    visit(importer)
            importers_first.append(name)

    for name in changed:
        visit(name)
    return importers_first[::-1]


def reload_changed() -> None:
    outdated = find_outdated()
    before = dict(sources)
    try:
        for name in outdated:
            importlib.reload(sys.modules[name])
    except BaseException:
        sources.update(before)  # So that the next import tries again.
        raise
    if outdated:
        print(f"[reloaded after a change on disk: {', '.join(outdated)}]", file=sys.stderr)


def before_import(*names: str) -> None:
    packages = {name.partition(".")[0] for name in names}
    is_own = any(name.partition(".")[0] in packages for name, _, _ in own_modules())
    if is_own or not packages <= sys.modules.keys():
        importlib.invalidate_caches()  # A file may be newer than what Python knows of its folder.
    if is_own:
        reload_changed()


def before_cell() -> None:
    user_site = site.USER_SITE if site.ENABLE_USER_SITE else None
    if user_site and user_site not in sys.path and os.path.isdir(user_site):
        site.addsitedir(user_site)  # pip has made it since Python started.
    if before_every_cell:
        reload_changed()


def with_check(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and node.module not in (None, "__future__"):
        modules = [node.module]
    else:
        return [node]
    [check] = ast.parse(f"__import__({__name__!r}).before_import(*{modules!r})").body
    for part in ast.walk(check):
        ast.copy_location(part, node)
    return [check, node]


def add_checks(tree: ast.Module) -> None:
    """Puts a call of `before_import` ahead of each import that the cell itself runs."""
    words = (getattr(node, "attr", getattr(node, "id", None)) for node in ast.walk(tree))
    if "reload" in words:  # The cell sees to it, and the module must not run twice.
        return
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        # A function may be sent to another process, which lacks this module.
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.expr)):
            waiting.extend(ast.iter_child_nodes(node))
            for field in ("body", "orelse", "finalbody"):
                block = getattr(node, field, [])
                block[:] = [each for statement in block for each in with_check(statement)]


def warn_of_changes(tree: ast.Module, names: dict[str, Any]) -> None:
    """Tells a cell that has used a changed module without importing it again."""
    changed = [name for name, _, path in own_modules() if has_changed(path)]
    used = set()
    for node in ast.walk(tree) if changed else []:
        value = names.get(node.id) if isinstance(node, ast.Name) else None
        if type(value) is ModuleType:
            used.add(value.__name__.partition(".")[0])
        else:
            owner: Any = value if isinstance(value, (type, type(read))) else type(value)
            used.add(str(owner.__module__).partition(".")[0])
    stale = ", ".join(name for name in changed if name.partition(".")[0] in used)
    if stale:
        print(f"[changed on disk since its import: {stale}; import it again]", file=sys.stderr)

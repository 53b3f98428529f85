"""Holds the Lua to the rules of docs/architecture.md, and prints each line that breaks one.

Usage: layers.py FOLDER
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FACE = "face"
FACES = {"init", "task", "json", "http", "process", "sandbox"}
# A module may import from its own rank's folder and from any later rank.
RANKS = (FACE, "app", "tools", "ext", "load", "run", "define", "model sandbox", "io", "base", "sys")
RANK = {layer: rank for rank, layers in enumerate(RANKS) for layer in layers.split()}

COMMENT_OR_STRING = re.compile(
    r"""--\[(=*)\[.*?\]\1\]|--[^\n]*|\[(=*)\[.*?\]\2\]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S
)
IMPORT = re.compile(r'\b(?:require|lazy)\W*"moonpool\.?([\w.]*)"')
PRIVATE_USE = re.compile(r"(?<!\.)[.:](_[a-z]\w*)|[{,]\s*(_[a-z]\w*)\s*=(?!=)")
PRIVATE_DECLARATION = re.compile(r"(?:---@field (?:private )?|^function \w+[.:])(_[a-z]\w*)", re.M)
PRINTING = re.compile(r"(?<![\w.:])(?:print|io\.(?:write|stdout|stderr))\b")
BACK_DOOR = re.compile(r"\bpackage\.loaded\b")


@dataclass
class Module:
    path: Path
    name: str  # Such as "run.journal", or "" for `moonpool` itself.
    source: str

    @property
    def layer(self) -> str:
        return layer_of(self.name)

    def without(self, *kinds: str) -> str:
        """The source with its "comments" or "strings" blanked, and every line in its place."""

        def blank(match: re.Match[str]) -> str:
            kind = "comments" if match[0].startswith("--") else "strings"
            return re.sub(r"[^\n]", " ", match[0]) if kind in kinds else match[0]

        return COMMENT_OR_STRING.sub(blank, self.source)

    def at(self, match: re.Match[str], problem: str) -> str:
        line = self.source.count("\n", 0, match.end()) + 1
        return f"{self.path}:{line}: {problem}"

    def imports(self) -> list[re.Match[str]]:
        """Not those within a string, such as the source of an agent that is to be written."""
        code = self.without("comments", "strings")
        return [match for match in IMPORT.finditer(self.source) if code[match.start()] != " "]


def layer_of(name: str) -> str:
    return FACE if (name or "init") in FACES else name.split(".")[0]


def may_import(layer: str, other: str) -> bool:
    if layer == "tools":
        return other in ("tools", FACE)
    return other == layer or RANK.get(other, -1) > RANK[layer]


def import_problems(module: Module) -> Iterator[str]:
    for match in module.imports():
        if not may_import(module.layer, layer_of(match[1])):
            yield module.at(match, f"{module.layer} may not import moonpool.{match[1]}")
        is_computed = match[1].endswith(".")
        is_indented = module.source[module.source.rfind("\n", 0, match.start()) + 1] == " "
        if is_indented and not is_computed:
            yield module.at(match, "import at the top of the file, with `lazy` to load late")


def code_problems(module: Module, declared: set[str]) -> Iterator[str]:
    code = module.without("comments", "strings")
    for match in PRIVATE_USE.finditer(code):
        if (name := match[1] or match[2]) not in declared:
            yield module.at(
                match, f"{name} is not declared in {module.layer}, by ---@field or function"
            )
    for match in PRINTING.finditer(code) if module.layer != "app" else ():
        yield module.at(match, "only app/ prints")
    for match in BACK_DOOR.finditer(code) if module.layer != "load" else ():
        yield module.at(match, "only load/ may use package.loaded")
    for match in re.finditer(r"---@field \[string\] any", module.source):
        yield module.at(match, "this turns the type checker off")


def cycle_problems(modules: list[Module]) -> Iterator[str]:
    """Cycles within a folder. One that crosses folders has an import that points up."""
    imports = {
        module.name: {match[1] for match in module.imports() if layer_of(match[1]) == module.layer}
        for module in modules
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield "these import each other: " + " -> ".join(reversed(error.args[1]))


def read_modules(folder: Path) -> Iterator[Module]:
    for path in sorted(folder.rglob("*.lua")):
        name = ".".join(path.relative_to(folder).with_suffix("").parts)
        yield Module(path, re.sub(r"\.?\binit$", "", name), path.read_text())


def problems(folder: Path) -> Iterator[str]:
    by_layer = defaultdict(list)
    for module in read_modules(folder):
        by_layer[module.layer].append(module)
    for layer, modules in by_layer.items():
        if layer not in RANK:
            yield f"{modules[0].path}: this is in no layer"
        else:
            declared = {
                name for each in modules for name in PRIVATE_DECLARATION.findall(each.source)
            }
            for module in modules:
                yield from import_problems(module)
                yield from code_problems(module, declared)
            yield from cycle_problems(modules)


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1])))
    sys.exit("\n".join(found) or None)

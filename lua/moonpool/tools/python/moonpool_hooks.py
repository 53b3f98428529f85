"""Adapts a module without paying for its import."""

import sys

TYPE_CHECKING = False  # Importing `typing` takes longer than most programs.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def when_imported(wanted: str, adapt: "Callable[[Any], None]") -> None:
    """Calls `adapt` with a module as soon as it has been imported, which may be now."""

    class Finder:
        @staticmethod
        def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
            if name != wanted:
                return None
            from importlib.machinery import PathFinder

            spec: Any = PathFinder.find_spec(name, path)
            if not spec or not spec.loader:
                return None
            execute = spec.loader.exec_module

            def execute_and_adapt(module: "Any") -> None:
                execute(module)
                adapt(module)

            spec.loader.exec_module = execute_and_adapt
            return spec

    if wanted in sys.modules:
        adapt(sys.modules[wanted])
    else:
        sys.meta_path.insert(0, Finder)

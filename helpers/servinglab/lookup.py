"""Resolves the public names that chapters define. Standard library only.

| This name                  | is found in                           |
| `servinglab.checks.NAME`   | `chapters/NN_NAME/checks.py`          |
| `servinglab.NAME`          | `chapters/NN_NAME/api.py`             |
| `servinglab.plots.DRAW`    | the `pictures.py` that lists `DRAW`   |
| `servinglab.widgets.SHOW`  | the `widgets.py` that lists `SHOW`    |
"""

import re
import sys
from collections.abc import Iterable, Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from servinglab.chapters import Chapter, all_chapters

_PART_UNDER = {"servinglab.checks": "checks", "servinglab": "api"}


class ChapterFinder(MetaPathFinder, Loader):
    """Answers an import for which the library has no module of its own.

    It is asked before Python's own finder, which would take any folder of that name for a package,
    even one in which git has left only `__pycache__`.
    """

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _dot, name = fullname.rpartition(".")
        if not (part := _PART_UNDER.get(package)):
            return None
        if (own := PathFinder.find_spec(fullname, path)) and own.origin:
            return None
        for chapter in all_chapters():
            if chapter.name == name and chapter.has(part):
                return ModuleSpec(fullname, self, loader_state=(chapter, part))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        chapter, part = module.__spec__.loader_state
        sys.modules[module.__name__] = chapter.load(part)


def offered(part: str) -> Iterator[tuple[str, Chapter]]:
    """Each name in the `__all__` of a chapter's PART.py, with that chapter.

    The files are read and not imported, so a mistake in one chapter leaves the others working.
    """
    for chapter in (each for each in all_chapters() if each.has(part)):
        for name in names_listed_in(chapter.source / f"{part}.py"):
            yield name, chapter


def names_listed_in(file: Path) -> list[str]:
    """The `__all__` of a Python file, which is read and not imported."""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    listed = re.search(r"^__all__\b.*?=\s*[\[(](.*?)[\])]", text, re.MULTILINE | re.DOTALL)
    return re.findall(r"""["'](\w+)["']""", listed[1] if listed else "")


def attribute(package: str, name: str, part: str, own_names: Iterable[str]) -> Any:
    """The `__getattr__` of a package to which each chapter's PART.py adds names."""
    if name == "__all__":
        return sorted([*own_names, *dict(offered(part))])
    for listed, chapter in () if name.startswith("_") else offered(part):
        if listed == name:  # If two chapters list it, `build` says so, and the earlier keeps it.
            return getattr(chapter.load(part), name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")

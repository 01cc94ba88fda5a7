"""Finding a cell in the kernel's saved notebook, and saying where it is."""

import ast
import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from servinglab.i18n import _

LONGEST_LINE = 90
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Cell:
    id: str | None  # Only some front ends tell the kernel.
    source: str
    heading: str = ""

    def is_same_as(self, other: "Cell") -> bool:
        return self.id == other.id if self.id and other.id else self.source == other.source

    def line_defining(self, name: str) -> str | None:
        try:
            tree = ast.parse(self.source)
        except (SyntaxError, ValueError):  # A magic, or an answer that is half written.
            return None
        numbers = [number for bound, number in _bindings(tree) if bound == name]
        return self.source.split("\n")[min(numbers) - 1] if numbers else None


def saved_cells() -> list[Cell]:
    """The code cells as they were last saved, or none if the kernel's notebook is unknown."""
    cells, heading = [], ""
    try:
        for cell in json.loads(Path(os.environ["JPY_SESSION_NAME"]).read_bytes())["cells"]:
            source = "".join(cell["source"])
            if cell["cell_type"] == "code" and source.strip():
                cells.append(Cell(cell.get("id"), source, heading))
            elif cell["cell_type"] == "markdown":
                prose = re.sub(r"(?s)```.*?```", "", source)
                heading = [heading, *re.findall(r"(?m)^#+ +(.+)", prose)][-1]
    except (OSError, ValueError, LookupError, TypeError):
        return []
    return cells


def position(cell: Cell) -> int:
    """How many code cells are above it. One that has not been saved yet counts as the last."""
    cells = saved_cells()
    return next((at for at, saved in enumerate(cells) if saved.is_same_as(cell)), len(cells))


def directions(cell: Cell, line: str) -> str:
    """Cells show no names, so one is known by a line of its code and by the heading above it."""
    heading = next((saved.heading for saved in saved_cells() if saved.is_same_as(cell)), "")
    sentence = _("Run the cell that has this line:")
    if heading:
        sentence = _("Run the cell under “{heading}” that has this line:", heading=heading)
    return f"{sentence}\n    {textwrap.shorten(line, LONGEST_LINE, placeholder=' …')}"


def _bindings(node: ast.AST) -> Iterator[tuple[str, int]]:
    """The global names that the code binds, each with its line number."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, node.lineno
        case ast.alias():
            yield node.asname or node.name.partition(".")[0], node.lineno
        case ast.Name(ctx=ast.Store()):
            yield node.id, node.lineno
        case _ if not isinstance(node, _OWN_SCOPE):
            for child in ast.iter_child_nodes(node):
                yield from _bindings(child)

"""Reading a notebook that a learner saved, with whatever editor. Standard library only."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servinglab.errors import BadInputError
from servinglab.i18n import _

LARGEST_BYTES = 50_000_000


@dataclass(frozen=True)
class SavedCell:
    id: str
    source: str
    count: int  # its place in the order of running, or 0
    outcomes: dict[str, str]  # the status of each exercise whose check it shows


@dataclass(frozen=True)
class Saved:
    chapter: str
    kind: str
    cells: list[SavedCell]  # only those with code


def read_saved(path: Path) -> Saved:
    try:
        require_small(path.stat().st_size if path.is_file() else math.inf)
        return parse_saved(path.read_bytes())
    except OSError as error:
        raise BadInputError(_("It cannot be read: {reason}", reason=error.strerror)) from None


def require_small(size: float) -> None:
    if size > LARGEST_BYTES:
        raise BadInputError(_("A notebook is a file of at most 50 MB. Clear its outputs."))


def parse_saved(content: bytes) -> Saved:
    try:
        notebook = json.loads(content)
        about = notebook.get("metadata", {}).get("servinglab", {})
        cells = [_cell(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"]
        return Saved(str(about.get("chapter", "")), str(about.get("kind", "")), cells)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{type(error).__name__}: {error}"[:200]
        raise BadInputError(_("It is not a whole .ipynb file ({reason}).", reason=reason)) from None


def _cell(cell: Any) -> SavedCell:
    shown = (output.get("metadata") or {} for output in cell.get("outputs") or [])
    checks = [each["servinglab_check"] for each in shown if "servinglab_check" in each]
    outcomes = {str(check["exercise"]): str(check["status"]) for check in checks}
    count = cell["execution_count"] if isinstance(cell.get("execution_count"), int) else 0
    return SavedCell(str(cell.get("id", "")), "".join(cell["source"]), count, outcomes)

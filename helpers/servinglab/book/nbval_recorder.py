"""A pytest plug-in that saves the outputs and failures of nbval's cells, which nbval discards."""

from pathlib import Path
from typing import Any

import nbformat

FAILURE = "nbval_failure"  # The key in a cell's metadata.


def recording_of(notebook: Path) -> Path:
    return notebook.with_suffix(".executed")


def pytest_exception_interact(node: Any, report: Any) -> None:
    node.cell.metadata[FAILURE] = report.longreprtext


def pytest_sessionfinish(session: Any) -> None:
    for count, item in enumerate(session.items, 1):
        outputs = item.test_outputs  # None if the cell never ran
        item.cell.outputs = nbformat.from_dict(outputs or [])
        item.cell.execution_count = None if outputs is None else count
    for file in {item.parent for item in session.items}:
        nbformat.write(file.nb, recording_of(file.path))

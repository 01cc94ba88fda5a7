"""Running a notebook under nbval, which compares its outputs with the saved ones."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat

from servinglab.book import nbval_recorder
from servinglab.book.execute import (
    CELL_TIMEOUT_SECONDS,
    Execution,
    parameter_names,
    parameters_cell,
    where,
)
from servinglab.book.render import text_of
from servinglab.paths import write_whole
from servinglab.servers.guardian import end_with_parent

# nbval is a pytest plug-in. It gets a pytest of its own, with none of the caller's settings.
_COMMAND = [sys.executable, "-P", "-m", "pytest", "-c", os.devnull, "--rootdir=.", "--confcutdir=."]
_COMMAND += ["--disable-plugin-autoload", "-p", "nbval.plugin", "-p", nbval_recorder.__name__]
_COMMAND += ["--nbval-lax", "--nbval-current-env", f"--nbval-cell-timeout={CELL_TIMEOUT_SECONDS}"]
_COMMAND += ["--exitfirst", "--color=no", "--quiet", "--disable-warnings"]


def under_nbval(notebook: Any, relative: Path) -> Execution:
    """Run every cell in quick mode, and compare those tagged `nbval-check-output`.

    `relative` is the notebook's path in the workbook, whose folder gives it its language.
    """
    if "QUICK" in parameter_names(notebook):
        parameters_cell(notebook).source += "\nQUICK = True"
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="servinglab-nbval-") as scratch:
        path = Path(scratch, relative)
        write_whole(path, text_of(notebook))
        env = os.environ | {"SERVINGLAB_LANG": "en", "PYTEST_ADDOPTS": ""}
        status = subprocess.call(
            [*_COMMAND, path.name], cwd=path.parent, env=env, preexec_fn=end_with_parent
        )
        done = nbformat.read(nbval_recorder.recording_of(path), as_version=4)
    error = _first_error(done) or (f"nbval ended with exit code {status}" if status else "")
    return Execution(done, time.monotonic() - began, peak_gib=0, error=error)


def _first_error(notebook: Any) -> str:
    for cell in notebook.cells:
        if failure := cell.metadata.get(nbval_recorder.FAILURE):
            return f"{where(notebook, cell)}:\n{failure}"
        if cell.get("execution_count", 1) is None:
            return f"{where(notebook, cell)}: nbval skipped it"
    return ""

"""Running a notebook with papermill, in a scratch folder, and saying which cell failed."""

import ast
import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from servinglab.chapters import Chapter, Kind
from servinglab.diagnose.startup import readable
from servinglab.errors import BookError
from servinglab.machine.docker import triton_in_container
from servinglab.machine.hardware import GIB
from servinglab.machine.profiles import profile
from servinglab.sampling import Recording
from servinglab.servers.processes import descendants, memory_bytes, this_process

CELL_TIMEOUT_SECONDS = 1800


@dataclass
class Execution:
    """A notebook after it has run. `error` names the cell that failed, or is empty."""

    notebook: Any
    seconds: float
    peak_gib: float  # the kernel and its servers together
    error: str

    @property
    def skipped(self) -> int:
        return len(skipped_cells(self.notebook))

    def checks(self) -> Counter[str]:
        return Counter(status for _cell, status, _text in self._outcomes())

    def raise_if_failed(self) -> None:
        """In a solution, a check that did not pass is a failure too."""
        if self.error:
            raise BookError(self.error)
        if self.notebook.metadata["servinglab"]["kind"] == "solution":
            for cell, status, text in self._outcomes():
                if status != "passed":
                    raise BookError(f"{where(self.notebook, cell)}: {text}")

    def _outcomes(self) -> Iterator[tuple[Any, str, str]]:
        for cell in self.notebook.cells:
            results = [
                (output.metadata["servinglab_check"]["status"], output.data["text/plain"])
                for output in cell.get("outputs", [])
                if "servinglab_check" in output.get("metadata", {})
            ]
            if not results and "check" in cell.metadata.get("tags", []):
                results = [("missing", "the check gave no outcome")]
            for status, text in results:
                yield cell, status, text


def load(chapter: Chapter, kind: Kind, language: str) -> Any:
    return nbformat.read(chapter.notebook(kind, language), as_version=4)


def lacking_tags() -> set[str]:
    """The tags of the cells that this machine cannot run."""
    has = {"gpu": profile().name == "gpu", "docker": triton_in_container()}
    return {tag for tag, present in has.items() if not present}


def skipped_cells(notebook: Any) -> list[Any]:
    lacking = lacking_tags()
    return [cell for cell in notebook.cells if lacking & set(cell.metadata.get("tags", []))]


def parameters_cell(notebook: Any) -> Any:
    return next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))


def parameter_names(notebook: Any) -> set[str]:
    nodes = ast.walk(ast.parse(parameters_cell(notebook).source))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def execute(
    notebook: Any,
    parameters: Mapping[str, object] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    weigh: bool = False,
) -> Execution:
    """Run every cell. Parameters that the notebook does not have are left out.

    `weigh` finds the peak memory, which costs about 5% of a core.
    """
    logging.getLogger("papermill").setLevel(logging.ERROR)
    known = parameter_names(notebook)
    language = notebook.metadata["servinglab"]["language"]
    began = time.monotonic()
    error = None
    with (
        tempfile.TemporaryDirectory(prefix="servinglab-run-") as scratch,
        patch.dict(os.environ, {"SERVINGLAB_LANG": language, **(env or {})}),
        Recording(_memory_of_children if weigh else lambda: {"bytes": 0}, interval=1) as memory,
    ):
        source, result = Path(scratch, "source.ipynb"), Path(scratch, "result.ipynb")
        nbformat.write(notebook, source)
        try:
            papermill.execute_notebook(
                source,
                result,
                parameters={k: v for k, v in (parameters or {}).items() if k in known},
                cwd=scratch,
                progress_bar=False,
                execution_timeout=CELL_TIMEOUT_SECONDS,
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
            )
        except (papermill.PapermillExecutionError, DeadKernelError, CellTimeoutError) as raised:
            error = raised
        done = nbformat.read(result, as_version=4)
    # papermill swallows Ctrl+C, and marks even the cells that never ran as completed.
    if error is None and not all(cell.execution_count for cell in _code_cells(done)):
        raise KeyboardInterrupt
    for path in ("input_path", "output_path"):
        done.metadata["papermill"].pop(path, None)
    seconds = time.monotonic() - began
    return Execution(done, seconds, memory.peak("bytes") / GIB, _describe(done, error))


def where(notebook: Any, cell: Any) -> str:
    """Names a cell, with its chapter and language, for a message."""
    about = notebook.metadata["servinglab"]
    return f"chapter {about['chapter']} ({about['kind']}, {about['language']}), cell {cell.id}"


def _describe(notebook: Any, error: Exception | None) -> str:
    if error is None:
        return ""
    cell = [cell for cell in _code_cells(notebook) if cell.metadata["papermill"]["start_time"]][-1]
    detail = f"{type(error).__name__}: {error}"
    if isinstance(error, papermill.PapermillExecutionError):
        detail = "\n".join(readable("\n".join(error.traceback))[-25:])
    return f"{where(notebook, cell)}:\n{detail}"


def _code_cells(notebook: Any) -> list[Any]:
    return [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source]


def _memory_of_children() -> dict[str, float]:
    return {"bytes": memory_bytes(descendants([this_process()]))}

"""The GPU run: every lesson and solution, with no step skipped that this machine could run."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import nbformat

from servinglab.book import nbval_recorder
from servinglab.book.execute import (
    CELL_TIMEOUT_SECONDS,
    Execution,
    execute,
    lacking_tags,
    load,
    parameter_names,
    parameters_cell,
    where,
)
from servinglab.book.render import text_of
from servinglab.book.suite import Tally, _pytest
from servinglab.chapters import Chapter, Kind
from servinglab.errors import BookError
from servinglab.i18n import LANGUAGES
from servinglab.machine.docker import triton_in_container
from servinglab.machine.gpu import SKIPPED
from servinglab.machine.hardware import under_wsl
from servinglab.machine.nvidia import visible_gpus
from servinglab.paths import write_whole

KINDS: tuple[Kind, ...] = ("lesson", "solution")
RUNNERS = ("papermill", "nbval")

Run = tuple[Chapter, Kind, str, str]  # with its language and its runner


@dataclass
class Verdict:
    failures: list[str]
    beyond_this_machine: list[str] = field(default_factory=list)


def one_pass(chapters: Sequence[Chapter], turn: int) -> list[Run]:
    """Each notebook once. Any six turns in a row give it every language under both runners."""
    runs = []
    for chapter, (shift, kind) in product(chapters, enumerate(KINDS)):
        step = turn + chapter.number + shift
        runs.append((chapter, kind, LANGUAGES[step % len(LANGUAGES)], RUNNERS[step % len(RUNNERS)]))
    return runs


def full_matrix(chapters: Sequence[Chapter]) -> list[Run]:
    """One language at a time, so that a run that is cut short has seen the most chapters."""
    combinations = product(LANGUAGES, chapters, KINDS, RUNNERS)
    return [(chapter, kind, language, runner) for language, chapter, kind, runner in combinations]


def run_gpu_suite(runs: Sequence[Run], output: Path | None = None) -> int:
    total, listed = Tally(), []
    for chapter, kind, language, runner in runs:
        name = f"{chapter.slug}: {kind} in {language} under {runner}"
        print(f"\n== {name}", flush=True)
        began = time.monotonic()
        verdict = check_notebook(chapter, kind, language, runner, output)
        for failure in verdict.failures:
            print(failure)
        word = "FAILED" if verdict.failures else "ok"
        print(f"== {name}: {word} in {time.monotonic() - began:.0f} s", flush=True)
        headlines = [f"{runner}: {each.splitlines()[0].rstrip(':')}" for each in verdict.failures]
        total += Tally(int(not headlines), len(verdict.beyond_this_machine), headlines)
        listed += verdict.beyond_this_machine
    print()
    for step in dict.fromkeys(listed):
        print(f"NOT ON THIS MACHINE {step}")
    return total.report()


def check_notebook(
    chapter: Chapter, kind: Kind, language: str, runner: str, output: Path | None = None
) -> Verdict:
    """Run one notebook, save it under `output`, and say what went wrong in it."""
    relative = chapter.relative(kind, language)
    try:
        notebook = load(chapter, kind, language)
        done = execute(notebook) if runner == "papermill" else under_nbval(notebook, relative)
    except (OSError, RuntimeError, ValueError) as error:  # No notebook, or no kernel.
        return Verdict([f"chapter {chapter.slug} ({kind}, {language}) did not run: {error}"])
    if output:
        write_whole(output / runner / relative, text_of(done.notebook))
    return judge(done)


def judge(done: Execution) -> Verdict:
    """A step may be skipped only for what a runner need not have, and only where it has not."""
    excused = {"docker": not triton_in_container(), "two gpus": len(visible_gpus()) < 2}
    excused["native linux"] = under_wsl()
    verdict = Verdict([])
    for cell in done.notebook.cells:
        for need, text in _skips(cell).items():
            steps = verdict.beyond_this_machine if excused.get(need) else verdict.failures
            steps.append(f"{where(done.notebook, cell)}: {text}")
    try:
        done.raise_if_failed()
    except BookError as error:
        verdict.failures.append(str(error))
    return verdict


def _skips(cell: Any) -> dict[str, str]:
    """What the cell lacked, by the cards that it showed or else by its tags."""
    shown = {
        need: output.data["text/plain"].splitlines()[0]
        for output in cell.get("outputs", [])
        if (need := output.get("metadata", {}).get(SKIPPED))
    }
    tags = lacking_tags() & set(cell.metadata.get("tags", []))
    return shown or {tag: f"Skipped: it is tagged `{tag}`." for tag in sorted(tags)}


def under_nbval(notebook: Any, relative: Path) -> Execution:
    """In quick mode, comparing the cells tagged `nbval-check-output`, and skipping none."""
    if "QUICK" in parameter_names(notebook):
        parameters_cell(notebook).source += "\nQUICK = True"
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    names = {f"Cell {index}": where(notebook, cell) for index, cell in enumerate(code)}
    options = ["-p", nbval_recorder.__name__, "--nbval-lax", "--nbval-current-env", "--exitfirst"]
    options += [f"--nbval-cell-timeout={CELL_TIMEOUT_SECONDS}", "-q", "--disable-warnings"]
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="servinglab-nbval-") as scratch:
        path = Path(scratch, relative)  # Its folder gives the notebook its language.
        write_whole(path, text_of(notebook))
        tally = _pytest([*options, path.name], path.parent, names)
        done = nbformat.read(nbval_recorder.recording_of(path), as_version=4)
    left_out = [cell for cell in done.cells if cell.get("execution_count", 1) is None]
    errors = tally.failures or [f"{where(done, cell)}: nbval skipped it" for cell in left_out]
    return Execution(done, time.monotonic() - began, peak_gib=0, error="\n".join(errors))

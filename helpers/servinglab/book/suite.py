"""The whole test run: each stage in turn, then one count of passed, failed and skipped."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import nbformat

from servinglab.book.background import Background
from servinglab.book.execute import (
    CELL_TIMEOUT_SECONDS,
    execute,
    load,
    parameter_names,
    parameters_cell,
    skipped_cells,
    where,
)
from servinglab.book.selection import Selection
from servinglab.chapters import Chapter, all_chapters
from servinglab.errors import BookError
from servinglab.machine.hardware import compute_threads
from servinglab.paths import workbook

# One real chapter for each server, for the short run.
SMOKE_CHAPTERS = ("paged_attention", "gateway", "triton_export", "three_tier_app")
LAB_TESTS = "tests/test_labs.py"
REHEARSAL = "tests/rehearsal"
NO_PLUGINS = "--disable-plugin-autoload"  # Other packages' plugins slow every start of pytest.
# Its drills watch the whole machine's memory.
ALONE_CHAPTERS = ("fixing_ray",)
# Their checks hold however slowly they run.
PATIENT_CHAPTERS = ("start_here", "kv_cache", "paged_attention", "bigger_models", "triton_export")
IDLE_NICENESS = 10


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        failures = self.failures + other.failures
        return Tally(self.passed + other.passed, self.skipped + other.skipped, failures)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed, {self.skipped} skipped"

    def report(self) -> int:
        """Print the failures and the count. Returns the exit code."""
        for failure in self.failures:
            print(f"FAILED {failure}")
        print(self)
        return 1 if self.failures else 0


Stages = dict[str, Callable[[], Tally]]


@dataclass
class Lanes:
    first: Stages
    second: Stages  # The first lane helps with these once it is free.
    idle: Stages  # They take the processor time that the other two leave.
    alone: Stages


def run_suite(lanes: Lanes) -> int:
    results = {name: _run(name, stage) for name, stage in lanes.alone.items()}
    with (
        patch.dict(os.environ, _one_lanes_share() | _quick_python()),
        closing(Background(lanes.second)) as second,
        closing(Background(lanes.idle, niceness=IDLE_NICENESS)) as idle,
    ):
        for name, stage in chain(lanes.first.items(), second.take_back(), idle.take_back()):
            results |= {name: _run(name, stage)} | _collect(second) | _collect(idle)
        results |= _collect(second, wait=True) | _collect(idle, wait=True)
    print()
    total = sum(results.values(), Tally())
    for name in chain(lanes.alone, lanes.first, lanes.second, lanes.idle):
        if not ((tally := results.get(name)) and (tally.passed or tally.failures)):
            total.failures.append(f"{name}: it did not run")
    return total.report()


def _one_lanes_share() -> dict[str, str]:
    """With more threads than cores, an engine's threads spin while they wait for each other."""
    return {"OMP_NUM_THREADS": str(max(1, compute_threads() // 2)), "OMP_WAIT_POLICY": "passive"}


def _quick_python() -> dict[str, str]:
    folders = [os.environ.get("PYTHONPATH"), str(workbook() / "tests/startup")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def short_lanes() -> Lanes:
    lanes = _checks_and_tests(" and not slow")
    for chapter in (each for each in all_chapters() if each.name in SMOKE_CHAPTERS):
        lanes.second[f"{chapter.slug}: lesson under nbval"] = partial(check_lesson, chapter)
        lanes.second[f"{chapter.slug}: solution under papermill"] = partial(check_solution, chapter)
    return lanes


def all_lanes() -> Lanes:
    return _with_chapters(_checks_and_tests(""), all_chapters(), mistakes=True)


def chosen_lanes(chosen: Selection) -> Lanes:
    lanes = _checks_and_tests(" and not slow")
    if chosen.slow_tests:
        lanes.first["slow tests"] = _tests("slow", *chosen.slow_tests)
    if chosen.rehearsal:  # Through the command, because it runs in the other environment.
        rehearsal = partial(_tool, "servinglab", "test", "--rehearse-gpu", "start")
        lanes.second["GPU rehearsal: start"] = rehearsal
    return _with_chapters(lanes, chosen.chapters, mistakes=chosen.has_room)


def rehearse(parts: Iterable[str]) -> Tally:
    options = [NO_PLUGINS, "-v", "-o", "verbosity_subtests=0", "--durations=30"]
    return _pytest([*options, *(f"{REHEARSAL}/test_{part}.py" for part in parts)], workbook())


def _tests(marks: str, *files: str) -> Callable[[], Tally]:
    options = ["-q", "--durations=30", f"--ignore={LAB_TESTS}", *files, "-m", marks]
    return partial(_pytest, options, workbook())


def _checks_and_tests(more_marks: str) -> Lanes:
    idle: Stages = {
        "ruff check": partial(_tool, "ruff", "check"),
        "ruff format": partial(_tool, "ruff", "format", "--check"),
        "patient tests": _tests(f"patient{more_marks}"),
        "build --check": partial(_tool, "servinglab", "build", "--check"),
        "mypy": partial(_tool, "mypy"),
    }
    return Lanes({"tests": _tests(f"not patient{more_marks}")}, second={}, idle=idle, alone={})


def _with_chapters(lanes: Lanes, chapters: Iterable[Chapter], *, mistakes: bool) -> Lanes:
    for chapter in chapters:
        lane = lanes.idle if chapter.name in PATIENT_CHAPTERS else lanes.second
        lane = lanes.alone if chapter.name in ALONE_CHAPTERS else lane
        lane[f"{chapter.slug}: lesson under nbval"] = partial(check_lesson, chapter)
        lab, check = (
            ("mistakes and solution", check_lab) if mistakes else ("solution", check_solution)
        )
        lane[f"{chapter.slug}: {lab} under papermill"] = partial(check, chapter)
    return lanes


def _run(name: str, stage: Callable[[], Tally]) -> Tally:
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    return _announced(name, stage(), time.monotonic() - began)


def _collect(background: Background[Tally], *, wait: bool = False) -> dict[str, Tally]:
    results = {}
    for name, tally, output, seconds in background.finished(wait=wait):
        print(f"\n== {name}, in the background\n{output}", end="")
        results[name] = _announced(name, tally, seconds)
    return results


def _announced(name: str, tally: Tally, seconds: float) -> Tally:
    print(f"== {name}: {'FAILED' if tally.failures else 'ok'} in {seconds:.0f} s", flush=True)
    return tally


def check_lesson(chapter: Chapter) -> Tally:
    """Run it in quick mode, comparing the cells tagged `nbval-check-output`."""
    notebook = load(chapter, "lesson", chapter.test_language())
    if "QUICK" in parameter_names(notebook):
        parameters_cell(notebook).source += "\nQUICK = True"
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in skipped_cells(notebook):
        cell.metadata["tags"].append("nbval-skip")
    with tempfile.TemporaryDirectory(prefix="servinglab-nbval-") as scratch:
        path = Path(scratch, chapter.relative("lesson", chapter.test_language()))
        path.parent.mkdir(parents=True)
        nbformat.write(notebook, path)
        options = [NO_PLUGINS, "-p", "nbval.plugin", "--exitfirst", "-q"]
        options += ["--nbval-lax", "--nbval-current-env"]
        options += [f"--nbval-cell-timeout={CELL_TIMEOUT_SECONDS}", "--disable-warnings"]
        names = {f"Cell {index}": where(notebook, cell) for index, cell in enumerate(code)}
        return _pytest([*options, path.name], path.parent, names)


def check_lab(chapter: Chapter) -> Tally:
    return _pytest([NO_PLUGINS, "-q", LAB_TESTS, "-k", chapter.name], workbook())


def check_solution(chapter: Chapter) -> Tally:
    done = execute(load(chapter, "solution", chapter.test_language(shift=1)))
    try:
        done.raise_if_failed()
    except BookError as error:
        print(error)
        return Tally(failures=[str(error).splitlines()[0]])
    return Tally(done.checks()["passed"], done.skipped)


def _tool(*command: str) -> Tally:
    done = subprocess.run([sys.executable, "-P", "-m", *command], cwd=workbook(), check=False)
    return Tally(failures=[" ".join(command)]) if done.returncode else Tally(passed=1)


def _pytest(options: Sequence[str], folder: Path, names: dict[str, str] | None = None) -> Tally:
    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = [sys.executable, "-P", "-m", "pytest", f"--junitxml={report}", *options]
        english = os.environ | {"SERVINGLAB_LANG": "en"}
        status = subprocess.run(command, cwd=folder, env=english, check=False).returncode
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        for case in cases:
            name = case.get("name", "")
            if case.find("failure") is not None or case.find("error") is not None:
                tally.failures.append((names or {}).get(name, f"{case.get('classname')}::{name}"))
            elif case.find("skipped") is not None:
                tally.skipped += 1
            else:
                tally.passed += 1
    if status and not tally.failures:
        tally.failures.append(f"pytest {options[-1]} ended with exit code {status}")
    return tally

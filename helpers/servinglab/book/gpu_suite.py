"""The GPU run: every lesson and solution, with no step skipped that this machine could run.

pytest collects this module. It is in the package so that an installed workbook can test a card.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from servinglab.book import report
from servinglab.book.execute import Execution, execute, lacking_tags, load, where
from servinglab.book.nbval_run import under_nbval
from servinglab.book.render import text_of
from servinglab.chapters import Chapter, Kind
from servinglab.errors import BookError
from servinglab.i18n import LANGUAGES
from servinglab.machine.docker import triton_in_container
from servinglab.machine.gpu import SKIPPED
from servinglab.machine.hardware import under_wsl
from servinglab.machine.nvidia import visible_gpus
from servinglab.paths import PACKAGE, write_whole

KINDS: tuple[Kind, ...] = ("lesson", "solution")
RUNNERS = ("papermill", "nbval")
# xdist is not loaded, because the notebooks must take turns on the card.
PYTEST_OPTIONS = [os.path.realpath(__file__), "-c", os.devnull]
PYTEST_OPTIONS += [f"--rootdir={PACKAGE}", f"--confcutdir={PACKAGE}"]
PYTEST_OPTIONS += ["--import-mode=importlib", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
PYTEST_OPTIONS += ["-p", "timeout", "--timeout=7200", "--verbose", "--durations=0"]

Run = tuple[Chapter, Kind, str, str]  # with its language and its runner


@dataclass
class Verdict:
    """What went wrong in a notebook, and the steps that it may skip here."""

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


@dataclass(eq=False)
class Plan:
    """A pytest plug-in that makes one item of each run. `output` is where notebooks are saved."""

    runs: Sequence[Run]
    output: Path | None = None

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(report)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        names = ["-".join([chapter.slug, *how]) for chapter, *how in self.runs]
        cases = [(run, self.output) for run in self.runs]
        metafunc.parametrize(("run", "output"), cases, ids=names)


def test_notebook(run: Run, output: Path | None, request: pytest.FixtureRequest) -> None:
    verdict = check_notebook(*run, output)
    report.note_skipped(request.node, verdict.beyond_this_machine)
    if verdict.failures:
        pytest.fail("\n".join(verdict.failures), pytrace=False)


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
    """Only a step that needs Docker, two cards or native Linux may be skipped, and only without."""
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
    """Maps each thing that the cell lacked to a message, from its skip cards or else its tags."""
    shown = {
        need: output.data["text/plain"].splitlines()[0]
        for output in cell.get("outputs", [])
        if (need := output.get("metadata", {}).get(SKIPPED))
    }
    tags = lacking_tags() & set(cell.metadata.get("tags", []))
    return shown or {tag: f"Skipped: it is tagged `{tag}`." for tag in sorted(tags)}

"""A learner's progress, read from their saved notebooks and the passes noted beside them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from servinglab.book.saved import Saved, read_saved
from servinglab.chapters import Chapter, Kind, all_chapters
from servinglab.checks import earned
from servinglab.display import Output, markdown, show, table
from servinglab.errors import BadInputError
from servinglab.i18n import LANGUAGES, _

CELL_ID = "progress"
_SIGNS = {"not_attempted": "○", "wrong": "✗", "passed": "✓"}  # from worst to best


def show_progress() -> None:
    """Show how far the learner has come in the workspace that holds this notebook.

    Each chapter that was begun gets a row, with the share of its lesson's cells that have run
    and a mark for each exercise: ✓ passed, ✗ wrong or ○ not attempted. An exercise keeps its best
    mark, from any language. Only saved notebooks are read, so save yours first. Returns nothing.
    """
    here = Path.cwd()
    roots = (folder for folder in (here, *here.parents) if (folder / "labs").is_dir())
    workspace = next(roots, here)
    show(lambda: progress(workspace))


def progress(workspace: Path) -> Output:
    """The display that `show_progress` shows."""
    rows, passed, total = [], 0, 0
    # A new chapter has no notebooks until `build` has run.
    for chapter in (each for each in all_chapters() if each.notebook("lab", "en").is_file()):
        marks = _marks(workspace, chapter)
        passed, total = passed + marks.count("✓"), total + len(marks)
        share = max(map(_share_run, _copies(workspace, chapter, "lesson")), default=0)
        if share or set(marks) - {"○"}:
            rows.append([f"{chapter.number:02}", f"{share:.0%}", " ".join(marks)])
    paragraphs = [
        "**" + _("Exercises passed: {passed} of {total}", passed=passed, total=total) + "**"
    ]
    if rows:
        paragraphs.append(table([("", ":-"), (_("Lesson"), "-:"), (_("Exercises"), ":-")], rows))
    offers = sorted(workspace.glob("*/*/[0-9][0-9]_*.new*.ipynb"))
    if numbers := ", ".join(sorted({path.name[:2] for path in offers})):
        note = _(
            "Newer editions are beside your notebooks, with `.new` in their names: {chapters}",
            chapters=numbers,
        )
        paragraphs.append(note)
    return markdown("\n\n".join(paragraphs))


def exercises_of(chapter: Chapter) -> dict[str, str]:
    """The name under which each check reports its outcome, by the id of its cell."""
    names = {}
    for cell in read_saved(chapter.notebook("lab", "en")).cells:
        if cell.id.endswith("-check"):
            called = re.search(r"\bcheck\.(\w+)\(", cell.source)
            drill = f"drills.{cell.id.removesuffix('-check')}"
            names[cell.id] = f"{chapter.name}.{called[1]}" if called else drill
    return names


def _marks(workspace: Path, chapter: Chapter) -> list[str]:
    """For each exercise, its best outcome so far, in any language or edition."""
    cells = [cell for lab in _copies(workspace, chapter, "lab") for cell in lab.cells]
    marks = []
    for exercise in exercises_of(chapter).values():
        shown = {"not_attempted", *(cell.outcomes.get(exercise) for cell in cells)}
        if earned.has_passed(workspace, exercise):
            shown.add("passed")
        elif "passed" in shown:  # The notebook was run elsewhere, or by an earlier edition.
            earned.note(workspace, exercise)
        marks.append([sign for status, sign in _SIGNS.items() if status in shown][-1])
    return marks


def _share_run(lesson: Saved) -> float:
    """The fraction of the lesson's code cells that have been run."""
    ran = [cell.count > 0 for cell in lesson.cells if cell.source.strip()]
    return sum(ran) / max(1, len(ran))


def _copies(workspace: Path, chapter: Chapter, kind: Kind) -> Iterator[Saved]:
    """The learner's readable copies of one notebook, in every language and edition."""
    for language in LANGUAGES:
        folder = workspace / chapter.relative(kind, language).parent
        for path in folder.glob(f"{chapter.slug}*.ipynb"):
            with suppress(BadInputError):
                yield read_saved(path)

"""Working out which lab each file is, and which files are one person's copies of it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from servinglab.book.saved import SavedCell, parse_saved
from servinglab.chapters import Chapter, all_chapters
from servinglab.classroom.files import File
from servinglab.classroom.learners import book_folder, is_archive, name_of, owner_of
from servinglab.errors import BadInputError
from servinglab.i18n import _

MOST_LINES = 10_000
# What Brightspace and a repository hold beside the work.
_PAPERWORK = re.compile(
    r"index\.html|readme(\.\w+)*|license(\.\w+)?|requirements\.txt|.+\.py", re.I
)


@dataclass(frozen=True)
class Submission:
    learner: str
    path: Path
    chapter: Chapter | None
    cells: list[SavedCell] = field(default_factory=list)
    problem: str = ""  # why it cannot be graded
    is_solution: bool = False  # The file began as our solution.


def gather(files: Iterable[File]) -> list[list[Submission]]:
    """For each person and lab, the copies that they handed in."""
    chapters = all_chapters()
    groups: dict[object, list[Submission]] = {}
    for each in _without_attachments([read(file, chapters) for file in files]):
        groups.setdefault((owner_of(each.path), each.chapter or each.path), []).append(each)
    named = Counter((first.learner, first.chapter) for first, *_others in groups.values())
    for copies in groups.values():
        first = copies[0]
        if first.chapter and named[first.learner, first.chapter] > 1:
            copies[0] = replace(first, learner=f"{first.learner} [{first.path}]")
    return list(groups.values())


def read(file: File, chapters: Sequence[Chapter]) -> Submission:
    named = next((chapter for chapter in chapters if chapter.slug in file.path.name), None)
    found = Submission(name_of(file.path, file.top), file.path, named)
    if file.problem:
        return replace(found, problem=file.problem)
    try:
        saved = parse_saved(file.content)
    except BadInputError as error:
        is_notebook = file.path.suffix.lower() == ".ipynb"
        return replace(found, problem=str(error) if is_notebook else _("This is not a notebook."))
    if saved.kind in ("lesson", "contents"):
        return replace(found, chapter=None, problem=_("This is a lesson, not a lab."))
    # Other editors may drop our metadata.
    code = "\n".join(cell.source for cell in saved.cells)
    imported = (c for c in chapters if re.search(rf"checks import {c.name}\b", code))
    stated = (chapter for chapter in chapters if chapter.slug == saved.chapter)
    found = replace(found, chapter=next(stated, None) or next(imported, None) or named)
    if found.chapter is None:
        problem = _("It is not clear which lab this is. Put the lab's name in the file's name.")
        return replace(found, problem=problem)
    if code.count("\n") > MOST_LINES:
        return replace(found, problem=_("It has over {most} lines of code.", most=MOST_LINES))
    if saved.kind != "lab" and "solutions" in file.path.relative_to(file.top).parts:
        return found  # We put it there, so it counts as a lab that was not touched.
    return replace(found, cells=saved.cells, is_solution=saved.kind == "solution")


def _without_attachments(found: Sequence[Submission]) -> list[Submission]:
    """A file that is no notebook gets a row only if it may be all that someone handed in."""
    labs = [each for each in found if not each.problem]
    people = {owner_of(each.path).place for each in labs}
    workspaces = {book.parent for each in labs if (book := book_folder(each.path))}

    def is_attachment(each: Submission) -> bool:
        if not each.problem or each.path.suffix == ".ipynb" or is_archive(each.path):
            return False
        has_lab = each.learner in people or not workspaces.isdisjoint(each.path.parents)
        return has_lab or bool(labs and _PAPERWORK.fullmatch(each.path.name))

    return [each for each in found if not is_attachment(each)]

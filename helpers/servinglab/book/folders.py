"""Slips in the names of chapters and of what they define. `build` stops at these before it runs."""

import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from servinglab import lookup, plots, widgets
from servinglab.chapters import Chapter, all_chapters, is_importable, is_librarys
from servinglab.errors import BookError
from servinglab.paths import read_source


def require_sound(root: Path) -> None:
    if found := list(_problems(root)):
        raise BookError("\n".join(found))


def _problems(root: Path) -> Iterator[str]:
    chapters = all_chapters(root)
    for folder in sorted(lesson.parent.name for lesson in root.glob("chapters/[!_.]*/lesson.py")):
        if Chapter(root, folder) not in chapters:
            yield f"chapters/{folder}: begin its name with two digits and `_`, or it is no chapter"
    for chapter in chapters:
        yield from (f"chapters/{chapter.slug}: {problem}" for problem in _of_name(chapter))
    # An update can bring a chapter with the number or the name of an instructor's own.
    for first, second in combinations(chapters, 2):
        if first.number == second.number or first.name == second.name:
            yield f"chapters/{second.slug}: {first.slug} has that number or name; rename one folder"
    for part, package in (("pictures", plots), ("widgets", widgets)):
        owners = dict.fromkeys(vars(package), "the library")
        for name, chapter in lookup.offered(part):
            if (owner := owners.setdefault(name, chapter.slug)) != chapter.slug:
                yield f"chapters/{chapter.slug}/{part}.py: `{name}` is taken by {owner}; rename one"


def _of_name(chapter: Chapter) -> Iterator[str]:
    lab = chapter.source / "lab.py"
    if not is_importable(chapter.name):
        yield "labs import its name, so use small English letters, digits and `_`, and no keyword"
    elif is_librarys(chapter.name):
        yield f"the library has `servinglab.checks.{chapter.name}`; rename the folder"
    elif lab.is_file():
        for name in re.findall(r"^from servinglab\.checks import (\w+)", read_source(lab), re.M):
            if name != chapter.name:
                yield f"lab.py imports the checks of `{name}`; import `{chapter.name}`, its own"

"""Whose file it is, read from its path. Standard library only."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from servinglab.chapters import all_chapters
from servinglab.i18n import LANGUAGES

_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_")
_BRIGHTSPACE = re.compile(r"(?P<id>\d+)-\d+ - (?P<name>.+?) ?- .*\b20\d\d\D.*\d[_:]?\d\d")
_BLACKBOARD = re.compile(r"(?P<assignment_and_user>.+?_.+?)_attempt_\d{4}(-\d\d){5}")
_CANVAS = re.compile(
    r"(?:(?P<name>[^\W_A-Z]+)_)??(?:LATE_)?(?P<id>\d+|anon_[^\W_]+)_"
    r"(?:\d{3,}_(?P<file>.+?)(?:-\d+)?\.\w+|(?:text|link)\.html)"
)
_WORKSPACES = ("servinglab-workspace", "workspace")
_OWN_MARK = re.compile(r"(\.new(-\d+)?|_solution)+$")  # as our updates name a file
_LAB_COPY = re.compile(r"(-Copy\d+)+$")  # as JupyterLab does
# A browser or a file manager adds these to a second file of one name, whoever it came from.
_SAME_NAME_MARK = re.compile(r"(-Copy\d+| ?\(\d+\)| - Copy| #\d+|-\d{1,2})+$")


@dataclass(frozen=True)
class Owner:
    """Files with equal owners are certainly one person's. Any others are kept apart."""

    place: str  # a course system's name for the person, or a folder
    rest: str = ""  # what the file's name adds to that


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def book_folder(path: Path) -> Path | None:
    """The `labs` or `notebooks` folder of the workspace that holds this file."""
    for language, book in pairwise(path.parents):
        if language.name in LANGUAGES and _plain(book.name) in ("labs", "notebooks"):
            return book
    return None


@lru_cache(maxsize=100_000)
def owner_of(path: Path) -> Owner:
    if person := _in_course_system(path):
        return Owner(person)
    folder, rest = _folder(path), " ".join(_name_and_mark(path))
    for part in reversed([path, *path.parents]):
        # Names such as lab_2026_1001_kim.ipynb look like Canvas's, so the rest must agree too.
        if found := _CANVAS.fullmatch(part.name):
            inner = "" if part == path else f"{str(folder).removeprefix(str(part))}/{rest}"
            return Owner(_with_id(found), _without_lab(found["file"] or "") + inner)
    return Owner(str(folder), rest)


def name_of(path: Path, top: Path) -> str:
    """A course system's name, or what is left below `top` without the workbook's own names."""
    if person := _in_course_system(path):
        return person
    for found in filter(None, map(_CANVAS.fullmatch, path.relative_to(top).parts)):
        return _with_id(found)
    folders = [
        (folder, _plain(folder.name))
        for folder in reversed([_folder(path), *_folder(path).parents])
        if folder.name and _plain(folder.name) not in _WORKSPACES and not _wraps(folder)
    ]
    own = [_without_assignment(folder, name) for folder, name in folders if top in folder.parents]
    name, mark = _name_and_mark(path)
    parts = [part for part in [*own, name] if part] or [name for _path, name in folders[-1:]]
    return f"{'/'.join(parts)} {mark}".strip()


def _in_course_system(path: Path) -> str:
    """The person whom Moodle, Brightspace or Blackboard names in this path, if any."""
    for part in path.parts:
        if found := _MOODLE.match(part) or _BRIGHTSPACE.match(part):
            return _with_id(found)
        if found := _BLACKBOARD.match(part):
            # A user name may hold "_" too, so only the first one is taken to end the title.
            both = re.sub("|".join(_slugs()), "lab", found["assignment_and_user"])
            return both.split("_", 1)[-1]
    return ""


def _with_id(found: re.Match[str]) -> str:
    """Two people in a class can have the same name."""
    return f"{found['name']} ({found['id']})" if found["name"] else found["id"]


def _folder(path: Path) -> Path:
    if book := book_folder(path):
        return book if is_archive(book) else book.parent
    return path.parent.parent if path.parent.name == "solutions" else path.parent


def _name_and_mark(path: Path) -> tuple[str, str]:
    """`kim_NN_name (1).ipynb`, a copy of the lab NN_name, gives "kim" and "(1)"."""
    stem = _OWN_MARK.sub("", path.name if path.suffix != ".ipynb" else path.stem)
    if book_folder(path):
        stem = _OWN_MARK.sub("", _LAB_COPY.sub("", stem))
    if not any(slug in stem for slug in _slugs()):
        return _plain(stem), ""
    bare = _SAME_NAME_MARK.sub("", stem)
    return _without_lab(bare), stem.removeprefix(bare).strip(" -")


def _without_lab(stem: str) -> str:
    for slug in (slug for slug in _slugs() if slug in stem):
        before, _slug, after = stem.partition(slug)
        stem = " ".join(filter(None, [before.rstrip(" _-."), after.lstrip(" _-.")]))
    return stem


def _plain(name: str) -> str:
    return name[:-4] if name.lower().endswith(".zip") else name


def _wraps(folder: Path) -> bool:
    """Zipping a folder puts it in a file that is named after it, as Google Drive does."""
    named_after = re.match(rf"{re.escape(folder.name)}(\W|$)", folder.parent.stem)
    return is_archive(folder.parent) and bool(named_after)


def _without_assignment(folder: Path, name: str) -> str:
    """GitHub Classroom clones into ASSIGNMENT-submissions/ASSIGNMENT-USER."""
    parent = _plain(folder.parent.name)
    if parent.endswith("-submissions"):
        name = name.removeprefix(parent.removesuffix("submissions"))
    return _without_lab(name) if is_archive(folder) else name


@cache
def _slugs() -> list[str]:
    return [chapter.slug for chapter in all_chapters()]

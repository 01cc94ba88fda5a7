"""Marks in a CSV file that a spreadsheet opens rightly, and that later runs add to."""

import csv
import fcntl
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from servinglab.book.workspace import require_folder
from servinglab.classroom.files import readable
from servinglab.classroom.learners import owner_of
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import write_whole

COLUMNS = ("learner", "chapter", "exercise", "status", "detail", "file", "warning")
LARGEST_BYTES = 100_000_000
_REQUIRED = set(COLUMNS) - {"detail", "warning"}
_FORMULA = r'(?=[\s"]*[=+\-@＝＋－＠])'


@dataclass(frozen=True)
class Row:
    learner: str
    chapter: str
    exercise: str
    status: str
    detail: str
    file: Path
    warning: str = ""
    judged: bool = True  # If not, an earlier mark is worth more than this row.


def require_usable(path: Path) -> None:
    """The file is a sheet of ours, or can be made."""
    require_folder(path.absolute().parent)
    _Sheet(path)


def add(path: Path, rows: Sequence[Row]) -> list[str]:
    """Update these rows and keep all else. Returns the names that other files have there too."""
    path = path.resolve()
    with _locked(path.parent):
        sheet = _Sheet(path)  # Read each time, because it may be edited while we grade.
        namesakes = sheet.update(rows)
        sheet.save()
    return namesakes


def one_line(text: str) -> str:
    """Without line breaks, or the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


class _Sheet:
    """The instructor's own rows, columns, order and separator are kept as they are."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, readable(path.parent)
        self._separator, self._lines, self._header = _read(path)
        header = self._lines[self._header]
        for column in (column for column in COLUMNS if column not in _titles(header)):
            header += [""] * (max(map(len, self._lines)) - len(header)) + [column]
        self._places = {column: _titles(header).index(column) for column in COLUMNS}

    def update(self, rows: Sequence[Row]) -> list[str]:
        earlier: dict[object, list[str]] = {}
        names = set()
        chapters = {row.chapter for row in rows}
        for line in self._lines[self._header + 1 :]:
            if (cells := self._cells(line))["chapter"] in chapters:
                earlier[self._key(cells)] = line
                names.add((cells["learner"], cells["chapter"], cells["exercise"]))
        namesakes = []
        for row in rows:
            cells = self._written(row)
            if (line := earlier.get(self._key(cells), [])) and not row.judged:
                if self._cells(line)["status"] not in ("unreadable", "error"):
                    continue
            elif not line:
                self._lines.append(line)
                if (cells["learner"], row.chapter, row.exercise) in names and row.chapter:
                    namesakes.append(row.learner)
            # A name may have been put right by hand. A number may have lost its zeros.
            if any(map(str.isalpha, self._cells(line)["learner"])):
                del cells["learner"]
            line += [""] * (len(self._lines[self._header]) - len(line))
            for column, text in cells.items():
                line[self._places[column]] = text
        return list(dict.fromkeys(namesakes))

    def save(self) -> None:
        text = io.StringIO()
        first, *rest = self._lines
        if self._separator.join(first) == f"sep={self._separator}":  # Excel's hint is no row.
            text.write(f"sep={self._separator}\r\n")
        else:
            rest.insert(0, first)
        csv.writer(text, delimiter=self._separator).writerows(rest)
        mode = self._path.stat().st_mode if self._path.exists() else None
        # Without the byte-order mark, Excel reads Hangul in a legacy code page.
        write_whole(self._path, text.getvalue().encode("utf-8-sig"))
        if mode is not None:
            self._path.chmod(mode)

    def _cells(self, line: Sequence[str]) -> dict[str, str]:
        return {name: "".join(line[at : at + 1]).strip() for name, at in self._places.items()}

    def _written(self, row: Row) -> dict[str, str]:
        cells = {column: str(getattr(row, column)) for column in COLUMNS}
        if self._folder in row.file.parents:
            cells["file"] = str(row.file.relative_to(self._folder))
        # A spreadsheet that expects another separator also begins a cell after each of those.
        others = ",;".replace(self._separator, "")
        formula = re.compile(f"(^|[{others}]){_FORMULA}")
        return {column: formula.sub(r"\1'", one_line(text)) for column, text in cells.items()}

    def _key(self, cells: dict[str, str]) -> object:
        """By the file's owner, because two people can have one name."""
        file = re.sub(f"(^|[,;])'{_FORMULA}", r"\1", cells["file"])
        path = readable(os.path.normpath(self._folder / file))
        return owner_of(path) if cells["chapter"] else path, cells["chapter"], cells["exercise"]


def _read(path: Path) -> tuple[str, list[list[str]], int]:
    """The separator, the lines, and the index of the header among them."""
    if not path.exists():
        return ",", [list(COLUMNS)], 0
    if path.is_file() and path.stat().st_size <= LARGEST_BYTES:
        try:
            text = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInputError(
                _("{path} is not UTF-8. Save it as CSV UTF-8, or choose a new name.", path=path)
            ) from None
        if not text.strip():
            return ",", [list(COLUMNS)], 0
        for separator in ",;\t":
            with suppress(csv.Error):
                source = io.StringIO(text, newline="")
                lines = list(csv.reader(source, delimiter=separator, strict=True))
                for index, line in enumerate(lines):
                    if _REQUIRED.issubset(_titles(line)):
                        return separator, lines, index
    raise BadInputError(
        _(
            "{path} is not a sheet of marks, with the columns {columns}. Choose a new name.",
            path=path,
            columns=", ".join(column for column in COLUMNS if column in _REQUIRED),
        )
    )


def _titles(line: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in line]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two runs may add to one sheet. Locking the folder leaves no lock file behind."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""The files that were handed in, in folders and ZIP files. A ZIP file is never unpacked to disk."""

import io
import os
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from servinglab.book.saved import require_small
from servinglab.classroom.learners import book_folder, is_archive
from servinglab.errors import BadInputError
from servinglab.i18n import _

MOST_FILES = 20_000
MOST_LISTED = 500_000  # with the lessons, solutions and hidden files that are passed over
DEEPEST_ARCHIVE = 4
LARGEST_INNER_ARCHIVE = 1_000_000_000  # It is held in memory.
MOST_BYTES = 20_000_000_000
_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_UTF8_NAMES, _ENCRYPTED = 0x800, 0x1  # flags of a ZIP entry
_READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    path: Path  # absolute, with a ZIP file in it as if that were a folder
    top: Path  # the folder or ZIP file that was named, below which learners' names begin
    content: bytes = b""
    problem: str = ""  # why it cannot be read


class _Entry(NamedTuple):
    path: Path
    size: int
    read: Callable[[], bytes]
    on_disk: bool = False


def files_in(paths: Sequence[Path]) -> Iterator[File]:
    """Each file once. Of a workspace, only the labs; elsewhere every file, so none is missed."""
    for path in paths:
        if not path.exists():
            raise BadInputError(_("There is no file or folder at {path}.", path=path))
    walk = _Walk()
    for path in (Path(os.path.abspath(path)) for path in paths):
        if path.is_dir():
            yield from walk.files(_wanted(_listed(_folder_entries(path)), path), path)
        else:
            yield from walk.files([_disk_entry(path)], path if is_archive(path) else path.parent)
    if not walk.seen:
        raise BadInputError(_("There are no files to grade."))


def readable(path: str | Path) -> Path:
    """macOS stores Hangul as separate letters, and a file's name need not be UTF-8."""
    text = str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")
    return Path(unicodedata.normalize("NFC", text))


class _Walk:
    def __init__(self) -> None:
        self.seen: set[Path] = set()
        self._bytes = 0

    def files(self, entries: Sequence[_Entry], top: Path, depth: int = 0) -> Iterator[File]:
        for entry in (entry for entry in entries if entry.path not in self.seen):
            self.seen.add(entry.path)
            if len(self.seen) > MOST_FILES:
                raise _too_many()
            if self._bytes > MOST_BYTES:
                raise BadInputError(_("Grade at most 20 GB at once, counted after unpacking."))
            found = partial(File, readable(entry.path), readable(top))
            try:
                opened = self._open(entry, depth)
            except BadInputError as error:
                yield found(problem=str(error))
            except _READ_ERRORS as error:
                reason = getattr(error, "strerror", None) or error
                yield found(problem=_("It cannot be read: {reason}", reason=reason))
            else:
                if isinstance(opened, bytes):
                    yield found(opened)
                    continue
                with opened:
                    inner = _wanted(_listed(_archive_entries(opened, entry.path)), entry.path)
                    if not inner:
                        yield found(problem=_("There are no files to grade."))
                    yield from self.files(inner, top, depth + 1)

    def _open(self, entry: _Entry, depth: int) -> bytes | zipfile.ZipFile:
        if not is_archive(entry.path):
            require_small(entry.size)
        elif entry.on_disk:
            return zipfile.ZipFile(entry.path)
        elif depth >= DEEPEST_ARCHIVE or entry.size > LARGEST_INNER_ARCHIVE:
            raise BadInputError(_("This ZIP file is over 1 GB, or too deep in others. Unpack it."))
        self._bytes += entry.size
        content = entry.read()
        return zipfile.ZipFile(io.BytesIO(content)) if is_archive(entry.path) else content


def _listed(entries: Iterator[_Entry]) -> list[_Entry]:
    listed = list(islice(entries, MOST_LISTED + 1))
    if len(listed) > MOST_LISTED:
        raise _too_many()
    return sorted(listed, key=lambda entry: entry.path)


def _too_many() -> BadInputError:
    return BadInputError(_("Grade at most {most} files at once.", most=MOST_FILES))


def _wanted(entries: Sequence[_Entry], top: Path) -> list[_Entry]:
    books = {entry.path: book_folder(entry.path) for entry in entries}
    labs = {book for book in books.values() if book and book.stem == "labs"}

    def is_wanted(path: Path) -> bool:
        if any(map(_is_clutter, path.relative_to(top).parts)):
            return False
        if (book := books[path]) is None:
            return True
        if book.stem == "notebooks" and book.with_name("labs") in labs:
            return False
        # Solutions with no lab beside them are read, so that their sender gets a row.
        beside_lab = path.parent.name == "solutions" and path.parent.with_name(path.name) in books
        return path.suffix == ".ipynb" and not beside_lab

    return [entry for entry in entries if is_wanted(entry.path)]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _folder_entries(top: Path) -> Iterator[_Entry]:
    closed: list[OSError] = []
    for folder, inner, names in os.walk(top, onerror=closed.append):
        inner[:] = [name for name in inner if not _is_clutter(name)]
        yield from (_disk_entry(Path(folder, name)) for name in names)
    for error in closed:  # Reading it fails again, and so it gets a row that says why.
        yield _Entry(Path(error.filename), 0, Path(error.filename).read_bytes)


def _disk_entry(path: Path) -> _Entry:
    if not os.path.isfile(path):  # Reading a pipe would never end.
        return _Entry(path, 0, bytes)
    return _Entry(path, path.stat().st_size, path.read_bytes, on_disk=True)


def _archive_entries(archive: zipfile.ZipFile, top: Path) -> Iterator[_Entry]:
    times: Counter[Path] = Counter()
    for member in archive.infolist():
        *folders, name = _member_name(member).replace("\\", "/").split("/")
        if name in ("", ".", ".."):
            continue
        path = top.joinpath(*(folder for folder in folders if folder != ".."), name)
        times[path] += 1
        if times[path] > 1:  # A ZIP file can hold two people's files under one name.
            path = path.with_name(f"{path.stem} #{times[path]}{path.suffix}")
        yield _Entry(path, member.file_size, partial(_read_member, archive, member))


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Korean Windows writes its own code page."""
    if not member.flag_bits & _UTF8_NAMES:
        for encoding in ("utf-8", "cp949"):
            with suppress(UnicodeError):
                return member.filename.encode("cp437").decode(encoding)
    return member.filename


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # With any other method, zipfile unpacks more than it is asked for.
    is_usual = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if member.flag_bits & _ENCRYPTED or not is_usual:
        raise BadInputError(_("Its ZIP file has a password or an unusual compression. Unpack it."))
    with archive.open(member) as file:
        return file.read(member.file_size)

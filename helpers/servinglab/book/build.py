"""Generating every notebook from the chapter sources, and finding what is out of date."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import nbformat

from servinglab import lookup, plots, widgets
from servinglab.book import messages, outputs, render, translations
from servinglab.book.contents import contents
from servinglab.book.execute import execute
from servinglab.book.source import code_fingerprint, read_cells
from servinglab.book.syllabi import chapters_of, syllabus, syllabus_path
from servinglab.book.workshops import WORKSHOPS
from servinglab.chapters import Chapter, Kind, all_chapters
from servinglab.display import ALL_LANGUAGES
from servinglab.drills import cases
from servinglab.i18n import LANGUAGES
from servinglab.machine.report import one_line
from servinglab.paths import write_whole

KINDS: tuple[Kind, ...] = ("lesson", "lab", "solution")


class Edition:
    """One chapter's sources, with the outputs that its lessons will carry."""

    def __init__(self, chapter: Chapter) -> None:
        self.chapter = chapter
        self.cells = {part: read_cells(chapter.source / f"{part}.py") for part in ("lesson", "lab")}
        self.code = code_fingerprint(self.cells["lesson"])
        self.outputs = {language: outputs.committed(chapter, language) for language in LANGUAGES}
        self.passages = {
            language: translations.read_passages(chapter.source / f"{language}.md")
            for language in LANGUAGES
        }

    def needs_run(self) -> bool:
        return any(kept.stale(self.code, language) for language, kept in self.outputs.items())

    def run(self) -> None:
        """Execute the lesson once. The three languages then show the same numbers."""
        lesson = render.notebook(self.chapter, "lesson", "en", self.cells["lesson"], {})
        done = execute(lesson, env={ALL_LANGUAGES: "1"}, weigh=True)
        done.raise_if_failed()
        facts = {"seconds": round(done.seconds), "peak_gib": round(done.peak_gib, 1)}
        self.outputs = outputs.from_run(
            done.notebook, facts | {"code": self.code, "hardware": one_line()}
        )

    def notebook(self, kind: Kind, language: str) -> Any:
        part = "lesson" if kind == "lesson" else "lab"
        prose = {
            key.removeprefix(f"{part}/"): passage.text
            for key, passage in self.passages[language].items()
            if key.startswith(f"{part}/")
        }
        kept = self.outputs[language] if kind == "lesson" else None
        return render.notebook(self.chapter, kind, language, self.cells[part], prose, kept)

    def files(self) -> dict[Path, str]:
        return {
            self.chapter.relative(kind, language): render.text_of(self.notebook(kind, language))
            for kind in KINDS
            for language in LANGUAGES
        }

    def problems(self) -> Iterator[str]:
        english = {
            f"{part}/{cell.id}": cell
            for part, cells in self.cells.items()
            for cell in cells
            if not cell.is_code
        }
        for language, kept in self.outputs.items():
            lesson = self.chapter.relative("lesson", language)
            if reason := kept.stale(self.code, language):
                yield f"{lesson}: {reason}; run `servinglab build`"
            for path in outputs.local_paths(kept)[:1]:
                yield f"{lesson}: an output holds the local path {path}"
            if language != "en":
                for problem in translations.problems(english, self.passages[language]):
                    yield f"chapters/{self.chapter.slug}/{language}.md: {problem}"


def write(root: Path, files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        if _read(root / path) != text:
            write_whole(root / path, text)


def all_files(root: Path) -> dict[Path, str]:
    editions = [Edition(chapter) for chapter in all_chapters(root)]
    files = {path: text for edition in editions for path, text in edition.files().items()}
    for language in LANGUAGES:
        lessons = {edition.chapter: edition.notebook("lesson", language) for edition in editions}
        files[render.contents_path(language)] = render.text_of(contents(language, lessons))
        titles = {f"{c.number:02}": (c, render.title_of(made)) for c, made in lessons.items()}
        for name, workshop in WORKSHOPS.items():
            if titles.keys() >= set(chapters_of(workshop)):
                files[syllabus_path(name, language)] = syllabus(name, language, titles)
    return files


def problems(root: Path) -> Iterator[str]:
    """Everything that `build --check` fails on."""
    yield from messages.all_problems(root)
    yield from _names_given_twice()
    yield from cases.problems()
    for chapter in all_chapters(root):
        yield from Edition(chapter).problems()
    expected = all_files(root)
    for path, text in expected.items():
        if (found := _read(root / path)) != text:
            reason = _difference(found, text) if path.suffix == ".ipynb" else "stale"
            yield f"{path}: {reason}; run `servinglab build`"
        if len(text.encode()) > outputs.LARGEST_NOTEBOOK:
            yield f"{path}: larger than {outputs.LARGEST_NOTEBOOK} bytes"
    for folder in ("notebooks", "labs"):
        for stray in sorted((root / folder).rglob("*.ipynb")):
            if stray.relative_to(root) not in expected and ".ipynb_checkpoints" not in stray.parts:
                yield f"{stray.relative_to(root)}: no chapter generates this; remove it"


def _names_given_twice() -> Iterator[str]:
    for part, package in (("pictures", plots), ("widgets", widgets)):
        taken = set(vars(package))
        for name, chapter in lookup.offered(part):
            if name in taken:
                yield f"chapters/{chapter.slug}/{part}.py: {package.__name__}.{name} is taken"
            taken.add(name)


def _difference(found: str, expected: str) -> str:
    try:
        cells = nbformat.reads(found, as_version=4).cells
    except (ValueError, AttributeError, nbformat.ValidationError):
        return "missing or unreadable"
    present = {cell.id: cell.source for cell in cells}
    for cell in nbformat.reads(expected, as_version=4).cells:
        if cell.cell_type == "code" and present.get(cell.id) != cell.source:
            return f"the code in cell {cell.id} differs from the chapter's source"
    return "stale"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

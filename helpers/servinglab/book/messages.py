"""Keeping the translations of the library and of each chapter in step with their code."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Formatter

from servinglab.chapters import Chapter, all_chapters
from servinglab.errors import BookError
from servinglab.i18n import LANGUAGES, LOCALES, translations_in
from servinglab.paths import PACKAGE


def all_problems(root: Path) -> Iterator[str]:
    """A chapter translates its own messages, except those that the library has too."""
    shared = library_messages()
    own = {chapter: chapter_messages(chapter) for chapter in all_chapters(root)}
    for language in LANGUAGES[1:]:
        library = translations_in(LOCALES, language)
        yield from (f"locales/{language}.json: {each}" for each in problems(shared, library))
        first_seen: dict[str, tuple[str, str]] = {}
        for chapter, messages in own.items():
            file = f"chapters/{chapter.slug}/{language}.json"
            translated = translations_in(chapter.source, language)
            borrowed = {english: library[english] for english in library.keys() & messages}
            yield from (f"{file}: {each}" for each in problems(messages, translated | borrowed))
            for english, text in translated.items():
                other_text, other_file = first_seen.setdefault(english, (text, file))
                if text != other_text:
                    yield f"{file}: {other_file} translates this differently: {english!r}"


def library_messages() -> list[str]:
    in_a_wheel = PACKAGE / "workbook"
    return _messages_in(p for p in PACKAGE.rglob("*.py") if not p.is_relative_to(in_a_wheel))


def chapter_messages(chapter: Chapter) -> list[str]:
    return _messages_in(p for p in chapter.source.glob("*.py") if p.stem not in ("lesson", "lab"))


def _messages_in(paths: Iterable[Path]) -> list[str]:
    found = []
    for path in sorted(paths):
        for node in ast.walk(ast.parse(path.read_bytes(), path)):
            match node:
                case ast.Call(func=ast.Name("_" | "Later"), args=[ast.Constant(value=str(text))]):
                    found.append(text)
                case ast.Call(func=ast.Name("_" | "Later" as name)):
                    raise BookError(f"{path}:{node.lineno}: `{name}` takes one literal string")
    return list(dict.fromkeys(found))


def problems(messages: list[str], translated: Mapping[str, str]) -> Iterator[str]:
    for english in sorted(translated.keys() - set(messages)):
        yield f"no longer used: {english!r}"
    for english in messages:
        if not translated.get(english):
            yield f"not translated: {english!r}"
        elif _fields(english) != _fields(translated[english]):
            yield f"the {{fields}} differ: {english!r}"


def _fields(message: str) -> set[tuple[str | None, ...]] | None:
    try:
        return {field[1:] for field in Formatter().parse(message) if field[1] is not None}
    except ValueError:
        return None

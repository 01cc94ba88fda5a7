"""Making a chapter's folder from the small working chapter in `chapters/_template/`."""

import re

from servinglab.book.source import prose_fingerprint, read_cells
from servinglab.chapters import Chapter
from servinglab.i18n import LANGUAGES


def create(chapter: Chapter) -> None:
    """Copy the template into the chapter's folder, under its name and number."""
    template = chapter.source.with_name("_template")
    title = chapter.name.replace("_", " ").capitalize()
    texts = {
        path.name: re.sub(r"\bNN\b", f"{chapter.number:02}", path.read_text(encoding="utf-8"))
        .replace("my_topic", chapter.name)
        .replace("My topic", title)
        for path in template.iterdir()
        if path.is_file() and not path.name.startswith(".")
    }
    translations = {name: texts.pop(name) for name in (f"{code}.md" for code in LANGUAGES[1:])}
    _write_new(chapter, texts)
    # The name is in the English prose too, so the translations' headers need its new hashes.
    for source in ("lesson.py", "lab.py"):
        cells = zip(read_cells(template / source), read_cells(chapter.source / source), strict=True)
        for old, new in ((prose_fingerprint(old), prose_fingerprint(new)) for old, new in cells):
            translations = {name: text.replace(old, new) for name, text in translations.items()}
    _write_new(chapter, translations)


def _write_new(chapter: Chapter, texts: dict[str, str]) -> None:
    chapter.source.mkdir(exist_ok=True)
    for name, text in texts.items():
        with (chapter.source / name).open("x", encoding="utf-8") as file:
            file.write(text)

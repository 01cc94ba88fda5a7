"""A workshop on paper: its timetable, lessons and exercises, in one HTML file."""

import html
import re
from collections.abc import Iterator
from typing import Any

import nbformat
from markdown_it import MarkdownIt

from servinglab.book.render import title_of
from servinglab.book.syllabi import overview
from servinglab.book.workshops import Workshop
from servinglab.i18n import speaking, translated
from servinglab.paths import workbook, workshop_files

_STYLE = """
@page { margin: 18mm }
body { font: 10.5pt/1.5 system-ui, "Noto Sans CJK KR", sans-serif; color: #111;
       max-width: 46em; margin: auto; padding: 1em; word-break: keep-all }
section { break-before: page }
h1, h2 { break-after: avoid; line-height: 1.25 }
pre { font-size: 8.5pt; white-space: pre-wrap; overflow-wrap: anywhere; break-inside: avoid;
      border-left: 3px solid #999; padding: .3em .8em }
pre.answer { border: 1px solid #999; padding-bottom: 7em }
table { border-collapse: collapse; break-inside: avoid }
th, td { border-bottom: 1px solid #ccc; padding: .2em .7em; vertical-align: top }
img { max-width: 100% }
"""
# Of the reader's screen, or of our machine's run.
_LEFT_OUT = ("navigation", "provenance")


def handout(name: str, language: str) -> str:
    """Outputs are left out, because they would answer every "Predict"."""
    workshop = Workshop.read(workshop_files(workbook())[name])
    lessons = {c: nbformat.read(c.notebook("lesson", language), 4) for c in workshop.chapters}
    titles = {chapter: title_of(lesson) for chapter, lesson in lessons.items()}
    with speaking(language):
        title = translated(workshop.title)
        parts = [_prose(overview(workshop, titles, lambda text, _chapter, _kind: text))]
    for slot in workshop.timetable:
        if slot.chapter:
            path = slot.chapter.notebook("lab" if slot.lab else "lesson", language)
            parts.append(f"<section>{''.join(_cells(nbformat.read(path, 4)))}</section>")
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    body = "\n".join(parts)
    return (
        f'<!doctype html>\n<html lang="{language}"><head>{head}</head><body>{body}</body></html>\n'
    )


def _cells(notebook: Any) -> Iterator[str]:
    names = {cell.id for cell in notebook.cells}
    for cell in (cell for cell in notebook.cells if cell.id not in _LEFT_OUT):
        if cell.cell_type == "markdown":
            yield _prose(cell.source)
        elif cell.id == "picture":
            for output in (each for each in cell.outputs if "image/png" in each.get("data", {})):
                alt = html.escape(output.metadata["image/png"]["alt"])
                yield f'<img alt="{alt}" src="data:image/png;base64,{output.data["image/png"]}">'
        else:
            is_stub = f"{cell.id}-check" in names and cell.source.endswith("...")
            room = ' class="answer"' if is_stub else ""
            yield f"<pre{room}>{html.escape(cell.source)}</pre>"


def _prose(markdown: str) -> str:
    renderer = MarkdownIt("commonmark", {"html": False}).enable("table")
    page: str = renderer.render(re.sub(r"\$\$(.+?)\$\$", _plain_formula, markdown))
    return re.sub(r"</?a\b[^>]*>", "", page)  # Paper has no links.


def _plain_formula(found: re.Match[str]) -> str:
    """The workbook's formulas are products of words, which need no typesetter."""
    return "> " + re.sub(r"\\text\{(.*?)\}", r"\1", found[1]).replace(r"\times", "×")

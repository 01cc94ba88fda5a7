"""The contents page that JupyterLab opens first."""

from collections.abc import Mapping
from typing import Any

from nbformat.v4 import new_code_cell, new_markdown_cell

from servinglab.book import progress
from servinglab.book.render import LANGUAGE_NAMES, assemble, contents_path, link, title_of
from servinglab.chapters import Chapter
from servinglab.i18n import _, speaking


def contents(language: str, lessons: Mapping[Chapter, Any]) -> Any:
    here = contents_path(language)
    with speaking(language):
        rows = [f"| | {_('Lesson')} | {_('Lab')} | {_('Machine time')} |", "|:-|:-|:-|-:|"]
        for chapter, lesson in lessons.items():
            seconds = lesson.metadata["servinglab"].get("run", {}).get("seconds", "?")
            columns = [
                f"{chapter.number:02}",
                link(title_of(lesson), chapter.relative("lesson", language), here),
                link(_("Exercises"), chapter.relative("lab", language), here),
                _("{seconds} s", seconds=seconds),
            ]
            rows.append(f"| {' | '.join(columns)} |")
        others = [link(name, contents_path(code), here) for code, name in LANGUAGE_NAMES.items()]
        opening = [
            "# servinglab",
            _("Learn model serving by running the real servers, and measure what you are told."),
            _("To bring your progress up to date, save your notebooks and run the cell below."),
        ]
        paragraphs = [
            "\n".join(rows),
            _(
                "**New to notebooks?** Open a lesson and press Shift+Enter to run one cell at a "
                "time. Each lesson stands alone, so you can also run it whole from the Run menu."
            ),
            _(
                "**Nothing is left running.** A server ends when you stop it, interrupt a cell or "
                "restart the kernel. Closing a tab leaves its kernel alive. To end every server "
                "of your notebooks, choose **File > New > Terminal** and run `servinglab stop`."
            ),
            _(
                "**Your work is kept.** These notebooks are your own copies, and one that you have "
                "changed is never overwritten. After an update, its new edition appears beside it."
            ),
            " · ".join(others),
            _("The Korean and Indonesian texts are model-translated."),
        ]
    cells = [
        new_markdown_cell("\n\n".join(opening), id="opening"),
        new_code_cell(
            "from servinglab import show_progress\n\nshow_progress()", id=progress.CELL_ID
        ),
        new_markdown_cell("\n\n".join(paragraphs), id="contents"),
    ]
    return assemble(cells, {"kind": "contents", "language": language})

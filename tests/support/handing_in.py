"""Lab 02 as learners hand it in. Its first two exercises need no server."""

import csv
import io
import zipfile

import nbformat

from servinglab.book.execute import load
from servinglab.chapters import named
from servinglab.classroom.files import files_in
from servinglab.classroom.submissions import gather
from servinglab.paths import write_whole

PAGED = named("02")
NAME = f"{PAGED.slug}.ipynb"
RIGHT = "def blocks_needed(tokens, block_size):\n    return -(-tokens // block_size)"
WRONG = "def blocks_needed(tokens, block_size):\n    return tokens // block_size"


def hand_in(path, language="en", edit=None, **sources):
    notebook = load(PAGED, "lab", language)
    for cell in notebook.cells:
        cell.source = sources.get(cell.id.replace("-", "_"), cell.source)
    if edit:
        edit(notebook)
    write_whole(path, nbformat.writes(notebook))
    return path


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def gathered(*paths):
    return gather(files_in(paths))


def rows_of(sheet, separator=","):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))

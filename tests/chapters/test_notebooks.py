"""What a reader finds in the committed notebooks."""

import re
import statistics

import nbformat
import pytest

from servinglab.book.execute import load
from servinglab.chapters import all_chapters
from servinglab.drills.cases import all_cases
from support import ROOT

CASES = all_cases()
chapters = pytest.mark.parametrize("chapter", all_chapters(), ids=lambda chapter: chapter.name)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pictures(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return [output for output in outputs if "image/png" in output.get("data", {})]


def is_a_broken_config(cell):
    return cell.id in CASES and CASES[cell.id].config in cell.source


@chapters
def test_a_lesson_has_short_cells_and_compared_outputs(chapter):
    cells = code_cells(load(chapter, "lesson", "en"))
    assert statistics.median(len(cell.source.splitlines()) for cell in cells) <= 6
    compared = [cell for cell in cells if "nbval-check-output" in cell.metadata.get("tags", [])]
    assert len(compared) >= 2
    assert all(cell.outputs for cell in compared)
    assert not [out for cell in cells for out in cell.outputs if out.get("name") == "stderr"]


@chapters
def test_pictures_and_their_alt_text_are_translated(chapter):
    languages = {"en", *chapter.settings.languages}
    versions = [pictures(load(chapter, "lesson", language)) for language in languages]
    assert len(versions[0]) >= 2
    for same_picture in zip(*versions, strict=True):
        assert len({out.metadata["image/png"]["alt"] for out in same_picture}) == len(languages)


@chapters
def test_a_lab_gives_nothing_away(chapter):
    cells = code_cells(load(chapter, "lab", "en"))
    stubs = sum(cell.source.endswith("...") or is_a_broken_config(cell) for cell in cells)
    assert stubs == sum("check" in cell.metadata.get("tags", []) for cell in cells)
    assert not any(cell.outputs for cell in cells)


def test_every_relative_link_leads_somewhere():
    patterns = ("README*.md", "docs/*.md", "syllabi/*/*.md")
    pages = {path: path.read_text() for pattern in patterns for path in ROOT.glob(pattern)}
    for path in [*ROOT.glob("notebooks/**/*.ipynb"), *ROOT.glob("labs/**/*.ipynb")]:
        cells = nbformat.read(path, as_version=4).cells
        pages[path] = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    links = [
        (p, link) for p, text in pages.items() for link in re.findall(r"\]\(([^):#]+)[)#]", text)
    ]
    assert links
    assert [(path, link) for path, link in links if not (path.parent / link).exists()] == []


def test_translations_avoid_the_words_that_the_glossary_rules_out():
    rows = re.findall(r"^\|.*\| (\S[^|]*) \|$", (ROOT / "docs/glossary.md").read_text(), re.M)
    words = [word for row in rows[1:] for word in row.split(", ")]
    assert "peladen" in words
    patterns = ["chapters/*/*.md", "chapters/*/*.json", "syllabi/*.json", "README.*.md"]
    patterns += ["helpers/servinglab/locales/*.json"]
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        assert [word for word in words if word in path.read_text().lower()] == [], path

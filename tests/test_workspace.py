"""A learner's work survives every later `servinglab lab`."""

from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from servinglab.book.workspace import MANIFEST, fill
from servinglab.paths import write_whole

LESSON, LAB = Path("notebooks/en/a.ipynb"), Path("labs/en/a.ipynb")


def publish(source, code):
    for name in (LESSON, LAB):
        write_whole(source / name, nbformat.writes(new_notebook(cells=[new_code_cell(code)])))


def change(path, edit):
    notebook = nbformat.read(path, 4)
    edit(notebook)
    nbformat.write(notebook, path)
    return path.read_bytes()


def code_in(path):
    return nbformat.read(path, 4).cells[0].source


@pytest.fixture
def folders(tmp_path):
    """A workspace from the first edition, and a book that has moved on to the second."""
    source, workspace = tmp_path / "book", tmp_path / "내 작업"
    publish(source, "first")
    fill(workspace, source)
    publish(source, "second")
    return workspace, source


@pytest.mark.parametrize(
    "edit",
    [
        lambda notebook: notebook.cells[0].update(source="my answer"),
        lambda notebook: notebook.cells[0].outputs.append(new_output("stream", text="my result")),
        lambda notebook: notebook.cells.append(new_code_cell("my note")),
    ],
)
def test_work_is_kept_and_the_rest_is_updated(folders, edit):
    workspace, source = folders
    mine = change(workspace / LAB, edit)
    change(workspace / LESSON, lambda opened: opened.metadata.update(language_info={"name": "py"}))
    for _launch in range(2):
        assert fill(workspace, source) == [LAB]
    assert (workspace / LAB).read_bytes() == mine
    assert code_in(workspace / LESSON) == "second"


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"copied": 3, "cells": [1]}', b"\xff\xfe{"])
def test_damaged_files_lose_nothing(folders, damage):
    workspace, source = folders
    for name in (MANIFEST, LAB):
        (workspace / name).write_bytes(damage)
    assert fill(workspace, source) == [LAB, LESSON]
    assert (workspace / LAB).read_bytes() == damage


def test_deleting_a_notebook_brings_a_fresh_one(folders):
    workspace, source = folders
    (workspace / LAB).unlink()
    assert fill(workspace, source) == []
    assert code_in(workspace / LAB) == "second"


def test_a_real_lesson_keeps_only_its_opening_picture(tmp_path):
    fill(tmp_path)
    lesson = nbformat.read(tmp_path / "notebooks/ko/02_paged_attention.ipynb", 4)
    nbformat.validate(lesson)
    assert [cell.id for cell in lesson.cells if cell.get("outputs")] == ["picture"]

"""A learner's edits survive every later `servinglab lab`."""

from pathlib import Path

import pytest

from servinglab.book.workspace import MANIFEST, fill
from servinglab.paths import write_whole

LESSON, LAB = Path("notebooks/en/a.ipynb"), Path("labs/en/a.ipynb")


@pytest.fixture
def folders(tmp_path):
    source, workspace = tmp_path / "book", tmp_path / "내 작업"
    for name in (LESSON, LAB):
        write_whole(source / name, "first edition")
    fill(workspace, source)
    (workspace / LAB).write_text("my answers")
    for name in (LESSON, LAB):
        write_whole(source / name, "second edition")
    return workspace, source


def test_untouched_notebooks_are_updated_and_edited_ones_kept(folders):
    workspace, source = folders
    for _launch in range(2):
        assert fill(workspace, source) == [LAB]
    assert (workspace / LESSON).read_text() == "second edition"
    assert (workspace / LAB).read_text() == "my answers"


@pytest.mark.parametrize("damage", ["", "[]", '{"copied": 3}'])
def test_a_damaged_manifest_loses_nothing(folders, damage):
    workspace, source = folders
    (workspace / MANIFEST).write_text(damage)
    fill(workspace, source)
    assert (workspace / LAB).read_text() == "my answers"


def test_deleting_a_notebook_brings_a_fresh_one(folders):
    workspace, source = folders
    (workspace / LAB).unlink()
    assert fill(workspace, source) == []
    assert (workspace / LAB).read_text() == "second edition"

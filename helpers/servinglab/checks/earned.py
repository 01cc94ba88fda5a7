"""The checks that have ever passed in a workspace. Standard library only.

A notebook keeps only a cell's latest output, so a pass is also noted here, as an empty file.
"""

from contextlib import suppress
from pathlib import Path

FOLDER = ".passed"


def note_here(exercise: str) -> None:
    """Only a lab counts. Its kernel runs in WORKSPACE/labs/LANGUAGE, and a solution's does not."""
    with suppress(OSError):
        if (labs := Path.cwd().parent).name == "labs":
            note(labs.parent, exercise)


def note(workspace: Path, exercise: str) -> None:
    with suppress(OSError):  # Only a workspace has the folder.
        (workspace / FOLDER / exercise).touch()


def has_passed(workspace: Path, exercise: str) -> bool:
    return (workspace / FOLDER / exercise).exists()

"""The workshops. Each is a file `syllabi/NAME.toml`, with a title, a goal and a timetable."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PlainValidator, PositiveInt, ValidationInfo, model_validator

from servinglab.book.source import read_cells
from servinglab.chapters import Chapter, named
from servinglab.paths import workshop_files
from servinglab.settings import Languages, Line, Table


def _chapter(name: object, reading: ValidationInfo) -> Chapter:
    return named(str(name), root=reading.context)


class Slot(Table):
    """One row of a timetable: a chapter's lesson, its lab, or an activity such as a break."""

    lesson: Annotated[Chapter, PlainValidator(_chapter)] | None = None
    lab: Annotated[Chapter, PlainValidator(_chapter)] | None = None
    activity: Line = ""
    exercises: list[PositiveInt] = Field(default=[])  # Without any, it is the whole lab.
    minutes: PositiveInt = 0  # If the file gives none, they are the chapter's.

    @property
    def chapter(self) -> Chapter | None:
        return self.lesson or self.lab

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(map(bool, (self.lesson, self.lab, self.activity))) != 1:
            raise ValueError("give exactly one of `lesson`, `lab` and `activity`")
        if self.exercises:
            if not self.lab:
                raise ValueError("only a `lab` has `exercises`")
            count = sum("check" in cell.tags for cell in read_cells(self.lab.source / "lab.py"))
            if max(self.exercises) > count:
                raise ValueError(f"the last exercise of {self.lab.slug} is number {count}")
        if not self.minutes:
            if not (usual := self.chapter and self.chapter.settings.minutes):
                raise ValueError("give its `minutes`")
            self.minutes = usual.lesson if self.lesson else usual.lab
        return self


class Workshop(Table):
    title: Line
    goal: Line = ""
    languages: Languages
    timetable: list[Slot]

    @property
    def chapters(self) -> list[Chapter]:
        """The chapters that it teaches, in order."""
        return list(dict.fromkeys(slot.chapter for slot in self.timetable if slot.chapter))

    @property
    def texts(self) -> list[str]:
        """The English that ko.json and id.json in `syllabi/` translate."""
        texts = [self.title, self.goal, *(slot.activity for slot in self.timetable)]
        return [text for text in texts if text]


def all_workshops(root: Path) -> dict[str, Workshop]:
    """Each workshop of the workbook at `root`, by its name."""
    return {name: Workshop.read(path, context=root) for name, path in workshop_files(root).items()}

"""A workshop's syllabus, as Markdown: its timetable, and each chapter's notes for instructors."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

from servinglab.book.render import link
from servinglab.book.workshops import Slot, Workshop
from servinglab.chapters import Chapter, Kind
from servinglab.display import table
from servinglab.i18n import _, speaking, translated

Titles = Mapping[Chapter, str]
# Given a text, a chapter and one of its notebooks, returns the text as the page shows it.
Linker = Callable[[str, Chapter, Kind], str]


def syllabus_path(name: str, language: str) -> Path:
    return Path("syllabi", language, f"{name}.md")


def syllabus(name: str, workshop: Workshop, language: str, titles: Titles) -> str:
    def linked(text: str, chapter: Chapter, kind: Kind) -> str:
        return link(text, chapter.relative(kind, language), syllabus_path(name, language))

    with speaking(language):
        paragraphs = [
            overview(workshop, titles, linked),
            _("The minutes are estimates. They have not been timed with a class."),
            f"## {_('The day before')}",
            _("On every machine, download everything and try one lesson. Then print the handout."),
            "```bash\n./servinglab prefetch\n"
            + "".join(f"./servinglab run {first.number:02}\n" for first in workshop.chapters[:1])
            + f"./servinglab handout {name} --lang {language}\n```",
            _(
                "[Running a workshop]({page}) covers a shared server, a shared machine and "
                "grading.",
                page="../../docs/instructor/workshops.md",
            ),
            f"## {_('Chapter by chapter')}",
        ]
        for chapter in workshop.chapters:
            notes = _notes(chapter, workshop, titles, linked)
            if items := [f"- **{label}:** {text}" for label, text in notes if text]:
                paragraphs += [f"### {_heading(chapter, titles)}", "\n".join(items)]
    return "\n\n".join(paragraphs) + "\n"


def overview(workshop: Workshop, titles: Titles, linked: Linker) -> str:
    """The workshop's title, goal and timetable, in the current language."""
    starts = accumulate((slot.minutes for slot in workshop.timetable), initial=0)
    rows = [
        [f"{start // 60}:{start % 60:02}", slot.minutes, _describe(slot, titles, linked)]
        for slot, start in zip(workshop.timetable, starts, strict=False)
    ]
    timetable = table([(_("Start"), "-:"), (_("Minutes"), "-:"), ("", ":-")], rows)
    paragraphs = [f"# {translated(workshop.title)}", translated(workshop.goal), timetable]
    return "\n\n".join(filter(None, paragraphs))


def _describe(slot: Slot, titles: Titles, linked: Linker) -> str:
    if slot.lesson:
        return linked(_heading(slot.lesson, titles), slot.lesson, "lesson")
    if slot.lab:
        lab, numbers = f"{slot.lab.number:02}", ", ".join(map(str, slot.exercises))
        some = _("Lab {lab}: exercises {numbers}", lab=lab, numbers=numbers)
        return linked(some if numbers else _("Lab {lab}", lab=lab), slot.lab, "lab")
    return translated(slot.activity)


def _notes(
    chapter: Chapter, workshop: Workshop, titles: Titles, linked: Linker
) -> Iterator[tuple[str, str]]:
    settings = chapter.settings
    yield _("Needs"), ", ".join(map(translated, settings.needs))
    for earlier in (each for each in chapter.builds_on if each not in workshop.chapters):
        advice = _("This workshop leaves that chapter out, so show its opening picture first.")
        yield _("Builds on"), f"{linked(_heading(earlier, titles), earlier, 'lesson')} {advice}"
    yield _("If time is short"), translated(settings.notes.cut)
    yield _("Mistakes to expect"), translated(settings.notes.mistakes)


def _heading(chapter: Chapter, titles: Titles) -> str:
    return f"{chapter.number:02} · {titles[chapter]}"

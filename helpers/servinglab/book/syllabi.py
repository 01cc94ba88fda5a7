"""A workshop's syllabus, as Markdown in the current language."""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from servinglab.book.render import link
from servinglab.book.workshops import NOTES, WORKSHOPS, Workshop
from servinglab.chapters import Chapter, Kind
from servinglab.i18n import _, speaking

# From a chapter's number to the chapter and its title.
Titles = dict[str, tuple[Chapter, str]]


def syllabus_path(name: str, language: str) -> Path:
    return Path("syllabi", language, f"{name}.md")


def syllabus(name: str, language: str, titles: Titles) -> str:
    workshop, here = WORKSHOPS[name], syllabus_path(name, language)

    def linked(text: str, chapter: Chapter, kind: Kind) -> str:
        return link(text, chapter.relative(kind, language), here)

    with speaking(language):
        paragraphs = [
            f"# {workshop.title()}",
            workshop.goal(),
            timetable(workshop, titles, linked),
            _("The minutes are estimates. They have not been timed with a class."),
            f"## {_('The day before')}",
            _("On every machine, download everything and try one lesson. Then print the handout."),
            "```bash\n./servinglab prefetch\n./servinglab run 00\n"
            f"./servinglab handout {name} --lang {language}\n```",
            _(
                "[Running a workshop]({page}) covers a shared server, a shared machine and "
                "grading.",
                page="../../docs/workshops.md",
            ),
            f"## {_('Chapter by chapter')}",
        ]
        for number in chapters_of(workshop):
            paragraphs.append(f"### {number} · {titles[number][1]}")
            paragraphs.append(
                f"- **{_('If time is short')}:** {NOTES[number].cut()}\n"
                f"- **{_('Mistakes to expect')}:** {NOTES[number].mistakes()}"
            )
    return "\n\n".join(paragraphs) + "\n"


def chapters_of(workshop: Workshop) -> list[str]:
    return list(dict.fromkeys(slot.chapter for slot in workshop.slots if slot.chapter))


def timetable(
    workshop: Workshop, titles: Titles, linked: Callable[[str, Chapter, Kind], str]
) -> str:
    rows = [f"| {_('Start')} | {_('Minutes')} | |", "|-:|-:|:-|"]
    starts = accumulate((slot.minutes for slot in workshop.slots), initial=0)
    for slot, start in zip(workshop.slots, starts, strict=False):
        if slot.other:
            what = slot.other()
        elif slot.exercises:
            text = _("Lab {lab}: exercises {numbers}", lab=slot.chapter, numbers=slot.exercises)
            what = linked(text, titles[slot.chapter][0], "lab")
        else:
            chapter, title = titles[slot.chapter]
            what = linked(f"{slot.chapter} · {title}", chapter, "lesson")
        rows.append(f"| {start // 60}:{start % 60:02} | {slot.minutes} | {what} |")
    return "\n".join(rows)

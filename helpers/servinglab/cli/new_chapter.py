"""Start a chapter of your own: a folder with a small lesson and lab that already work."""

import argparse
import re

from servinglab.book.workspace import require_folder
from servinglab.chapters import Chapter, all_chapters, is_importable, is_librarys
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import PACKAGE, workbook

NEEDS_ENVIRONMENT = True
LAST_NUMBER = 99
LONGEST_NAME = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="+",
        help="such as `My Topic` or `my-topic`; `30_my_topic` also chooses the number",
    )


def validate(arguments: argparse.Namespace) -> None:
    if workbook().is_relative_to(PACKAGE):
        raise BadInputError(
            _(
                "This servinglab is an installed package, and an upgrade would delete your "
                "chapter. Clone the repository with git, and run `./servinglab new-chapter NAME` "
                "there."
            )
        )
    require_folder(_chapter_for(arguments.name).source)


def main(arguments: argparse.Namespace) -> int:
    from servinglab.book.new_chapter import create

    chapter = _chapter_for(arguments.name)
    create(chapter)
    next_steps = _(
        "Made {folder}, with a small example to replace.\n"
        "\n"
        "1. See it work: `./servinglab build`, then `./servinglab lab`.\n"
        '2. To write in English only, set `languages = ["en"]` in chapter.toml.\n'
        "3. Write:\n"
        "     lesson.py, lab.py   the text and the code\n"
        "     checks.py           the lab's checks, and their hints\n"
        "     answers.toml        right and wrong answers that test those checks\n"
        "     pictures.py         the diagrams and plots\n"
        "     chapter.toml        its row in the contents, and notes for instructors\n"
        "4. After each change, run `./servinglab build --rerun {number}`. It also lists what\n"
        "   is left to translate in ko.md, id.md, ko.json and id.json.\n"
        "5. Try the lab's solution: `./servinglab run {number} --solutions`.\n"
        "\n"
        "The guide is docs/contributor/writing-a-chapter.md.",
        folder=chapter.source,
        number=f"{chapter.number:02}",
    )
    print(next_steps)
    return 0


def _chapter_for(words: list[str]) -> Chapter:
    """The chapter that these words name. Raises `BadInputError` if it cannot be added."""
    book = all_chapters()
    name = re.sub(r"[\s_-]+", "_", " ".join(words).strip().lower())
    number = max((chapter.number + 1 for chapter in book), default=0)
    if numbered := re.fullmatch(r"([0-9]{1,9})_(.*)", name):
        number, name = int(numbered[1]), numbered[2]
    if not is_importable(name) or len(name) > LONGEST_NAME:
        raise BadInputError(
            _(
                "{name!r} cannot be a chapter's name, because labs import it. Use up to {longest} "
                "English letters, digits and spaces, begin with a letter, and avoid Python's "
                "keywords.",
                name=name,
                longest=LONGEST_NAME,
            )
        )
    if is_librarys(name):
        raise BadInputError(
            _("The library already has `servinglab.checks.{name}`. Choose another name.", name=name)
        )
    for other in book:
        if other.name == name:
            raise BadInputError(_("{path} exists. Choose a new name.", path=other.source))
        if other.number == number:
            raise BadInputError(
                _("{path} has that number. Choose another, or give none.", path=other.source)
            )
    if number > LAST_NUMBER:
        raise BadInputError(
            _("A chapter's number is at most 99. Choose a free one, as in `50_{name}`.", name=name)
        )
    return Chapter(workbook(), f"{number:02}_{name}")

"""Write a workshop's syllabus, lessons and exercises as one printable page, without solutions."""

import argparse
import os
from pathlib import Path

from servinglab.book.workspace import require_folder
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import workbook, workshop_files, write_whole

NEEDS_ENVIRONMENT = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("syllabus", choices=workshop_files(workbook()))
    parser.add_argument(
        "--output", metavar="FILE", type=Path, help="default: handout-SYLLABUS-LANG.html"
    )


def validate(arguments: argparse.Namespace) -> None:
    if os.path.lexists(path := _output(arguments)):
        raise BadInputError(_("{path} exists. Choose a new name.", path=path))
    require_folder(path.absolute().parent)


def main(arguments: argparse.Namespace) -> int:
    from servinglab.classroom.handout import handout

    write_whole(_output(arguments), handout(arguments.syllabus, arguments.lang))
    print(_output(arguments))
    return 0


def _output(arguments: argparse.Namespace) -> Path:
    return Path(arguments.output or f"handout-{arguments.syllabus}-{arguments.lang}.html")

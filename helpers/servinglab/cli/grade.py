"""Run learners' labs against the checks. This runs their code, with your rights."""

import argparse
import math
import os
import signal
import sys
from pathlib import Path

from servinglab.classroom import files, marksheet, submissions
from servinglab.errors import BadInputError
from servinglab.i18n import _

NEEDS_ENVIRONMENT = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=Path, help="a lab, a folder or a ZIP file"
    )
    parser.add_argument("--csv", metavar="FILE", type=Path, help="also add the rows to this sheet")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=180,
        help="for one exercise and its check (default: %(default)s)",
    )


def validate(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.timeout < math.inf:
        raise BadInputError(_("`{name}` must be greater than zero.", name="--timeout"))
    next(files.files_in(arguments.paths))
    if arguments.csv:
        marksheet.require_usable(arguments.csv)


def main(arguments: argparse.Namespace) -> int:
    from servinglab.classroom.grading import best_marks
    from servinglab.classroom.kernel import STOP_SIGNALS

    for number in STOP_SIGNALS:  # A closed terminal tidies up as Ctrl+C does.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    print(
        _("Grading runs the learners' code, with your rights. It is no sandbox."), file=sys.stderr
    )
    sheet = arguments.csv and files.readable(os.path.abspath(arguments.csv))
    handed_in = (file for file in files.files_in(arguments.paths) if file.path != sheet)
    graded: list[marksheet.Row] = []
    for copies in submissions.gather(handed_in):
        learner, chapter = copies[0].learner, copies[0].chapter.slug if copies[0].chapter else ""
        rows = [
            marksheet.Row(
                learner, chapter, m.exercise, m.status, m.detail, file, m.warning, m.judged
            )
            for m, file in best_marks(copies, arguments.timeout)
        ]
        graded += rows
        # After each one, so that an interruption keeps what was graded.
        namesakes = marksheet.add(arguments.csv, rows) if arguments.csv else []
        _show(rows, namesakes)
    passed = sum(row.status == "passed" for row in graded)
    print(_("Exercises passed: {passed} of {total}", passed=passed, total=len(graded)))
    return 0


def _show(rows: list[marksheet.Row], namesakes: list[str]) -> None:
    for row in rows:
        detail = "" if row.status == "passed" else row.detail
        cells = (row.learner, row.chapter, row.exercise, row.status, row.warning, detail)
        print("  ".join(marksheet.one_line(cell)[:160] for cell in cells if cell), flush=True)
    for name in map(marksheet.one_line, namesakes):
        note = _("The sheet already had marks for {name} from another file. Both stay.", name=name)
        print(note, file=sys.stderr)

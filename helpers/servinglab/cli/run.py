"""Execute lessons, or lab solutions, with papermill."""

import argparse
import json
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from servinglab.book.junit import JUnitReport
from servinglab.book.workspace import require_folder
from servinglab.chapters import Kind, select
from servinglab.errors import BadInputError, BookError
from servinglab.i18n import _
from servinglab.paths import write_whole

NEEDS_ENVIRONMENT = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chapters", metavar="CHAPTER", nargs="*", help="a number or a name")
    parser.add_argument("--solutions", action="store_true", help="run the labs' solutions")
    parser.add_argument("--output", metavar="DIR", type=Path, help="save the executed notebooks")
    parser.add_argument("--junitxml", metavar="FILE", type=Path, help="write a JUnit report")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        metavar=("NAME", "VALUE"),
        action="append",
        default=[],
        help="set a notebook parameter, as in -p QUICK true",
    )


def validate(arguments: argparse.Namespace) -> None:
    select(arguments.chapters)
    if arguments.output:
        require_folder(arguments.output.absolute())
    require_report_path(arguments.junitxml)


def require_report_path(path: Path | None) -> None:
    """Refuses a --junitxml that cannot be written, before a long run and not after it."""
    if path:
        require_folder(path.absolute().parent)
        if path.is_dir():
            raise BadInputError(_("Cannot write to {folder}.", folder=path))


def main(arguments: argparse.Namespace) -> int:
    from servinglab.book.execute import execute, load
    from servinglab.book.render import text_of

    kind: Kind = "solution" if arguments.solutions else "lesson"
    chapters = {c.slug: load(c, kind, arguments.lang) for c in select(arguments.chapters)}
    parameters = _parameters(arguments.parameters, list(chapters.values()))
    report = JUnitReport(arguments.junitxml, f"{kind}.{arguments.lang}", list(chapters))
    failed = skipped = 0
    for slug, notebook in chapters.items():
        print(f"{slug} ({kind}, {arguments.lang}) ... ", end="", flush=True)
        done = execute(notebook, parameters, weigh=True)
        try:
            done.raise_if_failed()
        except BookError as error:
            failed += 1
            print("FAILED", flush=True)
            print(error, file=sys.stderr)
            report.add(slug, done.seconds, failure=str(error))
        else:
            report.add(slug, done.seconds)
            skipped += done.skipped
            note = f", GPU cells skipped: {done.skipped}" if done.skipped else ""
            print(f"ok in {done.seconds:.0f} s, peak memory {done.peak_gib:.1f} GiB{note}")
        if arguments.output:
            path = _unused(arguments.output, f"{slug}_solution" if arguments.solutions else slug)
            write_whole(path, text_of(done.notebook))
            print(f"  {path}")
    print(f"{len(chapters) - failed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed else 0


def _parameters(pairs: Sequence[Sequence[str]], notebooks: list[Any]) -> dict[str, object]:
    from servinglab.book.execute import parameter_names

    known = set().union(*map(parameter_names, notebooks))
    for name, text in pairs:
        if name not in known:
            names = ", ".join(sorted(known))
            raise BadInputError(
                _("There is no parameter {name!r}. Choose from: {names}", name=name, names=names)
            )
        if name == "QUICK" and _value(text) not in (True, False):
            raise BadInputError(_("QUICK is true or false, not {value!r}.", value=text))
    return {name: _value(text) for name, text in pairs}


def _value(text: str) -> object:
    """Booleans and numbers are read as such. Anything else stays text."""
    try:
        value = json.loads(text.lower())
    except ValueError:
        return text
    return value if isinstance(value, int | float) else text


def _unused(folder: Path, stem: str) -> Path:
    """The folder may hold a learner's notebook of the same name, so nothing is replaced."""
    names = (f"{stem}.ipynb" if n == 1 else f"{stem}-{n}.ipynb" for n in count(1))
    return next(folder / name for name in names if not (folder / name).exists())

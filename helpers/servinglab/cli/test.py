"""Run lint, types, unit tests and one real chapter. With --all, every chapter."""

import argparse

from servinglab.errors import BadInputError
from servinglab.paths import workbook

NEEDS_ENVIRONMENT = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="add every lesson, every solution and the slow tests"
    )


def validate(arguments: argparse.Namespace) -> None:
    if not (workbook() / "tests").is_dir():
        raise BadInputError("The tests are only in a checkout of the repository.")


def main(arguments: argparse.Namespace) -> int:
    from servinglab.book.suite import run_suite

    return run_suite(everything=arguments.all)

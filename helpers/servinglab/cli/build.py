"""Regenerate the notebooks, syllabi and tables of chapters from their sources."""

import argparse
import re
import sys

from servinglab.chapters import all_chapters, select
from servinglab.paths import workbook

NEEDS_ENVIRONMENT = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="change nothing; fail on what is stale")
    mode.add_argument(
        "--rerun",
        metavar="CHAPTER",
        nargs="*",
        help="execute these lessons (default: all) even if their code has not changed",
    )


def validate(arguments: argparse.Namespace) -> None:
    select(arguments.rerun or [])


def main(arguments: argparse.Namespace) -> int:
    from servinglab.book import build, folders

    root = workbook()
    folders.require_sound(root)
    if not arguments.check:
        forced = [] if arguments.rerun is None else select(arguments.rerun)
        for edition in [build.Edition(chapter) for chapter in all_chapters()]:
            if edition.chapter in forced or edition.needs_run():
                print(f"Running {edition.chapter.slug}", flush=True)
                edition.run()
                build.write(root, edition.files())
        build.write(root, build.all_files(root))
    problems = list(build.problems(root))
    for problem in problems:
        print(problem, file=sys.stderr)
    translations = r"(?:chapters/\w+|syllabi)(?=/\w+\.(?:md|json): .*(?:not translated|is stale))"
    for folder in dict.fromkeys(re.findall(f"^{translations}", "\n".join(problems), re.MULTILINE)):
        file = "the workshop's file" if folder == "syllabi" else f"{folder}/chapter.toml"
        advice = "English is then shown wherever a translation is missing or stale."
        print(f'To go without translating, set `languages = ["en"]` in {file}. {advice}')
    print(f"Problems: {len(problems)}" if problems else "The notebooks are up to date.")
    return 1 if problems else 0

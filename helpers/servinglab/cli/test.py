"""Run lint, types, unit tests and one real chapter for each server. With --all, every chapter."""

import argparse
import os
from datetime import date
from pathlib import Path

from servinglab.book.workspace import require_folder
from servinglab.cli import prefetch
from servinglab.errors import BadInputError, ServinglabError
from servinglab.machine import cuda
from servinglab.machine.profiles import profile
from servinglab.paths import workbook

NEEDS_ENVIRONMENT = True
REHEARSALS = {"start": ["start"], "paced": ["paced"], "both": ["start", "paced"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--all", action="store_true", help="add every lesson, every solution and the slow tests"
    )
    mode.add_argument(
        "--ci", action="store_true", help="run what recent commits can affect, and a share more"
    )
    mode.add_argument(
        "--gpu", action="store_true", help="run every lesson and solution once, on a GPU"
    )
    mode.add_argument(
        "--rehearse-gpu",
        nargs="?",
        const="both",
        choices=REHEARSALS,
        help="run the gpu profile with a pretend card: its start-up, its paced lessons, or both",
    )
    runs = parser.add_mutually_exclusive_group()
    runs.add_argument(
        "--matrix", action="store_true", help="with --gpu, use every language under both runners"
    )
    runs.add_argument(
        "--turn",
        metavar="N",
        type=int,
        help="with --gpu, the turn of the languages and runners (default: the day's number)",
    )
    parser.add_argument(
        "--output", metavar="DIR", type=Path, help="with --gpu, save the executed notebooks"
    )


def validate(arguments: argparse.Namespace) -> None:
    if arguments.gpu:
        if arguments.output:
            require_folder(arguments.output.absolute())
        _require_gpu()
    elif arguments.output:
        raise BadInputError("--output goes with --gpu. Elsewhere, use `servinglab run --output`.")
    elif arguments.matrix or arguments.turn is not None:
        raise BadInputError("--matrix and --turn go with --gpu.")
    elif not (workbook() / "tests").is_dir():
        raise BadInputError("The tests are only in a checkout of the repository.")
    else:  # The suite is written for the CPU's packages, and the rehearsal for the GPU's.
        os.environ["SERVINGLAB_PROFILE"] = "gpu" if arguments.rehearse_gpu else "cpu"


def main(arguments: argparse.Namespace) -> int:
    from servinglab.book import selection, suite

    if arguments.gpu:
        return _run_on_gpu(arguments)
    if arguments.rehearse_gpu:
        return _rehearse(REHEARSALS[arguments.rehearse_gpu])
    if arguments.ci:
        chosen = selection.choose(workbook(), selection.read_history(workbook()))
        print(chosen, flush=True)
        return suite.run_suite(suite.chosen_lanes(chosen))
    return suite.run_suite(suite.all_lanes() if arguments.all else suite.short_lanes())


def _run_on_gpu(arguments: argparse.Namespace) -> int:
    from servinglab.book.gpu_suite import full_matrix, one_pass, run_gpu_suite
    from servinglab.chapters import all_chapters

    prefetch.fetch_everything()  # So that no cell's time limit covers a download.
    if arguments.matrix:
        runs = full_matrix(all_chapters())
    else:
        turn = date.today().toordinal() % 6 if arguments.turn is None else arguments.turn
        print(f"One pass over the book. `--turn {turn}` repeats its languages and runners.")
        runs = one_pass(all_chapters(), turn)
    return run_gpu_suite(runs, arguments.output and arguments.output.absolute())


def _rehearse(parts: list[str]) -> int:
    from servinglab.book.suite import rehearse

    prefetch.fetch_triton_wheel_and_models()
    return rehearse(parts).report()


def _require_gpu() -> None:
    if not cuda.is_usable():
        none = f"`nvidia-smi` shows no card with driver {cuda.OLDEST_DRIVER} or later."
        raise ServinglabError(
            f"--gpu needs the gpu profile. {cuda.obstacle() or none} "
            "Without a GPU, run `servinglab test --rehearse-gpu`."
        )
    if profile().name != "gpu":
        raise ServinglabError("--gpu needs the gpu profile. Unset SERVINGLAB_PROFILE.")

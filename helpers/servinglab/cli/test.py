"""Run lint, types, unit tests and one real chapter for each server. With --all, every chapter."""

import argparse
import os
import signal
from datetime import date
from pathlib import Path

from servinglab.book.workspace import require_folder
from servinglab.cli import prefetch, run
from servinglab.errors import BadInputError, ServinglabError
from servinglab.machine import cuda
from servinglab.machine.profiles import profile
from servinglab.paths import workbook

NEEDS_ENVIRONMENT = True
REHEARSALS = {"start": ["start"], "paced": ["paced"], "both": ["start", "paced"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other options and paths go to pytest, as in: -k paged_attention -x"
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
    parser.add_argument("--junitxml", metavar="FILE", type=Path, help="write a JUnit report")


def validate(arguments: argparse.Namespace) -> None:
    run.require_report_path(arguments.junitxml)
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
    passed_on = list(arguments.pytest_options)
    if arguments.junitxml:
        passed_on.append(f"--junitxml={arguments.junitxml.absolute()}")
    if arguments.gpu:
        return _run_on_gpu(arguments, passed_on)
    if arguments.rehearse_gpu:
        prefetch.fetch_triton_wheel_and_models()
        files = [f"tests/rehearsal/test_{part}.py" for part in REHEARSALS[arguments.rehearse_gpu]]
        options = [*files, "--verbose"]
    else:
        mode = [] if arguments.all else ["--ci" if arguments.ci else "--short"]
        options = [*mode, "--numprocesses=auto"]
    os.chdir(workbook())
    return _pytest([*options, "--durations=30", *passed_on])


def _run_on_gpu(arguments: argparse.Namespace, passed_on: list[str]) -> int:
    from servinglab.book.gpu_suite import PYTEST_OPTIONS, Plan, full_matrix, one_pass
    from servinglab.chapters import all_chapters

    prefetch.fetch_everything()  # So that no cell's time limit covers a download.
    if arguments.matrix:
        runs = full_matrix(all_chapters())
    else:
        turn = date.today().toordinal() % 6 if arguments.turn is None else arguments.turn
        print(f"One pass over the book. `--turn {turn}` repeats its languages and runners.")
        runs = one_pass(all_chapters(), turn)
    plan = Plan(runs, arguments.output and arguments.output.absolute())
    return _pytest([*PYTEST_OPTIONS, *passed_on], plan)


def _pytest(options: list[str], *plugins: object) -> int:
    """Runs pytest in this process, and turns its exit code into the command's."""
    import pytest

    status = pytest.main(options, list(plugins))
    if status == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    return 2 if status == pytest.ExitCode.USAGE_ERROR else int(status != pytest.ExitCode.OK)


def _require_gpu() -> None:
    if not cuda.is_usable():
        none = f"`nvidia-smi` shows no card with driver {cuda.OLDEST_DRIVER} or later."
        raise ServinglabError(
            f"--gpu needs the gpu profile. {cuda.obstacle() or none} "
            "Without a GPU, run `servinglab test --rehearse-gpu`."
        )
    if profile().name != "gpu":
        raise ServinglabError("--gpu needs the gpu profile. Unset SERVINGLAB_PROFILE.")

"""The checks that are commands of their own: the linters, the build, and CI's GPU rehearsal."""

import subprocess
import sys

import pytest

from support import ROOT


def require_success(command):
    done = subprocess.run(
        [sys.executable, "-P", "-m", *command.split()],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        pytest.fail(f"{done.stdout}`{command}` ended with {done.returncode}.", pytrace=False)


@pytest.mark.patient
@pytest.mark.lasts(60)
@pytest.mark.parametrize(
    "command", ["ruff check", "ruff format --check", "servinglab build --check", "mypy"]
)
def test_a_linter_finds_nothing(command):
    require_success(command)


@pytest.mark.rehearsal
@pytest.mark.lasts(600)
def test_the_gpu_rehearsal_starts(starting_variables):
    """It goes through the command, because it runs in the gpu profile's environment."""
    require_success("servinglab test --rehearse-gpu start")

"""The parts of a `docker run` that vLLM's container and Triton's share."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from servinglab.servers.commands import run_command

PULL_SECONDS = 2 * 3600


def pull_image(image: str) -> None:
    """Download an image unless Docker has it. That can take far longer than a start may."""
    if not run_command(["docker", "images", "--quiet", image], timeout=60):
        run_command(["docker", "pull", image], timeout=PULL_SECONDS)


def mount_options(folder: Path, target: str, *, writable: bool) -> list[str]:
    """Docker reads a mount as CSV, so a comma in a folder's name must be quoted."""
    fields = ["type=bind", f"source={folder.absolute()}", f"target={target}"]
    row = io.StringIO()
    csv.writer(row).writerow(fields if writable else [*fields, "readonly"])
    return ["--mount", row.getvalue().removesuffix("\r\n")]


def env_options(variables: Iterable[str]) -> list[str]:
    """Given only a name, Docker passes its own value on, so the command line shows none."""
    return [word for variable in variables for word in ("--env", variable)]


def removal(container: str) -> list[str]:
    """A container is Docker's child and not ours, so ending our processes may not end it."""
    return ["docker", "rm", "--force", container]

"""An environment's two layers, conda's and PyPI's. Each can be redone after an interruption."""

import hashlib
import importlib.util
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from servinglab.environment import spec
from servinglab.errors import SetupError
from servinglab.i18n import _
from servinglab.paths import home, write_whole

Command = list[object]  # of strings and paths


@dataclass(frozen=True)
class Step:
    name: str  # Once the step is done, the prefix holds a mark of this name.
    title: str
    disk_gib: float
    commands: Callable[[], Iterator[Command]]  # Resumed only after its last command succeeded.


class Layers(ABC):
    """An environment: the steps that install it, and the marks that say which are done."""

    def __init__(self, prefix: Path, conda_specs: Sequence[str], requirements: Path) -> None:
        self.prefix = prefix
        self.program = self._python = prefix / "bin/python"  # Without it, no mark counts.
        self._conda_specs = list(conda_specs)
        self._requirements = requirements
        # The prefix is part of each mark, because a conda environment breaks when it is moved.
        self._marks = {
            "conda": _digest(f"{prefix} {self._conda_specs}"),
            "packages": _digest(f"{prefix} {requirements.read_text()}"),
        }

    @abstractmethod
    def steps(self) -> list[Step]:
        """Return every step, in order."""

    def pending(self) -> list[Step]:
        """Return the first step that is not done, and all that follow it."""
        return list(dropwhile(lambda step: self._done(step.name), self.steps()))

    def _install_conda(self) -> Iterator[Command]:
        installer = home() / "installer"
        shutil.rmtree(installer, ignore_errors=True)
        pip_python: str | Path = sys.executable
        if importlib.util.find_spec("pip") is None:
            if importlib.util.find_spec("ensurepip") is None:
                raise SetupError(
                    _("This Python has no pip. On Debian or Ubuntu: sudo apt install python3-pip")
                )
            yield [sys.executable, "-m", "venv", installer / "venv"]
            pip_python = installer / "venv/bin/python"
        yield [
            *(pip_python, "-m", "pip", "install", "--target", installer, "--require-hashes"),
            *("--retries", "2", "-r", spec.requirements_file("bootstrap")),
        ]
        # Downloads stay in the cache, so starting from a clean prefix costs only seconds.
        shutil.rmtree(self.prefix, ignore_errors=True)
        script = Path(__file__).with_name("conda_layer.py")
        yield [
            *("env", f"PYTHONPATH={installer}", sys.executable, script),
            *(self.prefix, home() / "cache/conda", *self._conda_specs),
        ]
        self._mark("conda", self._marks["conda"])

    def _install_packages(self, *options: str) -> Iterator[Command]:
        # An interrupted run can leave a package that looks installed and is not whole.
        repair = ["--reinstall"] if self._read_mark("packages") == "started" else []
        mirror = os.environ.get("PIP_INDEX_URL")
        self._mark("packages", "started")
        yield [
            *(["env", f"UV_DEFAULT_INDEX={mirror}"] if mirror else []),
            *(self.prefix / "bin/uv", "pip", "install", "--python", self._python, *repair),
            *("--cache-dir", home() / "cache/uv", "--no-deps", "--require-hashes", *options),
            *("-r", self._requirements),
        ]
        self._adjust_packages()
        # Compiled now, conda's packages included, or every server start may pay for it.
        compile_all = (
            "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2, workers=0)"
        )
        yield [self._python, "-I", "-W", "ignore", "-c", compile_all, self._site_packages().parent]
        self._mark("packages", self._marks["packages"])

    def _adjust_packages(self) -> None:  # noqa: B027
        """Mend what the wheels do not get right by themselves."""

    def _site_packages(self) -> Path:
        return next((self.prefix / "lib").glob("python3.??")) / "site-packages"

    def _done(self, name: str) -> bool:
        return self.program.exists() and self._read_mark(name) == self._marks[name]

    def _read_mark(self, name: str) -> str:
        mark = self.prefix / ".servinglab" / name
        return mark.read_text() if mark.is_file() else ""

    def _mark(self, name: str, value: str) -> None:
        write_whole(self.prefix / ".servinglab" / name, value)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""NVIDIA cards, as `nvidia-smi` reports them."""

import csv
import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from servinglab.i18n import _

# WSL2 adds this folder to the path of an interactive shell, but not to that of ssh or a service.
WSL_FOLDER = "/usr/lib/wsl/lib"
_FIELDS = "index,uuid,name,driver_version,memory.total,memory.used,utilization.gpu"
_CSV = "--format=csv,noheader,nounits"
_WAIT_SECONDS = 20


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    driver: str
    memory_mib: float
    used_mib: float
    utilization: float
    capability: tuple[int, int]  # (0, 0) if the driver does not say
    needs_reset: bool = False

    @property
    def driver_series(self) -> int:
        series = self.driver.partition(".")[0]
        return int(series) if series.isdigit() else 0

    @property
    def capability_text(self) -> str:
        return "{}.{}".format(*self.capability) if any(self.capability) else "?"


@dataclass(frozen=True)
class Report:
    gpus: list[Gpu]
    failure: str = ""  # what `nvidia-smi` said, if it is installed and did not work


def report() -> Report:
    """Every card of this machine that answers, whether or not CUDA may use it."""
    said = _ask(f"--query-gpu={_FIELDS},compute_cap", _CSV)
    if "compute_cap" in said:  # Drivers before 510 refuse that field.
        said = _ask(f"--query-gpu={_FIELDS}", _CSV)
    # The exit code says little: a warning, or one lost card, spoils it for the healthy ones too.
    rows = csv.reader(said.splitlines(), skipinitialspace=True)
    gpus = [_gpu(*row) for row in rows if len(row) in (7, 8) and row[0].isdigit()]
    return Report(gpus, "" if gpus else said.strip().partition("\n")[0][:200])


def visible_gpus() -> list[Gpu]:
    """The cards that CUDA may use, in its order. Empty when there is no working driver."""
    return visible(report().gpus)


def visible(gpus: list[Gpu]) -> list[Gpu]:
    if not gpus or (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    picked = []
    for name in map(str.strip, chosen.split(",")):
        if not (gpu := _named(name, gpus)):  # CUDA ignores everything from here on.
            break
        picked.append(gpu)
    return picked


def _named(name: str, gpus: list[Gpu]) -> Gpu | None:
    if name.startswith("MIG-"):  # A slice of a card. `-L` lists each one under its card.
        cards = re.split(r"^GPU (?=\d+:)", _ask("-L"), flags=re.MULTILINE)
        name = next((card for card in cards if name in card), "")
    if index := re.match(r"\d+", name):
        return next((gpu for gpu in gpus if gpu.index == index[0]), None)
    return next((gpu for gpu in gpus if name and gpu.uuid.startswith(name)), None)


def _ask(*options: str) -> str:
    """All that `nvidia-smi` prints. Empty only if it is not installed."""
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=WSL_FOLDER)
    if program is None:
        return ""
    try:
        done = subprocess.run(
            [program, *options], capture_output=True, errors="replace", timeout=_WAIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return _("no answer in {seconds} s", seconds=_WAIT_SECONDS)
    except OSError as error:
        return str(error.strerror)
    return done.stdout + done.stderr or _("exit code {status}", status=done.returncode)


def _gpu(
    index: str, uuid: str, name: str, driver: str, total: str, used: str, busy: str, cap: str = ""
) -> Gpu:
    version = re.fullmatch(r"(\d+)\.(\d+)", cap.strip())
    capability = (int(version[1]), int(version[2])) if version else (0, 0)
    readings = _number(total), _number(used), _number(busy)
    needs_reset = "requires reset" in total + used + busy + cap
    return Gpu(index, uuid, name, driver, *readings, capability, needs_reset)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # "[N/A]" under WSL2 and MIG
        return math.nan

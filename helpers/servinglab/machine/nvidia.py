"""NVIDIA cards, as `nvidia-smi` reports them."""

import csv
import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

# WSL2 adds this folder to the path of an interactive shell, but not to that of ssh or a service.
WSL_FOLDER = "/usr/lib/wsl/lib"
_FIELDS = "index,uuid,name,driver_version,memory.total,memory.used,utilization.gpu"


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
    """Every card of this machine, whether or not CUDA may use it."""
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=WSL_FOLDER)
    if program is None:
        return Report([])
    found = _query(program, f"{_FIELDS},compute_cap")
    # Drivers before 510 refuse that field.
    return _query(program, _FIELDS) if "compute_cap" in found.failure else found


def visible_gpus() -> list[Gpu]:
    """The cards that CUDA may use, in its order. Empty when there is no working driver."""
    return visible(report().gpus)


def visible(gpus: list[Gpu]) -> list[Gpu]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    picked = []
    for name in map(str.strip, chosen.split(",")):
        named = [gpu for gpu in gpus if name == gpu.index or (name and gpu.uuid.startswith(name))]
        if not named:  # CUDA ignores everything from the first unknown name on.
            break
        picked.append(named[0])
    return picked


def _query(program: str, fields: str) -> Report:
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.SubprocessError) as error:
        return Report([], getattr(error, "strerror", None) or type(error).__name__)
    rows = csv.reader(done.stdout.splitlines(), skipinitialspace=True)
    gpus = [_gpu(*row) for row in rows if len(row) in (7, 8)]
    if gpus and not done.returncode:
        return Report(gpus)
    said = (done.stdout + done.stderr).strip().partition("\n")[0]
    return Report([], said[:200] or f"exit code {done.returncode}")


def _gpu(
    index: str, uuid: str, name: str, driver: str, total: str, used: str, busy: str, cap: str = ""
) -> Gpu:
    version = re.fullmatch(r"(\d+)\.(\d+)", cap.strip())
    capability = (int(version[1]), int(version[2])) if version else (0, 0)
    return Gpu(index, uuid, name, driver, _number(total), _number(used), _number(busy), capability)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # "[N/A]" under WSL2 and MIG
        return math.nan

"""NVIDIA cards, as `nvidia-smi` reports them."""

import csv
import math
import os
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    memory_mib: float
    used_mib: float
    utilization: float


def visible_gpus() -> list[Gpu]:
    """The cards that CUDA may use. Empty when there is no working driver."""
    fields = "index,uuid,name,driver_version,memory.total,memory.used,utilization.gpu"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        report = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    lines = csv.reader(report.stdout.splitlines(), skipinitialspace=True)
    rows = [row for row in lines if len(row) == 7]
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        wanted = [name.strip() for name in chosen.split(",") if name.strip()]
        rows = [row for name in wanted for row in rows if name == row[0] or row[1].startswith(name)]
    return [Gpu(row[2], row[3], *map(_number, row[4:])) for row in rows]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # "[N/A]" under WSL2 and MIG
        return math.nan

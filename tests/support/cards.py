"""The cards that the gpu profile is meant for, and an `nvidia-smi` that reports one."""

import sys
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Card:
    name: str
    capability: str
    memory_mib: int
    used_mib: int = 0
    driver: str = "580.82.07"
    wsl: bool = False


CARDS = {
    "T4": Card("Tesla T4", "7.5", 15360),
    "laptop": Card("NVIDIA GeForce RTX 4060 Laptop GPU", "8.9", 8188, 900, "581.29", wsl=True),
    "L4": Card("NVIDIA L4", "8.9", 23034),
    "A10G": Card("NVIDIA A10G", "8.6", 23028),
    "H100": Card("NVIDIA H100 80GB HBM3", "9.0", 81559),
    "B200": Card("NVIDIA B200", "10.0", 183359),
    "RTX 5090": Card("NVIDIA GeForce RTX 5090", "12.0", 32607, 600),
}

_NVIDIA_SMI = """#!/bin/sh
exec "{python}" -I -S - "$@" <<'END'
import sys

options = dict(word.partition("=")[::2] for word in sys.argv[1:])
fields = options.get("--query-gpu", "index,name,driver_version,memory.total").split(",")
for index, card in enumerate({cards!r}):
    values = {{
        "index": index,
        "uuid": f"GPU-0000000{{index}}-pretend",
        "name": card["name"],
        "driver_version": card["driver"],
        "memory.total": card["memory_mib"],
        "memory.used": card["used_mib"],
        "utilization.gpu": 0,
    }}
    if int(card["driver"].partition(".")[0]) >= 510:
        values["compute_cap"] = card["capability"]
    for field in set(fields) - set(values):
        print(f'Field "{{field}}" is not a valid field to query.')
        sys.exit(2)
    print(*(values[field] for field in fields), sep=", ")
END
"""


def write_nvidia_smi(folder, *cards):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "nvidia-smi"
    program.write_text(_NVIDIA_SMI.format(python=sys.executable, cards=list(map(asdict, cards))))
    program.chmod(0o755)

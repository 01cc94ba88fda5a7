"""The settings of an exported vLLM project that depend on the machine that exports it."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from servinglab.machine.cuda import USUAL_SHARE
from servinglab.machine.hardware import total_memory
from servinglab.machine.profiles import profile
from servinglab.servers.vllm.settings import variables


def memory_setting() -> dict[str, float]:
    """The engine argument that gives vLLM its share of this machine's whole memory."""
    if profile().name == "gpu":
        return {"gpu_memory_utilization": USUAL_SHARE}
    return {"kv_cache_memory_bytes": total_memory() // 8}


def write_hardware_script(folder: Path, lines: Sequence[str] = ()) -> None:
    """Write `hardware.sh`, which sets vLLM's environment variables and ends with `lines`."""
    on_cpu = profile().name == "cpu"
    values = variables(profile().name, offline=False, eager=on_cpu, one_worker=on_cpu)
    words = {name: shlex.quote(value) for name, value in values.items()}
    before = [f"# Sourced by start.sh: vLLM's settings for a {profile().name.upper()}."]
    if on_cpu:  # These two are worked out when the project starts, on the machine that runs it.
        words["OMP_NUM_THREADS"] = "${OMP_NUM_THREADS:-$(nproc)}"
        words["LD_PRELOAD"] = '"$scratch/tcmalloc.so"'
        link = 'ln -s "${PYTHON_ENV:-$PWD/envs/python}/lib/libtcmalloc_minimal.so.4"'
        before += [f"{link} {words['LD_PRELOAD']}  # LD_PRELOAD cannot hold a space."]
    exports = [f"export {name}={word}" for name, word in words.items()]
    (folder / "hardware.sh").write_text("\n".join([*before, *exports, *lines, ""]))

"""The project that `servinglab export` makes of this chapter: a vLLM server."""

import shlex
from pathlib import Path

from servinglab.export.project import Project
from servinglab.export.vllm_hardware import memory_setting, write_hardware_script
from servinglab.machine.profiles import profile
from servinglab.servers.vllm.settings import ServeCommand


def write_settings(folder: Path) -> None:
    """Add the model, and the flags that suit this machine, to `hardware.sh`."""
    plain = ["vllm", "serve", profile().model, "--host", "127.0.0.1", "--port", "8000"]
    [(setting, size)] = memory_setting().items()
    memory = [f"--{setting.replace('_', '-')}", str(size)]
    full = ServeCommand([*plain, *memory]).completed(profile().name, 8000)
    flags = shlex.join(full.words[len(plain) :])
    lines = [f"MODEL=${{MODEL:-{profile().model}}}", f"HARDWARE_FLAGS=({flags})"]
    write_hardware_script(folder, lines)


PROJECT = Project(templates=["vllm"], packages=["vllm"], needs_torch=True, generate=write_settings)
